"""Longitudinal studies, their likelihood factors, and treatment regimes.

A step is an index into `Layout.visits`. It equals the visit number, except that long data has an
extra step for subjects who are lost to follow-up after a visit's outcome.
"""
