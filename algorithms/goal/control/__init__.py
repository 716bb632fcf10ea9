"""SAC, on stored latents or through the encoder."""
