"""Batching, kernel execution and the compilation cache."""
