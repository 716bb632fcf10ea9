"""Starting Ray privately, and joining learner actors."""
