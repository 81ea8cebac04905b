"""Construction of factors from columns, and matching of new values to fitted levels.

Formulas call some of these functions with keyword arguments, so their parameters have R's or
formulaic's names.
"""

from collections import Counter
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from atrisk.errors import DataError, ModelError, format_items, format_suggestion
from atrisk.io.column_types import ColumnType


class CodedFactor(NamedTuple):
    """The value of `C()`: a factor, and the contrast coding that formulaic applies to it."""

    factor: pd.Series
    contrasts: Any = None
    spans_intercept: bool = True


def strip_contrasts(value: Any) -> Any:
    """Return the factor inside `value` if it is a `CodedFactor`, and otherwise `value` itself."""
    return value.factor if isinstance(value, CodedFactor) else value


def as_factor(values: Any) -> pd.Series:
    """Return `values` as a categorical series without unused levels.

    If every level is a whole number, the levels are converted to integers.
    """
    factor = pd.Series(values).astype("category")
    if not factor.value_counts(sort=False).all():  # counting is faster than removal, which sorts
        factor = factor.cat.remove_unused_categories()
    levels = factor.cat.categories
    if levels.dtype.kind == "f" and (levels % 1 == 0).all():
        factor = factor.cat.rename_categories(int)
    return factor


def is_factor(value: Any) -> bool:
    """Return whether `value` is a categorical series."""
    return isinstance(getattr(value, "dtype", None), pd.CategoricalDtype)


def build_coded_factor(
    x: Any,
    contrasts: Any = None,
    *,
    levels: Any = None,
    labels: Any = None,
    spans_intercept: bool = True,
) -> CodedFactor:
    """Implement `C(x)`: return the column `x` as a factor paired with its `contrasts` coding.

    `levels` sets the order of the levels, and `labels` renames them. `spans_intercept` is
    formulaic's option for whether the indicators of all levels are collinear with the intercept.
    """
    factor = as_factor(x)
    if levels is not None:
        omitted_levels = factor.cat.categories.difference(levels).tolist()
        if omitted_levels:
            raise DataError(f"levels= leaves out {format_items(omitted_levels)}. List every level.")
        factor = factor.cat.set_categories(levels)
    if labels is not None:
        if levels is None:  # new rows may hold only some of the levels
            raise ModelError(
                'labels= needs levels=, as in factor(sex, levels=c(1, 2), labels=c("m", "f")).'
            )
        factor = factor.cat.rename_categories(labels)
    return CodedFactor(factor, contrasts, spans_intercept)


def cross_factors(first_column: Any, *other_columns: Any) -> pd.Series:
    """Implement `interaction()`: return a factor of the columns' observed combinations of values.

    A level joins the labels of `first_column` and `other_columns` with ", ".
    """
    if not other_columns:
        return as_factor(first_column)
    factors = [as_factor(column).cat for column in (first_column, *other_columns)]
    row_codes = np.column_stack([factor.codes for factor in factors])
    level_codes, combination_indices = np.unique(row_codes, axis=0, return_inverse=True)
    labels_by_factor = [
        [str(level).removesuffix(".0") for level in factor.categories[codes]]
        for factor, codes in zip(factors, level_codes.T, strict=True)
    ]
    labels = np.array([", ".join(parts) for parts in zip(*labels_by_factor, strict=True)], object)
    row_labels = np.where((row_codes < 0).any(1), None, labels[combination_indices])
    return as_factor(pd.Categorical(row_labels, pd.unique(labels)))


def relevel_factor(x: Any, ref: Any) -> pd.Series:
    """Return the column `x` as a factor whose first (reference) level is the one matching `ref`."""
    factor = as_factor(x)
    levels = factor.cat.categories
    [reference_index] = _find_level_indices([ref], levels)
    if reference_index is None:
        raise DataError(f"There is no level {ref!r} among {format_items(levels.tolist())}.")
    return factor.cat.reorder_categories([levels[reference_index], *levels.delete(reference_index)])


