"""The threshold and mixture Weibull families, whose likelihoods are unbounded."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from atrisk.core.links import LOG_LINK, LOGIT_LINK, Link
from atrisk.errors import ModelError
from atrisk.margins import Margin, weibull_extensions
from atrisk.models.parametric.families import EventTimeSummary, RegressionFamily

_MAX_KINK_COUNT = 20
_MAX_SHAPE_RATIO = 30
_MIN_COMPONENT_SIZE = 5  # expected units


class WeibullPilot(NamedTuple):
    """A two-parameter Weibull fit at the mean covariates, from which initial values are derived."""

    log_scale: float
    shape: float
    event_proportion: float
    first_event_time: float

    def compute_log_quantile(self, probability: float) -> float:
        """Return the log of the time by which an event has the given `probability`."""
        return float(self.log_scale + np.log(-np.log1p(-probability)) / self.shape)


class WeibullExtension(RegressionFamily):
    """A family that extends the Weibull, and whose estimate is the best regular local maximum."""

    convergence_hint: ClassVar[str]  # the error message if there is no such maximum

    @abstractmethod
    def propose_from_pilot(self, pilot: WeibullPilot) -> list[list[float]]:
        """Return initial values near the fit `pilot`, as `propose_initial_values` does."""

    @abstractmethod
    def is_degenerate(self, ancillary: np.ndarray, unit_count: float) -> bool:
        """Return whether the parameters are near a point at which the likelihood is infinite.

        `ancillary` holds the parameters of `links` on their link scales, at the mean covariates.
        `unit_count` is the sample size.
        """

    def propose_initial_values(self, time_summary: EventTimeSummary) -> list[list[float]]:
        """Raise ModelError, since only `LocalMaximumOptimizer` rejects degenerate maxima."""
        raise self._build_dependence_error()

    def validate_model(self, has_dependence: bool, has_background_hazard: bool) -> None:
        """Raise ModelError if the family cannot be fitted with these parts of a model."""
        if has_dependence:
            raise self._build_dependence_error()

    def _build_dependence_error(self) -> ModelError:
        """Return the error for using this family in a model of dependence."""
        return ModelError(
            f"The {self.title} family does not support a copula, a random effect or informative "
            'censoring. For robust errors, give only cluster="id", or else use dist="spline".'
        )


class ThresholdWeibull(WeibullExtension):
    """The three-parameter Weibull family: `eta` is the log scale of the time after a threshold."""

    title = "Threshold Weibull"
    convergence_hint = (
        "The threshold Weibull likelihood has no local maximum with a threshold between 0 and the "
        'first event. If the threshold tends to 0, use dist="weibull". If it tends to the first '
        "event, the shape is near or below 1 and the likelihood is unbounded: give a known "
        'threshold, as in fixed={"threshold": 100}.'
    )
    varying_effect_reason = "the terms multiply only the time after the threshold"

    @property
    def links(self) -> dict[str, Link]:
        return {"shape": LOG_LINK, "threshold": LOG_LINK}

    def build_distribution(self, eta: Array, *ancillary: Array) -> Margin:
        log_shape, log_threshold = ancillary
        return weibull_extensions.ThresholdWeibull(eta, jnp.exp(log_shape), jnp.exp(log_threshold))

    def validate_model(self, has_dependence: bool, has_background_hazard: bool) -> None:
        super().validate_model(has_dependence, has_background_hazard)
        if has_background_hazard:
            raise ModelError(
                "With background_hazard=, the likelihood of a threshold is singular at every event "
                'time. Use dist="spline".'
            )

    def list_kink_times(self, linear_predictors: np.ndarray) -> Sequence[float]:
        thresholds: list[float] = np.exp(np.unique(linear_predictors[2])).tolist()
        return thresholds if len(thresholds) <= _MAX_KINK_COUNT else ()

    def propose_from_pilot(self, pilot: WeibullPilot) -> list[list[float]]:
        scale = np.exp(pilot.log_scale)
        first_time = pilot.first_event_time
        spread = min(scale / pilot.shape, first_time)
        initial_values = []
        for relative_gap in (0.02, 0.2, 0.5, 0.9):
            threshold = first_time - relative_gap * spread
            # The shifted distribution keeps the 63rd percentile, and its density there.
            remaining_proportion = max(1 - threshold / scale, 0.1 / pilot.shape)
            log_scale = np.log(scale * remaining_proportion)
            log_shape = np.log(max(pilot.shape * remaining_proportion, 1.2))
            initial_values.append([log_scale, log_shape, np.log(threshold)])
        return initial_values

    def is_degenerate(self, ancillary: np.ndarray, unit_count: float) -> bool:
        # Newton's method cannot converge to the singularity, so every maximum is regular.
        return False


class MixtureWeibull(WeibullExtension):
    """A mixture of two Weibull distributions, in which `eta` is the log scale of the first."""

    title = "Mixture Weibull"
    convergence_hint = (
        "The data do not determine two Weibull components: no maximum of the likelihood has "
        f"{_MIN_COMPONENT_SIZE} or more units in each, with shapes within a factor of "
        f'{_MAX_SHAPE_RATIO}. Use dist="weibull", cure=True if some units never fail, or fixed= '
        "for a known shape."
    )

    @property
    def links(self) -> dict[str, Link]:
        return {
            "shape": LOG_LINK,
            "shape2": LOG_LINK,
            "scale_ratio": LOG_LINK,
            "proportion": LOGIT_LINK,
        }

    def build_distribution(self, eta: Array, *ancillary: Array) -> Margin:
        log_shape, second_log_shape, log_scale_ratio, log_odds = ancillary
        return weibull_extensions.MixtureWeibull(
            log_odds, eta, eta + log_scale_ratio, jnp.exp(log_shape), jnp.exp(second_log_shape)
        )

    def propose_from_pilot(self, pilot: WeibullPilot) -> list[list[float]]:
        """Return initial values that split the events of the fit `pilot` into early and late."""
        initial_values = []
        for early_event_proportion in (0.15, 0.4, 0.65, 0.85):
            proportion = early_event_proportion * pilot.event_proportion
            first_log_scale = pilot.compute_log_quantile(0.63 * proportion)
            # The second component makes the mixture agree with `pilot` at this probability.
            probability = proportion + 0.63 * (pilot.event_proportion - proportion)
            log_cumhaz = np.log(np.log((1 - proportion) / (1 - probability)))
            for shape_multipliers in ((1, 3), (2, 2), (4, 1)):
                shapes = pilot.shape * np.array(shape_multipliers)
                second_log_scale = pilot.compute_log_quantile(probability) - log_cumhaz / shapes[1]
                log_scale_ratio = second_log_scale - first_log_scale
                log_odds = np.log(proportion / (1 - proportion))
                initial_values.append([first_log_scale, *np.log(shapes), log_scale_ratio, log_odds])
        return initial_values

    def is_degenerate(self, ancillary: np.ndarray, unit_count: float) -> bool:
        # A component can fit a few close times with an arbitrarily large shape (Hathaway 1985).
        log_shape, second_log_shape, _, log_odds = ancillary
        smaller_component_size = unit_count * LOGIT_LINK.inverse(-np.abs(log_odds))
        return bool(
            abs(log_shape - second_log_shape) > np.log(_MAX_SHAPE_RATIO)
            or smaller_component_size < _MIN_COMPONENT_SIZE
        )
