"""Parametric families: the distribution for given linear predictors, and initial values."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from atrisk import margins
from atrisk.core.links import IDENTITY_LINK, LOG_LINK, LOGIT_LINK, Link
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ModelError
from atrisk.margins import Margin
from atrisk.margins.weibull import WeibullPH

_MAX_SUMMARY_TIMES = 2**14


class EventTimeSummary(NamedTuple):
    """Summary statistics of the event times, which give initial values in any unit of time."""

    log_rate: float  # the log of the number of events divided by the time at risk
    times: np.ndarray  # a subsample of the event times
    log_time_mean: float
    log_time_sd: float

    @staticmethod
    def from_dataset(dataset: SurvivalDataset) -> EventTimeSummary:
        """Summarise `dataset`, with each interval-censored event at its midpoint."""
        lower, upper, entry = dataset.records
        has_event = upper < np.inf
        has_intervals = dataset.record_type_codes.max() >= 2
        end_times = (lower + np.where(has_event, upper, lower)) / 2 if has_intervals else lower
        time_at_risk = dataset.row_weights @ (end_times if entry is None else end_times - entry)
        event_indices = np.flatnonzero(has_event)
        log_rate = np.log(dataset.row_weights[event_indices].sum() / time_at_risk)
        stride = 1 + len(event_indices) // _MAX_SUMMARY_TIMES
        times = end_times[event_indices[::stride]]
        log_times = np.log(times)
        return EventTimeSummary(log_rate, times, log_times.mean(), max(log_times.std(), 0.01))


@dataclasses.dataclass(frozen=True)
class RegressionFamily(ABC):
    """A family of event time distributions, indexed by a location and ancillary parameters.

    The location `eta` is a log time on the "aft" scale, and a log hazard on the "ph" scale. The
    ancillary parameters are given on the scale of their links. A family is a pytree whose leaves
    are its knots and its typical time, so that other data needs no new compilation.
    """

    scale: str
    cure: bool = False  # whether it is a mixture cure model
    knots: tuple[float, ...] = ()
    typical_time: float = 1.0  # a time near the centre of the event times

    title: ClassVar[str]
    # The valid values of `scale`, the default first.
    supported_scales: ClassVar[tuple[str, ...]] = ("aft",)
    intercept_name: ClassVar[str | None] = "Intercept"  # the name of the intercept of `eta`, if any
    probability_paper: ClassVar[str] = "weibull"  # the default of a probability plot
    varying_effect_reason: ClassVar[str | None] = None  # why ratios change with time, if they do

    def __init_subclass__(cls) -> None:
        """Register the subclass as a pytree."""
        # The class is part of the key, since jit's cache can confuse dataclasses with equal fields.
        jax.tree_util.register_pytree_node(
            cls,
            lambda family: ((family.knots, family.typical_time), (cls, family.scale, family.cure)),
            lambda static_fields, times: cls(*static_fields[1:], *times),
        )

    @property
    def links(self) -> dict[str, Link]:
        """The link function of each ancillary (non-location) parameter, such as shape, by name."""
        return {}

    @property
    def parameters(self) -> dict[str, Link]:
        """The link function of each ancillary parameter and of any cure fraction, by name."""
        return self.links | ({"cure": LOGIT_LINK} if self.cure else {})

    @property
    def breakpoints(self) -> Sequence[float]:
        """The times at which the hazard is not smooth."""
        return ()

    def list_kink_times(self, linear_predictors: np.ndarray) -> Sequence[float]:
        """Return the sorted times at which the hazard of some row is not smooth.

        `linear_predictors` has shape (parameters, rows).
        """
        return self.breakpoints

    @abstractmethod
    def build_distribution(self, eta: Array, *ancillary: Array) -> Margin:
        """Build the event time distribution, without any cure fraction.

        `eta` is its location, and `ancillary` holds its other parameters on their link scales.
        """

    @abstractmethod
    def propose_initial_values(self, time_summary: EventTimeSummary) -> list[list[float]]:
        """Return initial parameter vectors for the optimiser, from the times in `time_summary`.

        Each holds the intercept, and then the ancillary (shape or scale) parameters.
        """

    def build_margin(self, linear_predictors: Sequence[Array]) -> Margin:
        """Build the distribution for `linear_predictors`, including any cure fraction."""
        distribution = self.build_distribution(*linear_predictors[: 1 + len(self.links)])
        if self.cure:
            distribution = margins.Cured(distribution, linear_predictors[-1])
        return distribution.with_typical_time(self.typical_time)

    def compute_time_basis(self, times: np.ndarray) -> list[np.ndarray] | None:
        """Return the basis functions of time at `times`, such as those of a spline, or None.

        A family has them if its ancillary parameters are the coefficients of functions of time that
        are added to the linear predictor. There is one array for each such parameter.
        """
        return None

    def get_log_time_centre(self, time_summary: EventTimeSummary) -> float:
        """Return the value at which the optimiser centres log time, to decorrelate the parameters.

        It is the mean in `time_summary` if the log hazard has a term shape * log(t), and else 0.
        """
        return 0.0

    def with_typical_time(self, time: float) -> Self:
        """Return the family with `time` as its typical event time."""
        return type(self)(self.scale, self.cure, self.knots, time)

    def with_knots(self, knots: int | Sequence[float] | None, dataset: SurvivalDataset) -> Self:
        """Return the family with `knots`: their times, or a count to choose from `dataset`."""
        if knots is not None:
            raise ModelError('knots= goes with dist="spline" or dist="piecewise".')
        return self

    def validate_parameters(self, linear_predictors: Iterable[np.ndarray]) -> None:  # noqa: B027
        """Raise an error if the fitted `linear_predictors` give a row an invalid distribution."""


class Exponential(RegressionFamily):
    """The exponential family, whose hazard is constant."""

    title = "Exponential"
    probability_paper = "exponential"
    supported_scales = ("aft", "ph")

    def build_distribution(self, eta: Array, *ancillary: Array) -> Margin:
        return WeibullPH(1.0, eta if self.scale == "ph" else -eta)

    def propose_initial_values(self, time_summary: EventTimeSummary) -> list[list[float]]:
        initial_log_rates = time_summary.log_rate, -time_summary.log_time_mean
        return [[log_rate if self.scale == "ph" else -log_rate] for log_rate in initial_log_rates]


class Weibull(RegressionFamily):
    """The Weibull family, whose cumulative hazard is proportional to `time ** shape`."""

    title = "Weibull"
    supported_scales = ("aft", "ph")

    @property
    def links(self) -> dict[str, Link]:
        return {"shape": LOG_LINK}

    def build_distribution(self, eta: Array, *ancillary: Array) -> Margin:
        shape = jnp.exp(ancillary[0])
        return WeibullPH(shape, eta if self.scale == "ph" else -shape * eta)

    def propose_initial_values(self, time_summary: EventTimeSummary) -> list[list[float]]:
        # The second candidate matches the moments of log time, which has a Gumbel distribution.
        method_of_moments_shape = 1.28 / time_summary.log_time_sd
        method_of_moments_log_scale = time_summary.log_time_mean + 0.58 / method_of_moments_shape
        initial_log_scales_and_shapes = [
            (-time_summary.log_rate, 1.0),
            (method_of_moments_log_scale, method_of_moments_shape),
        ]
        return [
            [-shape * log_scale if self.scale == "ph" else log_scale, np.log(shape)]
            for log_scale, shape in initial_log_scales_and_shapes
        ]

    def get_log_time_centre(self, time_summary: EventTimeSummary) -> float:
        return time_summary.log_time_mean if self.scale == "ph" else 0.0


class LogNormal(RegressionFamily):
    """The lognormal family, in which log time has the mean `eta` and the scale `sigma`."""

    title = "Lognormal"
    probability_paper = "lognormal"

    @property
    def links(self) -> dict[str, Link]:
        return {"sigma": LOG_LINK}

    def build_distribution(self, eta: Array, *ancillary: Array) -> Margin:
        return margins.LogNormal(eta, jnp.exp(ancillary[0]))

    def propose_initial_values(self, time_summary: EventTimeSummary) -> list[list[float]]:
        return [
            [-time_summary.log_rate, 0.0],
            [time_summary.log_time_mean, np.log(time_summary.log_time_sd)],
        ]


class LogLogistic(LogNormal):
    """The log-logistic family, with the parameters and initial values of the lognormal."""

    title = "Log-logistic"
    probability_paper = "loglogistic"

    def build_distribution(self, eta: Array, *ancillary: Array) -> Margin:
        return margins.LogLogistic(eta, jnp.exp(ancillary[0]))


class GeneralisedGamma(LogNormal):
    """Prentice's generalised gamma family: lognormal where `Q` is 0, and Weibull where it is 1."""

    title = "Generalised gamma"

    @property
    def links(self) -> dict[str, Link]:
        return {"sigma": LOG_LINK, "Q": IDENTITY_LINK}

    def build_distribution(self, eta: Array, *ancillary: Array) -> Margin:
        return margins.GeneralisedGamma(eta, jnp.exp(ancillary[0]), ancillary[1])

    def propose_initial_values(self, time_summary: EventTimeSummary) -> list[list[float]]:
        lognormal_initial_points = super().propose_initial_values(time_summary)
        return [
            [*initial_point, q] for initial_point in lognormal_initial_points for q in (0.0, 1.0)
        ]


