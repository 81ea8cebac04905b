"""Copulas for several columns by maximum pseudo-likelihood, with nonparametric margins."""
