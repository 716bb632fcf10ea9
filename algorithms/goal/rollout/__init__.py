"""Playing episodes for the learner."""
