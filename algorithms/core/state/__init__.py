"""A learner's state, as JSON and chunks of bytes."""
