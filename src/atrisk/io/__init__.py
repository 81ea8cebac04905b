"""Readers for files and data frames, and atomic file output."""
