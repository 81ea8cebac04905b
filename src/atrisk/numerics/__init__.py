"""Numerical building blocks: special functions, series, quadrature and JAX transformations."""
