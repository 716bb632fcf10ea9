"""Any environment that can render, as a goal task with domains."""
