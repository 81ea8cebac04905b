"""Fitted survival curves with their gradients, for single rows or averaged over a population."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from atrisk.compilation.execution import expect_calls
from atrisk.compilation.runtime import jit
from atrisk.models.parametric.batches import BatchParameters
from atrisk.models.parametric.cluster_sampler import RandomEffectSampler
from atrisk.models.parametric.effect_mixture import ShiftedHazard
from atrisk.models.parametric.families import RegressionFamily

# The sizes are fixed, so that each family is compiled at most three times.
_LARGE_BATCH_SIZE = 2**14
_BATCH_SIZE = 2**11
_SMALL_BATCH_SIZE = 2**7  # for the few times at which an iterative method evaluates a curve
_RANDOM_EFFECT_BATCH_SIZE = 2**8

type _RowValues = tuple[np.ndarray, np.ndarray]  # each row's log value at one time, and gradients


class SurvivalCurves(Protocol):
    """A set of smooth survival curves that can be evaluated at any times."""

    @property
    def start_times(self) -> np.ndarray:
        """The time at which each curve starts, with a survival probability of 1."""

    def evaluate(
        self, curve_indices: np.ndarray, times: np.ndarray, is_hazard: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Evaluate the curve `curve_indices[i]` at `times[i]`, for each i.

        Returns the log cumulative hazards, or the log hazards if `is_hazard`, and their gradients
        with shape (times, parameters).
        """


@partial(jit, static_argnums=(0, 1), returns_numpy=True)
def _evaluate_batch(
    is_hazard: bool,
    random_effect: RandomEffectSampler | None,
    family: RegressionFamily,
    linear_predictors: Array,
    start_times: Array,
    times: Array,
) -> tuple[Array, Array]:
    """Return each row's log cumulative hazard from `start_times` to `times`, and its gradient.

    With `is_hazard`, return the log hazard at `times` instead. The distribution is that of
    `family`, marginal over any `random_effect`. The gradient is in `linear_predictors`.
    """
    family_parameter_count = 1 + len(family.parameters)

    def compute_log_hazard_or_cumhaz(linear_predictors: Array) -> Array:
        parameters = BatchParameters(
            family,
            list(linear_predictors[:family_parameter_count]),
            list(linear_predictors[family_parameter_count:]),
        )
        if random_effect is not None:
            if is_hazard:
                return random_effect.log_hazard(parameters, times)
            return random_effect.log_cumhaz_increment(parameters, start_times, times)
        margin = parameters.build_margin()
        if is_hazard:
            return margin.log_hazard(times)
        return margin.log_cumhaz_increment(start_times, times)

    log_hazard_or_cumhaz, apply_vjp = jax.vjp(compute_log_hazard_or_cumhaz, linear_predictors)
    return log_hazard_or_cumhaz, apply_vjp(jnp.ones_like(times))[0].T


