"""Hazards averaged in NumPy over the quadrature nodes of a random effect, with their gradients."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

# Maps (linear predictors, start times, times, is_hazard) to log cumulative hazards or log hazards,
# and their gradients in the linear predictors.
type ConditionalHazard = Callable[
    [np.ndarray, np.ndarray, np.ndarray, bool], tuple[np.ndarray, np.ndarray]
]

_MAX_BATCH_CELLS = 2**17  # rows times nodes
_MAX_LOG_CUMHAZ = 600.0
# Trapezoid rules for a standard normal effect. Each is checked against the rule with twice its step
# and a shorter range, whose error is about the square root of its own.
_NORMAL_STEPS = 1 / 4, 1 / 16
_NORMAL_RANGE = 9.0
_COARSE_NORMAL_RANGE = 8.0
_COARSE_RULE_TOLERANCE = 1e-6


class NodeHazards(NamedTuple):
    """Each row's log cumulative hazard or log hazard at each node of its random effect."""

    log_values: np.ndarray  # (rows, nodes)
    # In the linear predictors: (rows, nodes, predictors), or (rows, 1, predictors) if the effect
    # multiplies the hazard.
    gradients: np.ndarray
    shift_derivatives: np.ndarray | float

    def sum_gradients(self, weights: np.ndarray, scale_derivatives: np.ndarray) -> np.ndarray:
        """Return the sum over nodes of `weights` times the gradient of `log_values`.

        The columns are the linear predictors, the effect's location, and its scale, in which the
        nodes have the derivatives `scale_derivatives`.
        """
        shift_terms = weights * self.shift_derivatives
        if self.gradients.shape[1] == 1:
            weights = weights.sum(1, keepdims=True)
        predictor_gradients = (weights[:, None] @ self.gradients)[:, 0]
        scale_gradients = np.vecdot(shift_terms, scale_derivatives)
        return np.column_stack([predictor_gradients, shift_terms.sum(1), scale_gradients])


