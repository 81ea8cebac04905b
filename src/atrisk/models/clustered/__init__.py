"""Dependence within clusters in a parametric fit: copulas, frailties and Gaussian effects."""
