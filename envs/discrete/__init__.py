"""Targets with discrete actions and an abstract simulator: what the bundled and users' share."""