class Gamma(RegressionFamily):
    """The gamma family, in which `eta` is the log of the scale parameter."""

    title = "Gamma"

    @property
    def links(self) -> dict[str, Link]:
        return {"shape": LOG_LINK}

    def build_distribution(self, eta: Array, *ancillary: Array) -> Margin:
        return margins.Gamma(jnp.exp(ancillary[0]), jnp.exp(eta))

    def propose_initial_values(self, time_summary: EventTimeSummary) -> list[list[float]]:
        log_shape = np.log(0.5 / time_summary.log_time_sd + time_summary.log_time_sd**-2)
        return [[-time_summary.log_rate, 0.0], [time_summary.log_time_mean - log_shape, log_shape]]


class Gompertz(RegressionFamily):
    """The Gompertz family, whose log hazard is `eta + shape * time`."""

    title = "Gompertz"
    supported_scales = ("ph",)

    @property
    def links(self) -> dict[str, Link]:
        return {"shape": IDENTITY_LINK}

    def build_distribution(self, eta: Array, *ancillary: Array) -> Margin:
        return margins.Gompertz(ancillary[0], eta)

    def propose_initial_values(self, time_summary: EventTimeSummary) -> list[list[float]]:
        return [[time_summary.log_rate, 0.0], [-time_summary.log_time_mean, 0.0]]

    def compute_time_basis(self, times: np.ndarray) -> list[np.ndarray]:
        return [times]