class MixtureTerms(NamedTuple):
    """The conditional hazards at the nodes of a random effect, from which a mixture's follows."""

    survived: NodeHazards | None  # the cumulative hazard that reweights the nodes, unless it is 0
    requested: NodeHazards
    is_hazard: bool

    @np.errstate(all="ignore")
    def mix_nodes(
        self, log_probabilities: np.ndarray, scale_derivatives: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the mixture's log cumulative hazard or log hazard, and its gradient.

        `log_probabilities` are those of the nodes, up to a constant. `scale_derivatives` and the
        gradient are as in `NodeHazards.sum_gradients`.
        """
        survived_cumhaz = 0.0 if self.survived is None else np.exp(self.survived.log_values)
        log_weights = log_probabilities - survived_cumhaz
        log_weight_sums, weights = _normalise_log_weights(log_weights)
        if self.is_hazard:
            log_sums, requested_weights = _normalise_log_weights(
                log_weights + self.requested.log_values
            )
            log_values = log_sums - log_weight_sums
            weight_changes = weights - requested_weights
        else:
            cumhaz = np.exp(self.requested.log_values)
            node_risks = -np.expm1(-cumhaz)
            risks = np.vecdot(weights, node_risks)[:, None]
            log_sums, end_weights = _normalise_log_weights(log_weights - cumhaz)
            is_small_risk = risks < 0.5
            mixture_cumhaz = np.where(is_small_risk, -np.log1p(-risks), log_weight_sums - log_sums)
            log_values = np.log(mixture_cumhaz)
            requested_weights = end_weights * cumhaz / mixture_cumhaz
            if self.survived is not None:
                # The difference of the two sets of weights cancels if the risk is small.
                small_changes = weights * (risks - node_risks) / (1 - risks)
                weight_changes = np.where(is_small_risk, small_changes, end_weights - weights)
                weight_changes /= mixture_cumhaz
        gradients = self.requested.sum_gradients(requested_weights, scale_derivatives)
        if self.survived is not None:
            survived_weights = weight_changes * survived_cumhaz
            gradients += self.survived.sum_gradients(survived_weights, scale_derivatives)
        return log_values[:, 0], np.where(np.isinf(log_values), 0.0, gradients)

    def select_nodes(self, node_slice: slice) -> MixtureTerms:
        """Return the terms of the nodes in `node_slice`, without gradients."""

        def select_hazards(hazards: NodeHazards) -> NodeHazards:
            return NodeHazards(hazards.log_values[:, node_slice], hazards.gradients[:, :1, :0], 0.0)

        survived = None if self.survived is None else select_hazards(self.survived)
        return MixtureTerms(survived, select_hazards(self.requested), self.is_hazard)


class ShiftedHazard(NamedTuple):
    """A conditional hazard, one of whose linear predictors a random effect shifts."""

    evaluate_conditional: ConditionalHazard
    predictor_index: int | None  # None for the log hazard

    def compute_terms(
        self,
        linear_predictors: np.ndarray,
        shifts: np.ndarray,
        time_points: tuple[np.ndarray, np.ndarray, np.ndarray],
        is_hazard: bool,
    ) -> MixtureTerms:
        """Return the hazards of `linear_predictors` at each of `shifts`, of shape (rows, nodes).

        `time_points` holds the times at which the nodes' probabilities apply, the start times and
        the end times. With `is_hazard`, the hazard is requested at the end times.
        """
        origin_times, start_times, times = time_points
        survived_times = times if is_hazard else start_times
        survived = None
        if (survived_times > origin_times).any():
            survived = self._evaluate_nodes(linear_predictors, shifts, origin_times, survived_times)
        requested = self._evaluate_nodes(linear_predictors, shifts, start_times, times, is_hazard)
        return MixtureTerms(survived, requested, is_hazard)

    def _evaluate_nodes(
        self,
        linear_predictors: np.ndarray,
        shifts: np.ndarray,
        start_times: np.ndarray,
        times: np.ndarray,
        is_hazard: bool = False,
    ) -> NodeHazards:
        shift_derivatives: np.ndarray | float = 1.0
        if self.predictor_index is None:
            log_values, gradients = self.evaluate_conditional(
                linear_predictors, start_times, times, is_hazard
            )
            log_values, gradients = log_values[:, None] + shifts, gradients[:, None]
        else:
            node_count = shifts.shape[1]
            node_predictors = linear_predictors.repeat(node_count, axis=1)
            node_predictors[self.predictor_index] += shifts.ravel()
            log_values, gradients = self.evaluate_conditional(
                node_predictors, start_times.repeat(node_count), times.repeat(node_count), is_hazard
            )
            log_values = log_values.reshape(shifts.shape)
            gradients = gradients.reshape(*shifts.shape, -1)
            shift_derivatives = gradients[..., self.predictor_index]
        return NodeHazards(np.minimum(log_values, _MAX_LOG_CUMHAZ), gradients, shift_derivatives)

    @np.errstate(all="ignore")
    def average_over_normal(
        self,
        linear_predictors: np.ndarray,
        loadings: np.ndarray,
        start_times: np.ndarray,
        times: np.ndarray,
        is_hazard: bool,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the log cumulative hazards or log hazards that are marginal over normal effects.

        `loadings`, of shape (effects, rows), multiplies independent standard normal effects. The
        second result is the gradient in `linear_predictors` and then `loadings`. A value is NaN
        where the fixed quadrature rules are not accurate.
        """
        scales = np.linalg.norm(loadings, axis=0)
        predictor_count = len(linear_predictors)
        log_values = np.full(len(times), np.nan)
        gradients = np.zeros((len(times), predictor_count + 2))
        for step in _NORMAL_STEPS:
            nodes = np.arange(-_NORMAL_RANGE, _NORMAL_RANGE + step, step)[None]
            margin_count = round((_NORMAL_RANGE - _COARSE_NORMAL_RANGE) / step)
            coarse_slice = slice(margin_count, -margin_count, 2)
            coarse_nodes = nodes[:, coarse_slice]
            for row_indices in iterate_row_batches(
                np.flatnonzero(np.isnan(log_values)), nodes.size
            ):
                time_points = (
                    np.zeros(len(row_indices)),
                    start_times[row_indices],
                    times[row_indices],
                )
                mixture_terms = self.compute_terms(
                    linear_predictors[:, row_indices],
                    scales[row_indices, None] * nodes,
                    time_points,
                    is_hazard,
                )
                fine_values, gradients[row_indices] = mixture_terms.mix_nodes(
                    -(nodes**2) / 2, nodes
                )
                coarse_values, _ = mixture_terms.select_nodes(coarse_slice).mix_nodes(
                    -(coarse_nodes**2) / 2, coarse_nodes
                )
                is_accurate = np.abs(fine_values - coarse_values) < _COARSE_RULE_TOLERANCE
                is_accurate &= np.isfinite(gradients[row_indices]).all(1)
                is_accurate |= np.isneginf(mixture_terms.requested.log_values).all(1)
                log_values[row_indices] = np.where(is_accurate, fine_values, np.nan)
        directions = loadings / np.where(scales > 0, scales, 1.0)
        loading_gradients = gradients[:, -1:] * directions.T
        return log_values, np.hstack([gradients[:, :predictor_count], loading_gradients])


def iterate_row_batches(row_indices: np.ndarray, node_count: int) -> Iterator[np.ndarray]:
    """Yield `row_indices` in batches that are small enough to evaluate at `node_count` nodes."""
    batch_size = max(_MAX_BATCH_CELLS // node_count, 1)
    for start in range(0, len(row_indices), batch_size):
        yield row_indices[start : start + batch_size]


def _normalise_log_weights(log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the log of the sum of each row of exp(`log_weights`), and the normalised weights."""
    maxima = np.maximum(log_weights.max(1, keepdims=True), -1e300)
    weights = np.exp(log_weights - maxima)
    weight_sums = weights.sum(1, keepdims=True)
    return maxima + np.log(weight_sums), weights / weight_sums
