"""MuJoCo's renderer, without a display."""
