"""Gaussian random effects in prediction and simulation."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from atrisk.frailties.base import log_cumhaz_from_tails
from atrisk.margins import Margin
from atrisk.models.clustered.frailty_parameterization import MIN_VARIANCE
from atrisk.models.clustered.gaussian.row_posteriors import compute_row_posteriors
from atrisk.models.parametric.batches import BatchParameters
from atrisk.models.parametric.families import RegressionFamily
from atrisk.numerics.quadrature import trapezoid
from atrisk.numerics.tail_probabilities import normal_log_density
from atrisk.prediction.effect_posteriors import ClusterRecords, EffectPosteriors

_QUADRATURE_NODE_COUNT = 320


class GaussianEffects(NamedTuple):
    """A fitted model's Gaussian random effects, for simulation and marginal prediction.

    A row's effects sum to one Gaussian offset on a linear predictor. Its variance is the sum of the
    squared loadings, which are the coefficients of the standard normal effects.
    """

    # The index of the predictor that the effects shift; None for the log hazard.
    shifted_predictor_index: int | None

    @property
    def saved_kind(self) -> str:
        return "normal"

    @property
    def is_normal(self) -> bool:
        return True

    def compute_posteriors(
        self, family: RegressionFamily, clusters: ClusterRecords, linear_predictors: np.ndarray
    ) -> EffectPosteriors:
        """Return the posterior total effects of the target rows of `clusters`.

        `linear_predictors` holds those of `family` and then the loadings, for each record.
        """
        return compute_row_posteriors(
            family, clusters, linear_predictors, self.shifted_predictor_index
        )

    def _compute_log_mean(
        self, parameters: BatchParameters, log_function: Callable[[Margin], Array]
    ) -> Array:
        """Return log E[exp(log_function(margin))] over the Gaussian random effects, for each row.

        `margin` is the row's event time distribution under `parameters`, given the effects.
        """

        def log_integrand(parameters: BatchParameters, z: Array) -> Array:
            variance = sum(loading * loading for loading in parameters.dependence) + MIN_VARIANCE
            margin = parameters.build_margin(self.shifted_predictor_index, jnp.sqrt(variance) * z)
            return log_function(margin) + normal_log_density(z)

        initial_mode = jnp.zeros_like(parameters.predictors[0])
        quadrature = trapezoid.integrate_unimodal(
            log_integrand, parameters, initial_mode, _QUADRATURE_NODE_COUNT
        )
        return quadrature.compute_log_integral()

    def _compute_log_survival(self, parameters: BatchParameters, t: Array) -> Array:
        return self._compute_log_mean(parameters, lambda margin: -margin.cumhaz(t))

    def log_cumhaz_increment(self, parameters: BatchParameters, given: Array, t: Array) -> Array:
        """Return each row's log marginal cumulative hazard from time `given` to time `t`.

        `parameters` holds the rows' linear predictors and the dependence parameters.
        """
        log_initial_survival = self._compute_log_survival(parameters, given)
        log_final_survival = self._compute_log_survival(parameters, t)
        log_event_probability = self._compute_log_mean(
            parameters, lambda margin: margin.log_interval_probability(given, t)
        )
        return log_cumhaz_from_tails(
            log_event_probability - log_initial_survival, log_final_survival - log_initial_survival
        )

    def log_hazard(self, parameters: BatchParameters, t: Array) -> Array:
        """Return each row's log hazard at time `t`, marginal over the Gaussian random effects.

        `parameters` holds the rows' linear predictors and the dependence parameters.
        """
        log_density = self._compute_log_mean(parameters, lambda margin: margin.log_prob(t))
        return log_density - self._compute_log_survival(parameters, t)

    def propose_draws(
        self, rng: np.random.Generator, loadings: np.ndarray, unit_indices: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw each row's total random effect, and its conditional cumulative hazard at the event.

        `loadings` (effects, rows) multiplies the standard normal effects. `unit_indices` has each
        row's group index at each cluster level.
        """
        is_nested = len(unit_indices) > 1
        group_indices_by_effect = unit_indices if is_nested else unit_indices * len(loadings)
        effects = [
            rng.normal(size=group_indices.max() + 1)[group_indices]
            for group_indices in group_indices_by_effect
        ]
        return (loadings * effects).sum(0), rng.exponential(size=len(unit_indices[0]))
