"""Prediction at each row's own time, by a model that evaluates every row at the same times."""

import math
from collections.abc import Callable

import numpy as np

from atrisk.core.prediction import CurveEstimates, PredictionRequest


def estimate_at_row_times(
    estimate_rows: Callable[[PredictionRequest, np.ndarray], CurveEstimates],
    request: PredictionRequest,
    max_cell_count: int,
) -> CurveEstimates:
    """Return the estimates at the times `request.points`, of shape (rows, 1).

    `estimate_rows(request, row_indices)` evaluates those rows at common times. It is called on
    blocks of rows with similar times, of at most `max_cell_count` rows times distinct times.
    """
    times = request.points[:, 0]
    row_order = np.argsort(times, kind="stable")
    if request.target == "rmst":  # each time needs an integral of its own
        block_starts = np.flatnonzero(np.diff(times[row_order])) + 1
    else:
        block_size = math.isqrt(max_cell_count)
        block_starts = np.arange(block_size, len(times), block_size)
    link_estimates, standard_errors = np.empty((2, len(times), 1))
    for row_indices in np.split(row_order, block_starts):
        block_times, time_indices = np.unique(times[row_indices], return_inverse=True)
        estimates = estimate_rows(request._replace(points=block_times), row_indices)
        cells = np.arange(len(row_indices)), time_indices
        link_estimates[row_indices, 0] = estimates.value[cells]
        standard_errors[row_indices, 0] = np.linalg.norm(estimates.loadings[cells], axis=-1)
    return CurveEstimates(link_estimates, standard_errors[..., None])
