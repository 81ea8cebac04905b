"""Numerical optimisation of log-likelihoods."""
