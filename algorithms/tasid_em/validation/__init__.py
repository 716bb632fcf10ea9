"""Judging a fit, with no true states."""
