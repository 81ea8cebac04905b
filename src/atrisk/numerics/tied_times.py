"""Comparison of times that may differ only by floating-point rounding."""

from typing import Any

import numpy as np

TIE_TOLERANCE = 1e-10  # the relative difference up to which two times are tied


def count_times_up_to(sorted_times: np.ndarray, query_times: np.ndarray | float) -> Any:
    """Return how many `sorted_times` precede or are tied with each of `query_times`."""
    return np.searchsorted(sorted_times, query_times * (1 + TIE_TOLERANCE), "right")
