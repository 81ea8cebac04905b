"""The Cox model with coefficients that are functions of time."""
