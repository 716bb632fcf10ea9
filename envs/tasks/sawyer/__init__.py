"""PA-SF's four tasks for a Sawyer arm in MuJoCo: Reach, Door, Push and Pickup."""