def cut_into_intervals(
    x: Any, breaks: Any, labels: Any = None, right: bool = True, include_lowest: bool = False
) -> pd.Series:
    """Return the interval between `breaks` that holds each value of `x`, as R's `cut` does.

    The result is a factor with the levels `labels`. Intervals are closed on the right if `right`
    is true, and otherwise on the left. `include_lowest` also closes the outermost open endpoint.
    """
    if np.size(breaks) < 2:
        raise ModelError("cut() takes two or more breaks, as in cut(age, c(0, 65, Inf)).")
    values = pd.Series(x)
    breaks = np.sort(np.asarray(breaks, float))
    interval_count = len(breaks) - 1
    interval_indices = np.searchsorted(breaks, values, "left" if right else "right") - 1
    interval_brackets = ["(]" if right else "[)"] * interval_count
    if include_lowest:
        open_endpoint_index = 0 if right else -1
        interval_indices[values == breaks[open_endpoint_index]] = 0 if right else interval_count - 1
        interval_brackets[open_endpoint_index] = "[]"

    is_outside_breaks = (interval_indices < 0) | (interval_indices >= interval_count)
    values_outside_breaks = values[is_outside_breaks].dropna().unique().tolist()
    if values_outside_breaks:
        raise DataError(
            f"The breaks of cut() leave out {format_items(values_outside_breaks, max_count=3)}. "
            "Extend them, for example to -Inf and Inf, or pass include.lowest=TRUE."
        )
    if labels is None:
        labels = [
            f"{brackets[0]}{lower:.6g},{upper:.6g}{brackets[1]}"
            for brackets, (lower, upper) in zip(interval_brackets, pairwise(breaks), strict=True)
        ]
    if len(labels) != interval_count:
        raise ModelError(f"cut() has {interval_count} intervals but {len(labels)} labels.")
    return as_factor(
        pd.Categorical.from_codes(np.where(is_outside_breaks, -1, interval_indices), labels)
    )


def get_factor_column_type(levels: pd.Index) -> ColumnType:
    """Return the column type with which to read new values of a factor that has these `levels`."""
    return ColumnType.CATEGORY if levels.dtype.kind in "iufb" else ColumnType.LABEL


def apply_fitted_levels(column: pd.Series, levels: pd.Index) -> pd.Series:
    """Return `column`, which may hold text or numbers, as a factor with the fitted `levels`.

    Raise DataError if a value matches no level. Missing values stay missing.
    """
    value_indices, distinct_values = pd.factorize(column)
    unique_values = distinct_values.tolist()
    level_indices = _find_level_indices(unique_values, levels)
    if None in level_indices:
        unknown_value = unique_values[level_indices.index(None)]
        raise DataError(
            f"Column {column.name!r} holds {unknown_value!r}, which the fit never saw. "
            f"{format_suggestion(unknown_value, map(str, levels))}"
        )
    level_codes = np.array([*level_indices, -1])[value_indices]  # the code -1 marks a missing value
    factor = pd.Categorical.from_codes(level_codes, levels)
    return pd.Series(factor, column.index, name=column.name)


def _find_level_indices(values: list[Any], levels: pd.Index) -> list[int | None]:
    """Return the index in `levels` of each of `values`, or None where no level matches.

    A value matches the level with the same text or, failing that, the only level with the same
    numeric value.
    """
    numeric_levels = [_parse_numeric_label(level) for level in levels]
    numeric_level_counts = Counter(numeric_levels)
    index_by_number = {
        number: index
        for index, number in enumerate(numeric_levels)
        if numeric_level_counts[number] == 1
    }
    index_by_text = {str(level): index for index, level in enumerate(levels)}
    return [
        index_by_text.get(str(value), index_by_number.get(_parse_numeric_label(value)))
        for value in values
    ]


def _parse_numeric_label(label: object) -> float | str:
    """Return `label` as a float, with true as 1 and false as 0, or as text if it is not numeric."""
    text = str(label)
    try:
        return float({"true": "1", "false": "0"}.get(text.lower(), text))
    except ValueError:
        return text
