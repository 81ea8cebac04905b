"""Validation of a fit on external data, by cross-validation, or by the bootstrap."""
