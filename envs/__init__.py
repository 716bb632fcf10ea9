"""Environments, and adapters for users' own. Nothing here imports Ray or torch."""
