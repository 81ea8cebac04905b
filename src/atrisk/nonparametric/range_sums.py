"""Sums of values over index ranges, with optional control of cancellation error."""

import math
from collections.abc import Iterator

import numpy as np


def sum_covering_ranges(
    start: np.ndarray, stop: np.ndarray, values: np.ndarray | None, size: int
) -> np.ndarray:
    """Return, for each index below `size`, the sum of `values` over the ranges that contain it.

    Range i is `start[i] <= index < stop[i]` and has value `values[i]`, or 1 if `values` is None.
    """
    increments = np.bincount(start, values, size + 1) - np.bincount(stop, values, size + 1)
    return increments[:size].cumsum()


def sum_covering_ranges_accurately(
    start: np.ndarray, stop: np.ndarray, values: np.ndarray, size: int
) -> np.ndarray:
    """Return, for each index below `size`, the sum of `values` over the ranges that contain it.

    Range i is `start[i] <= index < stop[i]`. The sums stay accurate when `values` span many orders
    of magnitude.
    """
    range_totals = np.zeros(size)
    for magnitude_component in split_for_exact_sums(values, split_count=2):
        range_totals += sum_covering_ranges(start, stop, magnitude_component, size)
    return range_totals


def split_for_exact_sums(values: np.ndarray, split_count: int) -> Iterator[np.ndarray]:
    """Yield `split_count + 1` arrays that add up to `values`, in decreasing magnitude.

    The cumulative sums of all but the last array are exact. Without the split, adding a large
    value to a cumulative sum and later subtracting it leaves a rounding error that can exceed the
    remaining values.
    """
    for _ in range(split_count):
        _, total_exponent = math.frexp(np.abs(values).sum())
        rounding_step = np.ldexp(1.0, max(total_exponent - 51, -1074))
        rounded_values = np.round(values / rounding_step) * rounding_step
        yield rounded_values
        values = values - rounded_values
    yield values
