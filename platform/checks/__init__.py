"""Checks of a machine, a spec or a method, before any work is spent."""
