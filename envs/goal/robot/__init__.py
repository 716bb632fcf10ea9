"""One robot, which cannot be copied or reset to a seed."""
