"""MiniGrid environments as targets, with no simulator from the user."""
