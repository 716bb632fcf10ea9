"""Recorded episodes: Minari's and LeRobot's folders."""
