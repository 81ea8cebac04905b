"""Groups of rows whose curves can be computed together."""

import math
from collections.abc import Iterator

import numpy as np


def group_rows_by_start_time(
    given: np.ndarray, stratum: np.ndarray, max_group_size: int
) -> Iterator[np.ndarray]:
    """Yield arrays of up to `max_group_size` row indices with equal start time and stratum.

    `given` holds each row's start time, and `stratum` its stratum index.
    """
    order = np.lexsort([given, stratum])
    is_group_boundary = (np.diff(given[order]) != 0) | (np.diff(stratum[order]) != 0)
    for indices in np.split(order, np.flatnonzero(is_group_boundary) + 1):
        yield from np.array_split(indices, math.ceil(len(indices) / max_group_size))
