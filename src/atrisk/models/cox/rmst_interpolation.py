"""Restricted mean survival times of many rows, by Chebyshev interpolation in the linear predictor.

Within a stratum, the restricted mean and its gradient in the baseline hazard depend on a row only
through its linear predictor eta. They are sums of terms like exp(-exp(eta) * cumhaz), which are
bounded for |Im eta| < pi / 2. So on a panel of width 1, the interpolation error falls by a factor
of 6.4 with each node, whatever the baseline. The cost is linear in rows plus event times.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from atrisk.models.cox.stratum_batch import StratumBatch
from atrisk.numerics import chebyshev

_MIN_INTERPOLATED_ROWS = 2 * chebyshev.NODE_COUNT  # in a panel
_INTERPOLATION_TOLERANCE = 1e-10  # of the last two coefficients, relative to the restricted mean
_MAX_CHUNK_ELEMENTS = 2**18  # rows times event times, without interpolation


class RmstEstimates(NamedTuple):
    """The restricted mean survival times of some prediction rows, with their gradients.

    Attributes:
        row_indices: The indices of the rows in the prediction data.
        rmst: The restricted mean of each row.
        coefficient_gradient: Its gradient in the coefficients.
        increment_gradient: Its gradient in the stratum's baseline hazard increments. With
            `node_weights`, this has a row for each node.
        node_weights: The matrix of shape (rows, nodes) that interpolates those nodes, or None.
    """

    row_indices: np.ndarray
    rmst: np.ndarray
    coefficient_gradient: np.ndarray
    increment_gradient: np.ndarray
    node_weights: np.ndarray | None = None

    def sum_increment_gradients(self, row_weights: np.ndarray) -> np.ndarray:
        """Return the sum of the rows' gradients in the increments, weighted by `row_weights`."""
        weights = row_weights if self.node_weights is None else row_weights @ self.node_weights
        return weights @ self.increment_gradient


def iterate_rmst(batch: StratumBatch, horizon: float) -> Iterator[RmstEstimates]:
    """Yield the restricted means up to `horizon` of all the rows of `batch`, in groups."""
    panel_starts = np.floor(np.log(batch.relative_risks[:, 0]))
    distinct_starts, row_counts = np.unique(panel_starts, return_counts=True)
    is_pending = np.ones(len(panel_starts), bool)
    is_interpolated = (row_counts >= _MIN_INTERPOLATED_ROWS) & np.isfinite(distinct_starts)
    for panel_start in distinct_starts[is_interpolated]:
        is_in_panel = panel_starts == panel_start
        if estimates := _interpolate_panel(batch.select_rows(is_in_panel), panel_start, horizon):
            is_pending &= ~is_in_panel
            yield estimates
    pending_indices = np.flatnonzero(is_pending)
    chunk_size = 1 + _MAX_CHUNK_ELEMENTS // (1 + batch.skipped_count + len(batch.increments.time))
    for start in range(0, len(pending_indices), chunk_size):
        chunk = batch.select_rows(pending_indices[start : start + chunk_size])
        yield RmstEstimates(chunk.row_indices, *chunk.differentiate_rmst(horizon))


def _interpolate_panel(
    batch: StratumBatch, panel_start: float, horizon: float
) -> RmstEstimates | None:
    """Interpolate the restricted means up to `horizon`, or return None if that is inaccurate.

    The log relative risks of `batch` lie between `panel_start` and `panel_start + 1`.
    """
    node_batch = batch._replace(
        centred_covariates=np.zeros((chebyshev.NODE_COUNT, batch.centred_covariates.shape[1])),
        relative_risks=np.exp(panel_start + (chebyshev.NODES[:, None] + 1) / 2),
    )
    node_rmst, node_gradient, increment_gradient = node_batch.differentiate_rmst(horizon)
    eta_derivatives = increment_gradient[:, batch.skipped_count :] @ batch.increments.hazard
    last_coefficients = chebyshev.VALUES_TO_COEFFICIENTS[-2:] @ np.column_stack(
        [node_rmst, eta_derivatives]
    )
    if not np.abs(last_coefficients).max() <= _INTERPOLATION_TOLERANCE * node_rmst.min():
        return None
    positions = 2 * (np.log(batch.relative_risks[:, 0]) - panel_start) - 1
    node_weights = chebyshev.evaluate_basis(positions) @ chebyshev.VALUES_TO_COEFFICIENTS
    covariate_terms = batch.centred_covariates * (node_weights @ eta_derivatives)[:, None]
    return RmstEstimates(
        row_indices=batch.row_indices,
        rmst=node_weights @ node_rmst,
        coefficient_gradient=covariate_terms + node_weights @ node_gradient,
        increment_gradient=increment_gradient,
        node_weights=node_weights,
    )
