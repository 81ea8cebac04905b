"""Model formulas: parsing, evaluation and model matrices.

These terms are used throughout the package:

- text: part of a formula as the user wrote it, in R's syntax.
- slot: a generated identifier for a column (`_slot0_`) or for a call in a term (`_call0_`).
- code: text translated to Python's syntax, with a slot for each column name.
- factor: a categorical series, as in R. Its categories are called levels.
"""
