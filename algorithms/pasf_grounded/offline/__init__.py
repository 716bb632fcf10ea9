"""Learning from recorded logs, and on one robot."""
