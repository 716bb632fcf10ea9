"""Skew-Fit is PA-SF's code under other settings."""

from blockrl.algorithms.pasf.method import METHOD

__all__ = ["METHOD"]
