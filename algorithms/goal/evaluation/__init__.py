"""Scores, diagnostics, and what a run will cost."""
