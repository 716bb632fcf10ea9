"""What all goal tasks share: domains, batches of episodes, and users' own environments."""
