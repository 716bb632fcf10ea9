"""Sweeps: a grid of runs on Ray Tune, and the choice of the best settings."""
