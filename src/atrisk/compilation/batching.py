"""The batching policy: array sizes are rounded up, so that new data seldom needs a new kernel."""

import math
from collections.abc import Iterator

import numpy as np

MAX_BATCH_CELLS = 2**14
_MIN_BATCH_CELLS = 2**8  # below this, the cost of a NumPy call does not depend on its size


def round_up_to_power_of_two(count: float) -> int:
    """Return the smallest power of two that is at least `count`."""
    return 1 << (math.ceil(count) - 1).bit_length()


def compute_batch_size(unit_count: int, cells_per_unit: int = 1) -> int:
    """Return the padded batch size for `unit_count` rows or clusters.

    Each row or cluster occupies `cells_per_unit` array elements.
    """
    min_batch_size = _MIN_BATCH_CELLS // cells_per_unit
    max_batch_size = max(MAX_BATCH_CELLS // cells_per_unit, 1)
    batch_size = min(max(unit_count, min_batch_size), max_batch_size)
    batch_size = round_up_to_power_of_two(batch_size)
    # arrays a power of two apart evict each other from the cache
    return batch_size + 24 * (batch_size >= 1024)


def pad_last_axis(values: np.ndarray, size: int, fill_value: float = -1) -> np.ndarray:
    """Return `values` extended along its last axis to `size`, with `fill_value`."""
    padding = np.full((*values.shape[:-1], size - values.shape[-1]), fill_value, values.dtype)
    return np.concatenate([values, padding], axis=-1)


def split_indices(indices: np.ndarray, batch_size: int) -> Iterator[np.ndarray]:
    """Yield `indices` in batches of `batch_size` along the last axis, padded with -1.

    Used as an index, -1 repeats the last row, which keeps padded inputs in range. The caller
    discards those results, or gives them a weight of 0.
    """
    for start in range(0, indices.shape[-1], batch_size):
        yield pad_last_axis(indices[..., start : start + batch_size], batch_size)
