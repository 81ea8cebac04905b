"""The error of an interval-censored Cox model's baseline hazard, as `BaselineErrors`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from atrisk.models.cox.baseline_errors import Projection


class StratumErrors(NamedTuple):
    """The errors of one stratum's cumulative hazard, after each of its increments.

    Each is a linear interpolation between the errors at two nodes, plus a local error.

    Attributes:
        node_loadings: The nodes' errors as multipliers of shared standard normal variables, of
            shape (nodes, variables). The first node is the origin, whose error is 0.
        node_positions: By increment, its fractional index among the nodes.
        local_errors: By increment, the standard deviation of its local error.
        local_codes: By increment, the non-decreasing index of the standard normal variable that its
            local error multiplies.
    """

    node_loadings: np.ndarray
    node_positions: np.ndarray
    local_errors: np.ndarray
    local_codes: np.ndarray

    def split_positions(self) -> tuple[np.ndarray, np.ndarray]:
        """Return by increment the index of the node before it, and the weight of the next node."""
        node_indices = np.minimum(self.node_positions.astype(int), len(self.node_loadings) - 2)
        return node_indices, self.node_positions - node_indices

    def interpolate_nodes(self, node_values: np.ndarray) -> np.ndarray:
        """Return `node_values`, which has a row per node, interpolated to a row per increment."""
        node_indices, fractions = self.split_positions()
        node_differences: np.ndarray = np.diff(node_values, axis=0)
        return node_values[node_indices] + fractions[:, None] * node_differences[node_indices]


@dataclass(frozen=True, eq=False)
class StepErrors:
    """The joint errors of the coefficients and of the cumulative hazard in each of `strata`."""

    coefficient_loadings: np.ndarray
    strata: list[StratumErrors]

    def project_gradient(self, stratum_index: int, gradient: np.ndarray) -> Projection:
        errors = self.strata[stratum_index]
        cumhaz_gradient = -np.diff(gradient, append=0)
        node_indices, fractions = errors.split_positions()
        node_count, increment_count = len(errors.node_loadings), len(fractions)
        node_gradient = np.empty((len(gradient), node_count))
        local_loadings = np.empty_like(gradient)
        for index, derivatives in enumerate(cumhaz_gradient):
            node_gradient[index] = np.bincount(
                node_indices, derivatives * (1 - fractions), node_count
            ) + np.bincount(node_indices + 1, derivatives * fractions, node_count)
            local_loadings[index] = np.bincount(
                errors.local_codes, derivatives * errors.local_errors, increment_count
            )
        return Projection(slice(None), node_gradient @ errors.node_loadings, local_loadings)

    def compute_cumulative_moments(
        self, stratum_index: int, skipped_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        errors = self.strata[stratum_index]
        node_loadings = errors.node_loadings
        local_variances = errors.local_errors**2
        if skipped_count:
            start_index = skipped_count - 1
            start_errors = errors._replace(node_positions=errors.node_positions[[start_index]])
            node_loadings = node_loadings - start_errors.interpolate_nodes(node_loadings)
            start_error = errors.local_errors[start_index]
            shares_variable = errors.local_codes == errors.local_codes[start_index]
            local_variances += start_error * (
                start_error - 2 * shares_variable * errors.local_errors
            )
        node_indices, fractions = errors.split_positions()
        node_variances = np.square(node_loadings).sum(1)
        segment_variances = np.square(np.diff(node_loadings, axis=0)).sum(1)
        variances = errors.interpolate_nodes(node_variances[:, None])[:, 0] + local_variances
        variances -= fractions * (1 - fractions) * segment_variances[node_indices]
        covariances = errors.interpolate_nodes(node_loadings @ self.coefficient_loadings.T)
        return variances[skipped_count:], covariances[skipped_count:]
