"""Estimates, contrasts, risk curves and diagnostics that the causal estimators return."""
