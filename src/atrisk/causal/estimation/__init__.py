"""Estimators of the mean outcome under a regime, with their weights and standard errors."""
