"""Runs as data: found, read and grouped."""
