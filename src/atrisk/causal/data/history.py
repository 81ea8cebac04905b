"""Covariates and treatments in time order, as one matrix.

Subjects are sorted by decreasing follow-up, so the regressors of any model are a leading block of
the matrix: its first rows are the risk set, and its first columns the past. No model copies them.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from atrisk.causal.data.variables import MAX_NUMERIC_LEVELS, Variable, find_discrete_levels
from atrisk.causal.numerics.arrays import Array, take_first_rows
from atrisk.causal.numerics.splines import DoseBasis

# With the name of the first treatment column, this names the treatment before the first visit.
PRE_STUDY_PREFIX = "before the study: "


class History:
    """The covariates and treatments of an observed or simulated cohort.

    `values` holds each column as numbers or category indices, and `matrix` the regressors that
    encode them. Column 0 of `matrix` is the intercept.
    """

    def __init__(self, variables: Iterable[Variable], subject_count: int) -> None:
        self.variables = {variable.name: variable for variable in variables}
        self.values: dict[str, Array] = {}
        self.variable_indices = {name: index for index, name in enumerate(self.variables)}
        self.regressor_cache: dict[tuple[str, str], Array] = {}  # filled by `VariableSeries`
        self._dose_bases: dict[str, DoseBasis] = {}
        self._states_by_column: dict[str, Array | None] = {}
        column_count = max(variable.stop_column for variable in self.variables.values())
        self.matrix = np.zeros((subject_count, column_count), order="F")
        self.matrix[:, 0] = 1

    def set_values(self, name: str, values: Array) -> None:
        """Store `values`, numbers or category indices, in column `name` for the first subjects."""
        self.values[name] = values
        variable = self.variables[name]
        for index, column in enumerate(variable.encode_values(values), variable.start_column):
            self.matrix[: len(values), index] = column

    def get_discrete_values(self, name: str) -> Array | None:
        """Return the possible numbers or level indices of column `name`, or None if continuous.

        A numeric covariate with few values is discrete as a response, though not as a regressor.
        """
        if (levels := self.variables[name].levels) is not None:
            return np.arange(len(levels), dtype=float)
        if name not in self._states_by_column:
            values = self.values[name]
            is_continuous = len(np.unique(values[:50])) > MAX_NUMERIC_LEVELS  # avoids a full sort
            self._states_by_column[name] = None if is_continuous else find_discrete_levels(values)
        return self._states_by_column[name]

    def get_discrete_labels(self, name: str) -> tuple[object, ...] | None:
        """Return the original values that column `name` can take, or None if it is continuous."""
        levels = self.variables[name].levels
        discrete_values = self.get_discrete_values(name) if levels is None else levels
        return None if discrete_values is None else tuple(discrete_values)

    def get_dose_basis(self, name: str) -> DoseBasis | None:
        """Return the spline basis of column `name`, or None unless it is a continuous dose."""
        variable = self.variables[name]
        if variable.role != "treatment" or variable.levels is not None:
            return None
        if name not in self._dose_bases:
            self._dose_bases[name] = DoseBasis(self.values[name])
        return self._dose_bases[name]

    def decode_column(
        self, name: str, row_count: int, replacements: Mapping[str, Any]
    ) -> pd.Series:
        """Return the first `row_count` values of column `name`, as original numbers or labels.

        `replacements` maps column names to numbers or category indices that override the stored
        ones.
        """
        if name not in self.variables:
            categories = self.variables[name.removeprefix(PRE_STUDY_PREFIX)].categories
            if categories is None:
                return pd.Series(np.zeros(row_count), name=name)
            codes = np.full(row_count, len(categories))
            extended_categories = pd.Index([*categories, PRE_STUDY_PREFIX])
            return pd.Series(pd.Categorical.from_codes(codes, extended_categories))
        values = replacements[name] if name in replacements else self.values[name]
        values = np.broadcast_to(take_first_rows(values, row_count), row_count)
        return self.variables[name].decode_values(values)
