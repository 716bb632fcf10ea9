"""Checking the simulator's table against episodes, and repairing it."""
