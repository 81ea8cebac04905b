"""The interfaces through which a copula or a random effect enters prediction and simulation."""

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

import numpy as np
from jax import Array

from atrisk.core.links import Link
from atrisk.models.parametric.batches import BatchParameters
from atrisk.models.parametric.families import RegressionFamily
from atrisk.prediction.effect_posteriors import ClusterRecords, EffectPosteriors


class ClusterSampler(Protocol):
    """A simulator of the dependence among the rows of each cluster."""

    @property
    def shifted_predictor_index(self) -> int | None:
        """The index of the linear predictor that the random effect is added to.

        None means that it is added to the log hazard.
        """

    def propose_draws(
        self, rng: np.random.Generator, dependence: np.ndarray, unit_codes: list[np.ndarray], /
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return draws of (random effect, conditional cumulative hazard at the event) for each row.

        `dependence` holds the copula or random effect parameters, with shape (parameters, rows).
        `unit_codes` holds each row's cluster index at each nesting level. Truncation is ignored.
        """


@runtime_checkable
class RandomEffectSampler(ClusterSampler, Protocol):
    """A `ClusterSampler` whose random effect changes each row's marginal survival curve."""

    @property
    def is_normal(self) -> bool:
        """Whether the dependence parameters are the loadings of standard normal effects."""

    def compute_posteriors(
        self, family: RegressionFamily, clusters: ClusterRecords, linear_predictors: np.ndarray, /
    ) -> EffectPosteriors:
        """Return the posterior random effects of the target rows of `clusters`.

        `linear_predictors` holds those of `family` and then of the dependence, for each record.
        """

    def log_cumhaz_increment(
        self, parameters: BatchParameters, start: Array, end: Array, /
    ) -> Array:
        """Return each row's log cumulative hazard from the time `start` to the time `end`.

        It is marginal over the random effect, in the model that `parameters` define.
        """

    def log_hazard(self, parameters: BatchParameters, times: Array, /) -> Array:
        """Return each row's log hazard at `times` under `parameters`, marginal over the effect."""


@runtime_checkable
class FrailtySampler(RandomEffectSampler, Protocol):
    """A `RandomEffectSampler` whose one effect multiplies the hazards of a whole cluster."""

    def with_peer_cumhaz(self) -> RandomEffectSampler:
        """Return a copy whose curves are conditional on the survival of the rest of the cluster.

        The cumulative hazard of those rows, at a frailty of 1, is a last dependence parameter.
        """


@runtime_checkable
class PredictableDependence(ClusterSampler, Protocol):
    """A `ClusterSampler` whose dependence parameters can be predicted for each row."""

    @property
    def links(self) -> Mapping[str, Link]:
        """The link of each parameter that can be predicted, by name."""

    def compute_parameter(
        self, name: str, dependence: np.ndarray, /
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's dependence parameter `name` on its link scale, and its gradient.

        `dependence` holds the linear predictors of the copula or random effect, with shape
        (predictors, rows). The gradient is with respect to them, with shape (rows, predictors).
        """
