"""Checks of the assumptions of a fitted regression, and its residuals."""
