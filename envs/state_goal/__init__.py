"""Gymnasium goal environments that observe vectors."""
