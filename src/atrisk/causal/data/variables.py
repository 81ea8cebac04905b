"""The numeric coding of one covariate or treatment column."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from atrisk.causal.numerics.arrays import Array
from atrisk.errors import DataError

MAX_NUMERIC_LEVELS = 10  # a numeric column with more values is continuous; a treatment is a dose
MAX_LABELS = 200


@dataclass(frozen=True, eq=False)
class Variable:
    """The numeric coding of one covariate or treatment column.

    Coded values are floats: indices into `levels` if there are any, and otherwise the original
    numbers.

    `levels` are the values of the subjects at risk. `categories` also has the labels that no
    subject at risk has, since a rule may name them.
    """

    name: str
    role: str
    visit_number: int
    start_column: int  # in `History.matrix`
    levels: pd.Index | None = None
    mean: float = 0.0
    standard_deviation: float = 1.0
    categories: pd.Index | None = None

    @property
    def stop_column(self) -> int:
        """The index after the variable's last column in `History.matrix`."""
        return self.start_column + (1 if self.levels is None else len(self.levels) - 1)

    def encode_values(self, values: Any) -> list[Any]:
        """Return the regressor columns for `values`, which are numbers or category indices.

        Numbers are standardised. Categories get an indicator for each but the first.
        """
        if self.levels is None:
            return [(values - self.mean) / self.standard_deviation]
        return [values == level for level in range(1, len(self.levels))]

    def decode_values(self, values: Array) -> pd.Series:
        """Convert `values`, numbers or category indices, to the original numbers or labels."""
        if self.levels is None or self.levels.dtype.kind == "f":
            return pd.Series(self.to_numbers(values), name=self.name)
        assert self.categories is not None
        labels = pd.Categorical.from_codes(values.astype(int), self.levels)
        return pd.Series(labels.set_categories(self.categories), name=self.name)

    def to_numbers(self, values: Array) -> Array:
        """Convert `values` of a numeric column, which may be category indices, to its numbers."""
        return values if self.levels is None else self.levels.to_numpy()[values.astype(int)]

    def to_summary_columns(self, values: Array) -> dict[str, Array]:
        """Return `values` as numeric columns for a summary table, keyed by display label.

        `values` are numbers or category indices. Categories other than 0 and 1 get an indicator
        each.
        """
        if self.levels is None or self.levels.tolist() in ([0], [1], [0, 1]):
            return {self.name: self.decode_values(values).to_numpy(float)}
        return {
            f"{self.name}[{level}]": 1.0 * (values == code)
            for code, level in enumerate(self.levels)
        }


def find_discrete_levels(values: Array) -> Array | None:
    """Return the sorted distinct `values`, or None if there are too many for a discrete column."""
    distinct_values = np.unique(values)
    max_level_count = np.clip(len(values) // 3, 2, MAX_NUMERIC_LEVELS)
    return distinct_values if len(distinct_values) <= max_level_count else None


def build_variable(
    column: pd.Series, rows: Array, role: str, visit_number: int, start_column: int
) -> tuple[Variable, Array]:
    """Return the `Variable` that describes `column`, and its values at the indices `rows`.

    The values are numbers or category indices. `role` and `visit_number` locate the column in the
    study, and `start_column` is the index of its first regressor in `History.matrix`.
    """
    name = str(column.name)
    variable_fields = name, role, visit_number, start_column
    if isinstance(column.dtype, pd.CategoricalDtype):
        used_codes, codes = np.unique(column.cat.codes.to_numpy()[rows], return_inverse=True)
        if len(used_codes) > MAX_LABELS:
            raise DataError(
                f"{name!r} has {len(used_codes)} different labels, and the limit is {MAX_LABELS}. "
                "Merge them, or if the column identifies clusters, pass it as cluster."
            )
        categories = column.cat.categories
        variable = Variable(*variable_fields, categories[used_codes], categories=categories)
        return variable, codes.astype(float)
    values = column.to_numpy()[rows]
    count_of_ones = np.count_nonzero(values == 1)
    if 0 < count_of_ones < len(values) and count_of_ones == np.count_nonzero(values):
        return Variable(*variable_fields, pd.Index([0.0, 1.0])), values
    if role == "treatment" and (levels := find_discrete_levels(values)) is not None:
        return Variable(*variable_fields, pd.Index(levels)), levels.searchsorted(values).astype(
            float
        )
    return Variable(*variable_fields, None, values.mean(), values.std() or 1.0), values
