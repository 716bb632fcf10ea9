"""Domain randomisation and image corruptions, for the student."""
