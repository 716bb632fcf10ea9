"""What the methods for goals in states share: `mpc` and `sac-her`."""
