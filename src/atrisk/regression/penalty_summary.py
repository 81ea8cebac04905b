"""The penalty of a ridge, lasso or elastic net fit, and the cross-validation that selected it."""

from typing import NamedTuple

import numpy as np


class CrossValidation(NamedTuple):
    """The cross-validated deviance along a path.

    Attributes:
        penalties: The penalties, in decreasing order.
        deviances: Minus twice the held-out log-likelihood, per unit of weight.
        standard_errors: The standard error of each deviance's difference from the lowest.
        fold_count: The number of folds.
    """

    penalties: np.ndarray
    deviances: np.ndarray
    standard_errors: np.ndarray
    fold_count: int

    def select_penalty(self, within_standard_error: bool) -> float:
        """Return the penalty of the lowest deviance, or the largest `within_standard_error`."""
        max_deviances = self.deviances.min() + within_standard_error * self.standard_errors
        return float(self.penalties[self.deviances <= max_deviances].max())


class PenaltySummary(NamedTuple):
    """The options of `atrisk.fit` that define a penalty, with `penalty` resolved to a number.

    Attributes:
        unpenalised: The names of the coefficients without a penalty.
        column_scales: The standard deviation of each coefficient's column.
        cross_validation: The results that selected `penalty`, or None if it was given.
    """

    penalty: float
    l1_ratio: float
    standardise: bool
    unpenalised: list[str]
    column_scales: np.ndarray
    cross_validation: CrossValidation | None

    def describe_penalty(self) -> str:
        """Return a line of text that names the penalty and how it was selected."""
        name = {0.0: "Ridge", 1.0: "Lasso"}.get(
            self.l1_ratio, f"Elastic net (l1_ratio {self.l1_ratio:g})"
        )
        columns = "standardised" if self.standardise else "unscaled"
        text = f"{name} penalty {self.penalty:.4g} on {columns} columns"
        if self.cross_validation is None:
            return text
        return f"{text}, by {self.cross_validation.fold_count}-fold cross-validation"
