"""Using a stored policy: scoring, exporting and recording it."""
