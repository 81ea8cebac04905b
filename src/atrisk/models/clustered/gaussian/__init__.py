"""Gaussian random effects (mixed effects) in parametric models."""