def evaluate_hazards(
    family: RegressionFamily,
    random_effect: RandomEffectSampler | None,
    linear_predictors: np.ndarray,
    start_times: np.ndarray,
    times: np.ndarray,
    is_hazard: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the results of `_evaluate_batch` for any number of rows, with the same arguments.

    An infinite value has a gradient of 0.
    """
    row_count = len(times)
    batch_size = _LARGE_BATCH_SIZE if row_count > 4 * _LARGE_BATCH_SIZE else _BATCH_SIZE
    if random_effect is not None and (random_effect.is_normal or row_count <= _BATCH_SIZE):
        batch_size = _RANDOM_EFFECT_BATCH_SIZE
    elif row_count <= 2 * _SMALL_BATCH_SIZE:
        batch_size = _SMALL_BATCH_SIZE
    log_values = np.empty(row_count)
    gradients = np.empty((row_count, len(linear_predictors)))
    with expect_calls(row_count // batch_size):
        for start in range(0, row_count, batch_size):
            batch_slice = slice(start, start + batch_size)
            inputs = [
                linear_predictors[:, batch_slice],
                start_times[batch_slice],
                times[batch_slice],
            ]
            valid_count = len(inputs[-1])
            if valid_count < batch_size:
                padded_indices = np.minimum(np.arange(batch_size), valid_count - 1)
                inputs = [array[..., padded_indices] for array in inputs]
            outputs = _evaluate_batch(is_hazard, random_effect, family, *inputs)
            log_values[batch_slice], gradients[batch_slice] = (
                array[:valid_count] for array in outputs
            )
    if not is_hazard:
        log_values[times <= start_times] = -np.inf
    gradients[np.isinf(log_values)] = 0.0
    return log_values, gradients


class RowCurves(NamedTuple):
    """The `SurvivalCurves` of single rows, with gradients in each row's linear predictors."""

    family: RegressionFamily
    linear_predictors: np.ndarray  # (parameters, rows)
    start_times: np.ndarray
    random_effect: RandomEffectSampler | None = None  # to average over

    def with_start_times(self, start_times: np.ndarray) -> RowCurves:
        """Return the curves that are conditional on survival to `start_times`."""
        return self._replace(start_times=start_times)

    def evaluate(
        self, curve_indices: np.ndarray, times: np.ndarray, is_hazard: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the log cumulative hazards of `curve_indices` at `times`, and their gradients.

        With `is_hazard`, return log hazards instead. An infinite value has a gradient of 0.
        """
        family, random_effect = self.family, self.random_effect
        predictors = self.linear_predictors.take(curve_indices, axis=1)
        start_times = self.start_times[curve_indices]
        if random_effect is None or not random_effect.is_normal:
            return evaluate_hazards(
                family, random_effect, predictors, start_times, times, is_hazard
            )
        hazard = ShiftedHazard(
            partial(evaluate_hazards, family, None), random_effect.shifted_predictor_index
        )
        family_predictors, loadings = np.split(predictors, [1 + len(family.parameters)])
        log_values, gradients = hazard.average_over_normal(
            family_predictors, loadings, start_times, times, is_hazard
        )
        # Far into a tail, only quadrature that adapts to each integrand is accurate.
        pending_rows = np.flatnonzero(np.isnan(log_values))
        log_values[pending_rows], gradients[pending_rows] = evaluate_hazards(
            family,
            random_effect,
            predictors[:, pending_rows],
            start_times[pending_rows],
            times[pending_rows],
            is_hazard,
        )
        return log_values, gradients


class PopulationCurve(NamedTuple):
    """The weighted mean survival of `row_curves`: one curve, with gradients in the coefficients."""

    row_curves: RowCurves
    weights: np.ndarray  # these sum to 1
    design_matrices: Sequence[np.ndarray]  # (rows, columns), for each linear predictor
    averages_hazards: bool = False  # instead of survival probabilities, for recurrent events

    @property
    def start_times(self) -> np.ndarray:
        """The start time of the rows, which is the same for all, with shape (1,)."""
        return self.row_curves.start_times[:1]

    def evaluate(
        self, curve_indices: np.ndarray, times: np.ndarray, is_hazard: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean curve's log cumulative hazard at `times`, and its gradient.

        With `is_hazard`, return the log hazard instead. `curve_indices` is ignored, since there is
        only one curve.
        """
        if self.averages_hazards:
            averages = map(self._average_hazards, self._iterate_row_values(times, is_hazard))
        else:
            row_cumhaz = self._iterate_row_values(times, is_hazard=False)
            row_hazards = self._iterate_row_values(times, True) if is_hazard else repeat(None)
            averages = map(self._average_survival, row_cumhaz, row_hazards, strict=False)
        log_hazard_or_cumhaz, gradients = zip(*averages, strict=True)
        return np.array(log_hazard_or_cumhaz), np.array(gradients)

    def _iterate_row_values(self, times: np.ndarray, is_hazard: bool) -> Iterator[_RowValues]:
        """Yield `row_curves.evaluate` with `is_hazard` for all rows, at each of `times`.

        Several times share a call, whose fixed cost exceeds that of a few hundred rows.
        """
        row_count = len(self.weights)
        chunk_size = max(_LARGE_BATCH_SIZE // row_count, 1)
        for start in range(0, len(times), chunk_size):
            chunk_times = times[start : start + chunk_size]
            time_count = len(chunk_times)
            row_indices = np.tile(np.arange(row_count), time_count)
            log_values, gradients = self.row_curves.evaluate(
                row_indices, chunk_times.repeat(row_count), is_hazard
            )
            yield from zip(
                np.split(log_values, time_count), np.split(gradients, time_count), strict=True
            )

    def _apply_chain_rule(self, row_gradients: np.ndarray) -> np.ndarray:
        """Sum `row_gradients` of shape (rows, predictors) into a gradient in the coefficients."""
        gradient_matrix_pairs = zip(row_gradients.T, self.design_matrices, strict=True)
        return np.concatenate([gradient @ matrix for gradient, matrix in gradient_matrix_pairs])

    def _average_hazards(self, row_values: _RowValues) -> tuple[float, np.ndarray]:
        """Return the log of the mean (cumulative) hazard in `row_values`, and its gradient."""
        log_hazard_or_cumhaz, gradients = row_values
        weighted_hazard_or_cumhaz = self.weights * np.exp(log_hazard_or_cumhaz)
        mean_hazard_or_cumhaz = weighted_hazard_or_cumhaz.sum()
        return np.log(mean_hazard_or_cumhaz), self._apply_chain_rule(
            weighted_hazard_or_cumhaz[:, None] * gradients
        ) / (mean_hazard_or_cumhaz or 1.0)

    def _average_survival(
        self, row_cumhaz: _RowValues, row_hazards: _RowValues | None
    ) -> tuple[float, np.ndarray]:
        """Return the log cumulative hazard of the mean survival curve, and its gradient.

        `row_cumhaz` holds the rows' log cumulative hazards at one time. With their log hazards
        `row_hazards`, return that curve's log hazard instead.
        """
        log_cumhaz, log_cumhaz_gradients = row_cumhaz
        cumhaz = np.exp(np.minimum(log_cumhaz, 700))
        scaled_survival = self.weights * np.exp(cumhaz.min() - cumhaz)
        survivor_weights = scaled_survival / scaled_survival.sum()
        cumhaz_gradients = np.where(
            survivor_weights[:, None] > 0, log_cumhaz_gradients * cumhaz[:, None], 0.0
        )
        weighted_cumhaz_gradients = survivor_weights[:, None] * cumhaz_gradients
        if row_hazards is not None:
            log_hazard, log_hazard_gradients = row_hazards
            event_rates = np.where(survivor_weights > 0, survivor_weights * np.exp(log_hazard), 0.0)
            event_weights = (event_rates / event_rates.sum())[:, None]
            weighted_log_density_gradients = event_weights * (
                log_hazard_gradients - cumhaz_gradients
            )
            gradient = self._apply_chain_rule(
                weighted_log_density_gradients + weighted_cumhaz_gradients
            )
            return np.log(event_rates.sum()), gradient
        # The mean risk is accurate where it is small, and the mean survival where that is small.
        mean_event_probability = self.weights @ -np.expm1(-cumhaz)
        if mean_event_probability < 0.5:
            population_cumhaz = -np.log1p(-mean_event_probability)
        else:
            population_cumhaz = cumhaz.min() - np.log(scaled_survival.sum())
        gradient = self._apply_chain_rule(weighted_cumhaz_gradients) / (population_cumhaz or 1.0)
        return np.log(population_cumhaz), gradient
