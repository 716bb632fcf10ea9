"""Gradient steps: what one does, and how it is repeated, compiled and stacked."""
