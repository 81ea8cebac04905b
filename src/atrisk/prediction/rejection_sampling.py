"""Rejection sampling of clusters, conditional on all of their members surviving to entry."""

from collections.abc import Callable

import numpy as np

from atrisk.errors import ModelError

_MAX_ATTEMPTS = 5_000

type Proposal = Callable[[np.ndarray, list[np.ndarray]], tuple[np.ndarray, np.ndarray]]


def sample_truncated_clusters(
    propose: Proposal, clusters: list[np.ndarray], draw_count: int
) -> tuple[np.ndarray, ...]:
    """Resample each outermost cluster until all of its members survive to their entry times.

    Args:
        propose: Takes row indices and their cluster codes, numbered from 0 at each level. Returns
            for each row a random effect, and the cumulative hazard from entry to the event, which
            is positive if the row survives to entry.
        clusters: The cluster code of each row at each level, outermost first.
        draw_count: The number of independent draws for each row.

    Returns:
        The accepted random effects and cumulative hazards, each with shape (rows, draws).
    """
    row_count = len(clusters[0])
    row_indices = np.arange(row_count).repeat(draw_count)
    # Each draw of a cluster gets a separate code, and so does each cluster nested in it.
    nested_cluster_codes = np.tile(np.arange(draw_count), row_count)
    codes_by_level = []
    for codes in clusters:
        nested_cluster_codes = _renumber_codes(
            nested_cluster_codes * (codes.max() + 1) + codes[row_indices]
        )
        codes_by_level.append(nested_cluster_codes)

    effects_and_cumhaz = np.empty((2, len(row_indices)))
    pending_row_indices = np.arange(len(row_indices))
    for _ in range(_MAX_ATTEMPTS):
        pending_cluster_codes = [
            _renumber_codes(codes[pending_row_indices]) for codes in codes_by_level
        ]
        effects_and_cumhaz[:, pending_row_indices] = propose(
            row_indices[pending_row_indices], pending_cluster_codes
        )
        fails_before_entry = ~(effects_and_cumhaz[1, pending_row_indices] > 0)
        is_cluster_rejected = np.bincount(pending_cluster_codes[0], fails_before_entry) > 0
        pending_row_indices = pending_row_indices[is_cluster_rejected[pending_cluster_codes[0]]]
        if not len(pending_row_indices):
            return tuple(effects_and_cumhaz.reshape(2, -1, draw_count))
    raise ModelError(
        f"In {_MAX_ATTEMPTS:,} attempts, some cluster never had all of its members survive to "
        "their given= times. Simulate smaller clusters, or from earlier times."
    )


def _renumber_codes(codes: np.ndarray) -> np.ndarray:
    """Return `codes` as consecutive integers from 0, in the same order."""
    return np.unique(codes, return_inverse=True)[1]
