"""A user's abstract simulator, from a table or a program."""
