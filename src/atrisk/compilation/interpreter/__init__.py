"""Evaluation of a traced JAX program (a jaxpr) by NumPy, which needs no compilation."""
