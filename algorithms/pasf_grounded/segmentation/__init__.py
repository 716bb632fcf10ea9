"""Separating the robot and the objects from the background."""
