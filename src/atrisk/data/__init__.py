"""Conversion of formulas and tables to validated records and design matrices."""
