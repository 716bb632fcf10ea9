"""From frames to latents: a teacher labels segmented frames, and a student learns from it."""
