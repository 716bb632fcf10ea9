"""The goal methods' settings. Nothing here imports torch."""
