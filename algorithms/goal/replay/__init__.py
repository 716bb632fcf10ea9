"""The replay buffer, and the goals that are drawn from it."""
