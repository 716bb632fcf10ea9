"""Small networks' passes in C, for a learner on one CPU thread."""
