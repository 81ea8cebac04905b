"""Benchmarks of atrisk against other packages; see docs/benchmarks.md."""
