"""Format 1's design, which `algo.encoder=keypoints` selects, so that its runs resume."""
