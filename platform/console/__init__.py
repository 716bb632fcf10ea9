"""The user's terminal: progress, notices and signals."""
