"""One package for each kind of model."""
