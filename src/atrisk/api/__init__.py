"""The public functions, which turn arguments into a model specification and run it."""
