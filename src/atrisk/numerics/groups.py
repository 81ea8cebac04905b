"""Indexing of consecutive groups of elements."""

import numpy as np


def enumerate_group_members(group_sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each element's group index and its rank in that group, for groups of `group_sizes`.

    For the sizes [2, 3], they are [0, 0, 1, 1, 1] and [0, 1, 0, 1, 2].
    """
    group_indices = np.arange(len(group_sizes)).repeat(group_sizes)
    group_starts = group_sizes.cumsum() - group_sizes
    return group_indices, np.arange(len(group_indices)) - group_starts[group_indices]
