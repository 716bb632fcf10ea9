"""Specs: YAML files and overrides in, checked settings out. Imports neither Ray nor torch."""
