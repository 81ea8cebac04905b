"""Simulation studies and reference comparisons; see docs/validation.md."""
