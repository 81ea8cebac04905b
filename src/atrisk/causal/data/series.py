"""The columns that record one variable at successive visits, in one common coding."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from atrisk.causal.data.history import History
from atrisk.causal.data.likelihood_factors import Factor
from atrisk.causal.numerics.arrays import Array
from atrisk.causal.numerics.splines import DoseBasis


class VariableSeries:
    """One variable measured at successive visits, such as L0, L1 and L2.

    `label` is its name, and `column_names` are its columns in the observed `history`. Its
    regressors have the shape (`regressor_count`, subjects).
    """

    def __init__(self, label: str, column_names: Sequence[str], history: History) -> None:
        self.label = label
        self.column_names = column_names
        self._history = history
        self._variables = [history.variables[name] for name in column_names]
        self._variable_indices = [history.variable_indices[name] for name in column_names]
        self.role = self._variables[0].role

    @cached_property
    def _levels_by_visit(self) -> list[pd.Index]:
        return [variable.levels for variable in self._variables if variable.levels is not None]

    @cached_property
    def observed_levels(self) -> set[Any]:
        """The categories of the variable that occur at any visit."""
        return {level for levels in self._levels_by_visit for level in levels}

    @cached_property
    def _common_levels(self) -> pd.Index | None:
        """The union of the variable's categories over all visits, or None if it is numeric."""
        is_numeric = all(levels.dtype.kind == "f" for levels in self._levels_by_visit)
        is_ever_continuous = len(self._levels_by_visit) < len(self.column_names)
        if is_numeric and (self.role != "treatment" or is_ever_continuous):
            return None
        all_levels = (level for levels in self._levels_by_visit for level in levels)
        return pd.Index(list(dict.fromkeys(all_levels)))

    def _concatenate_numeric_values(self) -> Array:
        """Return the observed numeric values of all visits."""
        values = self._history.values
        return np.concatenate(
            [variable.to_numbers(values[variable.name]) for variable in self._variables]
        )

    @cached_property
    def _mean_and_standard_deviation(self) -> tuple[float, float]:
        numeric_values = self._concatenate_numeric_values()
        return float(numeric_values.mean()), float(numeric_values.std()) or 1.0

    @cached_property
    def dose_basis(self) -> DoseBasis | None:
        """The spline basis shared by all visits, if the variable is a continuous dose."""
        if self.role != "treatment" or self._common_levels is not None:
            return None
        return DoseBasis(self._concatenate_numeric_values())

    @cached_property
    def regressor_count(self) -> int:
        """The number of regressors that encode one visit's value."""
        return len(self._encode_values(0, self._history.values[self.column_names[0]][:1]))

    def count_preceding_columns(self, factor: Factor) -> int:
        """Return how many measurements of this variable precede the column that `factor` models."""
        return bisect_left(self._variable_indices, len(factor.past_columns))

    def list_preceding_columns(self, factor: Factor) -> list[str]:
        """Return this variable's columns before the one that `factor` models, latest first."""
        return list(reversed(self.column_names[: self.count_preceding_columns(factor)]))

    def _encode_values(self, index: int, values: Array) -> Array:
        """Return the regressors that encode `values` of the variable's measurement number `index`.

        `values` are numbers or category indices. The result has the shape (regressors, subjects).
        """
        variable = self._variables[index]
        if self._common_levels is not None:
            if variable.levels is None:
                codes = self._common_levels.get_indexer(pd.Index(variable.decode_values(values)))
            else:
                codes = self._common_levels.get_indexer(variable.levels)[values.astype(int)]
            return 1.0 * (codes == np.arange(1, len(self._common_levels))[:, None])
        if self.dose_basis is not None:
            return self.dose_basis.evaluate_basis(variable.to_numbers(values))
        mean, standard_deviation = self._mean_and_standard_deviation
        return (variable.to_numbers(values)[None] - mean) / standard_deviation

    def get_regressors(self, history: History, index: int) -> Array:
        """Return the regressors of the variable's measurement number `index` in `history`.

        The result has the shape (regressors, subjects).
        """
        name = self.column_names[index]
        cache = history.regressor_cache
        if ("value", name) not in cache:
            cache["value", name] = self._encode_values(index, history.values[name])
        return cache["value", name]

    def get_running_sum(self, history: History, column_count: int) -> Array:
        """Return the regressors summed over the variable's first `column_count` measurements.

        The result has the shape (regressors, subjects), for the subjects in `history`.
        """
        cache = history.regressor_cache
        cache_key = "sum", self.column_names[column_count - 1]
        if cache_key not in cache:
            for index, name in enumerate(self.column_names[:column_count]):
                if ("sum", name) not in cache:
                    running_sum = self.get_regressors(history, index)
                    if index:
                        previous_sum = cache["sum", self.column_names[index - 1]]
                        running_sum = running_sum + previous_sum[:, : running_sum.shape[1]]
                    cache["sum", name] = running_sum
        return cache[cache_key]

    def compute_running_mean(
        self, history: History, column_count: int, row_count: int, replacements: Mapping[str, Any]
    ) -> Array:
        """Return the regressors averaged over the variable's first `column_count` measurements.

        The result has the shape (regressors, `row_count`). `replacements` maps column names to
        values that override those in `history`.
        """
        names = self.column_names[:column_count]
        if not any(name in replacements for name in names):
            return self.get_running_sum(history, column_count)[:, :row_count] / column_count
        running_sum = np.zeros((self.regressor_count, row_count))
        for index, name in enumerate(names):
            if name in replacements:
                running_sum += self._encode_values(index, np.atleast_1d(replacements[name]))
            else:
                running_sum += self.get_regressors(history, index)[:, :row_count]
        return running_sum / column_count
