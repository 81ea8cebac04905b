"""A frailty that the rows of each cluster share, in fitting, prediction and simulation."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from atrisk.core.confidence_level import CRITICAL_VALUE_95
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.frailties import Discrete, Frailty, LogNormal, PowerVariance
from atrisk.frailties.grid_posterior import compute_grid_posteriors
from atrisk.inference.dependence import DependenceSummary
from atrisk.inference.design_matrix import WhitenedDesignMatrix
from atrisk.models.clustered.base import ClusteredDependence, profile_standard_deviation_interval
from atrisk.models.clustered.frailty_likelihood import (
    build_frailty_batches,
    compute_batch_statistics,
)
from atrisk.models.clustered.frailty_parameterization import (
    FrailtyParameterization,
    compute_distribution,
)
from atrisk.models.clustered.frailty_results import (
    ClusterStatistics,
    build_fitted_distribution,
    build_frailty_summary,
    compute_reported_parameters,
)
from atrisk.models.clustered.gaussian.row_posteriors import compute_row_posteriors
from atrisk.models.parametric.batches import BatchParameters
from atrisk.models.parametric.curves import evaluate_hazards
from atrisk.models.parametric.dependence import FitState, PredictionState
from atrisk.models.parametric.families import RegressionFamily
from atrisk.models.parametric.likelihood import InMemoryLikelihood
from atrisk.prediction.effect_posteriors import ClusterRecords, EffectPosteriors


class SharedFrailty(NamedTuple):
    """A fitted model's shared frailty, which simulates clusters and marginalises predictions."""

    parameterization: FrailtyParameterization
    shifted_predictor_index: None = None  # a frailty shifts the log hazard
    # If true, the last dependence parameter is a cumulative hazard that the row's cluster survived.
    has_peer_cumhaz: bool = False

    @property
    def saved_kind(self) -> str:
        return "frailty"

    @property
    def is_normal(self) -> bool:
        parameterization = self.parameterization
        return parameterization.family is LogNormal and not parameterization.fixed_parameters

    def with_peer_cumhaz(self) -> SharedFrailty:
        """Return a copy whose curves are conditional on the survival of the rest of the cluster."""
        return self._replace(has_peer_cumhaz=True)

    def _build_distribution(self, parameters: BatchParameters) -> tuple[Frailty, Array | float]:
        """Return the frailty distribution of `parameters`, and the peers' cumulative hazard."""
        coordinates = list(parameters.dependence)
        peer_cumhaz = coordinates.pop() if self.has_peer_cumhaz else 0.0
        return self.parameterization.build_distribution(coordinates), peer_cumhaz

    def compute_posteriors(
        self, family: RegressionFamily, clusters: ClusterRecords, linear_predictors: np.ndarray
    ) -> EffectPosteriors:
        """Return the posterior log frailties of the target rows of `clusters`.

        `linear_predictors` holds those of `family` and then the frailty's, for each record.
        """
        if self.is_normal:
            return compute_row_posteriors(family, clusters, linear_predictors, None)
        predictors, coordinates = np.split(linear_predictors, [1 + len(family.parameters)])
        lower, upper, start = clusters.records
        (cluster_codes,) = clusters.codes_by_level
        start_times = np.zeros_like(lower) if start is None else start
        log_cumhaz, _ = evaluate_hazards(family, None, predictors, start_times, lower, False)
        intervals = None
        if len(interval_rows := np.flatnonzero((lower < upper) & (upper < np.inf))):
            log_increments, _ = evaluate_hazards(
                family,
                None,
                predictors[:, interval_rows],
                lower[interval_rows],
                upper[interval_rows],
                False,
            )
            intervals = cluster_codes[interval_rows], log_increments
        log_frailties, probabilities = compute_grid_posteriors(
            build_fitted_distribution(self.parameterization, coordinates[:, 0]),
            np.bincount(cluster_codes, lower == upper),
            np.bincount(cluster_codes, np.exp(log_cumhaz)),
            intervals,
        )
        target_probabilities = probabilities[cluster_codes[clusters.target_indices]]
        shifts = np.broadcast_to(log_frailties, target_probabilities.shape)
        is_discrete = self.parameterization.family is Discrete
        return EffectPosteriors(shifts, target_probabilities, is_discrete)

    def log_cumhaz_increment(self, parameters: BatchParameters, given: Array, t: Array) -> Array:
        """Return each row's log marginal cumulative hazard from time `given` to time `t`.

        `parameters` holds the rows' linear predictors and the dependence parameters.
        """
        margin = parameters.build_margin()
        distribution, peer_cumhaz = self._build_distribution(parameters)
        return distribution.log_marginal_cumhaz_increment(
            peer_cumhaz + margin.cumhaz(given),
            jnp.minimum(margin.log_cumhaz_increment(given, t), 600),
        )

    def log_hazard(self, parameters: BatchParameters, t: Array) -> Array:
        """Return each row's log hazard at time `t`, marginal over the frailty.

        `parameters` holds the rows' linear predictors and the dependence parameters.
        """
        margin = parameters.build_margin()
        distribution, peer_cumhaz = self._build_distribution(parameters)
        log_mean_frailty = distribution.log_mean_among_survivors(peer_cumhaz + margin.cumhaz(t))
        return margin.log_hazard(t) + log_mean_frailty

    def propose_draws(
        self, rng: np.random.Generator, coordinates: np.ndarray, unit_indices: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw each row's log frailty, and its cumulative hazard at the event given that frailty.

        `coordinates` (parameters, rows) holds the frailty's parameters on the optimiser's scale.
        `unit_indices` holds one array, of each row's cluster index.
        """
        (cluster_indices,) = unit_indices
        distribution = compute_distribution(self.parameterization, coordinates[:, 0])
        log_frailties = distribution.sample_log_frailties(rng, cluster_indices.max() + 1)
        return log_frailties[cluster_indices], rng.exponential(size=len(cluster_indices))


class FrailtyDependence(ClusteredDependence):
    """Within-cluster dependence by a shared frailty, for clusters that are not nested."""

    def __init__(self, parameterization: FrailtyParameterization, dataset: SurvivalDataset) -> None:
        super().__init__(dataset)
        self.parameterization = parameterization
        self.title = f"{parameterization.family.title} frailty"
        self.parameter_names = [
            f"{name}[{self.levels[0]}]" for name in parameterization.parameter_names
        ]
        # The likelihood is even in every coordinate, but declaring that saves steps only for one.
        self.is_sign_invariant = len(self.parameter_names) == 1
        if parameterization.support_point_count:
            self.convergence_hint = (
                "They support fewer points. Lower points=, or leave out the frailty."
            )
        elif parameterization.family is PowerVariance:
            self.convergence_hint += ' If alpha or theta diverges, try frailty="stable" or "gamma".'

    def build_likelihood(
        self,
        family: RegressionFamily,
        designs: Sequence[WhitenedDesignMatrix],
        dataset: SurvivalDataset,
    ) -> InMemoryLikelihood:
        batches = build_frailty_batches(self.parameterization, dataset)
        return InMemoryLikelihood(family, designs, dataset, batches)

    def build_initial_coordinates(self) -> np.ndarray:
        return self.parameterization.build_initial_coordinates()

    def find_nearby_independence(self, coordinates: np.ndarray) -> np.ndarray | None:
        has_variance = len(coordinates) > 0 and not self.parameterization.support_point_count
        if has_variance and abs(coordinates[0]) < 0.05:
            return np.append(1e-7, self.build_initial_coordinates()[1:])
        return None

    def to_reported_parameters(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Convert the optimiser's dependence parameters `coordinates` to their reported scale.

        Return one value for each of `parameter_names`, and their Jacobian in `coordinates`.
        """
        reported_parameters, jacobian = compute_reported_parameters(
            self.parameterization, coordinates
        )
        return reported_parameters[:-2], jacobian[:-2]

    def build_prediction_state(self) -> PredictionState:
        return self.build_constant_prediction_state(SharedFrailty(self.parameterization))

    def build_summary(self, state: FitState, covariance_factor: np.ndarray) -> DependenceSummary:
        """Return the estimates, standard errors and intervals of the frailty fitted in `state`.

        `covariance_factor` is a square root F of the covariance matrix F F' of the optimiser's
        dependence parameters.
        """

        def iterate_statistics() -> Iterator[ClusterStatistics]:
            batch_results = state.likelihood.map_batches(compute_batch_statistics, state.parameters)
            for batch, (_, *statistics) in batch_results:
                yield ClusterStatistics(batch.first_row_indices, *jax.device_get(statistics))

        def compute_coordinate_interval() -> np.ndarray:
            if (
                self.parameterization.family is PowerVariance
                and 2 * state.loglik_gain <= CRITICAL_VALUE_95 * CRITICAL_VALUE_95
            ):
                return np.array([0, np.inf])  # as alpha nears 1, any theta gives independence
            first_dependence_index = len(state.parameters) - len(self.parameter_names)
            return profile_standard_deviation_interval(
                state.problem,
                state.solution,
                first_dependence_index,
                loglik_at_zero=state.solution.value - state.loglik_gain,
            )

        return build_frailty_summary(
            self.parameterization,
            self.select_coordinates(state.parameters),
            covariance_factor,
            state.loglik_gain,
            compute_coordinate_interval,
            self.dataset,
            iterate_statistics,
        )
