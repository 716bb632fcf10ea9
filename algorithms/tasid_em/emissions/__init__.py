"""Models of what each state looks like, and the choice between them."""
