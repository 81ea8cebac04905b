"""Predictions, standardisation and simulation from any fitted regression."""
