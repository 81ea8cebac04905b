"""Regression by the full likelihood of a parametric family."""
