"""Generalised linear models, splines and array utilities for the causal estimators."""
