"""Training one run, and keeping its folder in step."""
