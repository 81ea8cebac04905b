"""The elementary Laplace exponents of which the built-in generators are compositions, in NumPy.

A Laplace exponent B defines a subordinator: a random process X with E[exp(-t X(v))] =
exp(-v B(t)). The exponent B(B'(t)) belongs to X'(X(v)), so a frailty is sampled by running each
subordinator of a composition to the time that the previous one gives, starting from 1.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import exprel, logsumexp, softmax

from atrisk.numerics.continuous_variates import (
    Parameter,
    sample_log_gamma,
    sample_log_stable,
    sample_log_tilted_stable,
)
from atrisk.numerics.discrete_variates import (
    compute_complement_cumhaz,
    compute_log_softplus,
    sample_log_geometric_sum,
    sample_log_logarithmic,
    sample_log_sibuya_sum,
    sample_log_tilted_sibuya_sum,
)

# A smaller dependence parameter is replaced by this one, which gives independence in float64.
MIN_THETA = 1e-20


class Transition(NamedTuple):
    """A random map from one log frailty to the next: `function(rng, log_frailty, *parameters)`."""

    function: Callable[..., np.ndarray]
    parameters: tuple[Parameter, ...]


class Subordinator(ABC):
    """A Laplace exponent B. Its parameters are numbers, or arrays that broadcast elementwise."""

    @abstractmethod
    def compute_log_exponent(self, log_t: np.ndarray) -> np.ndarray:
        """Return log B(t) at t = exp(`log_t`)."""

    @abstractmethod
    def build_transition(self) -> Transition:
        """Return the map from log v to log X(v). An integer-valued process needs v = 1."""

    def build_nested_transitions(self, parent: Subordinator) -> list[Transition] | None:
        """Return the maps that sample the subordinator whose exponent is `parent`^-1(B(t)).

        The result is None if that is not a Laplace exponent, or if its subordinator is unknown.
        """
        return None

    @property
    def is_identity(self) -> bool:
        """Whether B(t) = t."""
        return False


@dataclass(frozen=True, eq=False)
class StableSubordinator(Subordinator):
    """The exponent t^alpha, of the Gumbel copula and of an outer power."""

    alpha: Parameter

    def compute_log_exponent(self, log_t: np.ndarray) -> np.ndarray:
        return self.alpha * log_t

    def build_transition(self) -> Transition:
        return Transition(sample_log_stable, (self.alpha,))

    def build_nested_transitions(self, parent: Subordinator) -> list[Transition] | None:
        if isinstance(parent, StableSubordinator) and np.all(self.alpha <= parent.alpha):
            return [Transition(sample_log_stable, (self.alpha / parent.alpha,))]
        return None

    @property
    def is_identity(self) -> bool:
        return bool(np.all(self.alpha == 1))


@dataclass(frozen=True, eq=False)
class GammaSubordinator(Subordinator):
    """The exponent log(1 + theta t) / theta, of the Clayton copula."""

    theta: Parameter

    def compute_log_exponent(self, log_t: np.ndarray) -> np.ndarray:
        log_theta = np.log(self.theta)
        return compute_log_softplus(log_theta + log_t) - log_theta

    def build_transition(self) -> Transition:
        return Transition(_sample_gamma, (1 / self.theta, self.theta))

    def build_nested_transitions(self, parent: Subordinator) -> list[Transition] | None:
        if isinstance(parent, GammaSubordinator) and np.all(self.theta >= parent.theta):
            parameters = 1 / parent.theta, self.theta, parent.theta / self.theta
            return [Transition(_sample_tilted_stable, parameters)]
        if isinstance(parent, GeometricSubordinator) and np.all(self.theta >= 1):
            # The exponent is log(1 + (1 - parent.theta) ((1 + theta t)^(1 / theta) - 1)).
            return [
                Transition(_sample_gamma, (1.0, 1 - parent.theta)),
                Transition(_sample_tilted_stable, (1.0, self.theta, 1 / self.theta)),
            ]
        return None

    @property
    def is_identity(self) -> bool:
        return bool(np.all(self.theta <= MIN_THETA))


@dataclass(frozen=True, eq=False)
class TiltedStableSubordinator(Subordinator):
    """The exponent ((1 + scale t)^alpha - 1) / (alpha scale), of the power variance copula."""

    scale: Parameter
    alpha: Parameter

    def compute_log_exponent(self, log_t: np.ndarray) -> np.ndarray:
        log_gamma_exponent = GammaSubordinator(self.scale).compute_log_exponent(log_t)
        log_power = self.alpha * self.scale * np.exp(log_gamma_exponent)
        return log_gamma_exponent + log_power + np.log(exprel(-log_power))

    def build_transition(self) -> Transition:
        parameters = 1 / (self.alpha * self.scale), self.scale, self.alpha
        return Transition(_sample_tilted_stable, parameters)

    def build_nested_transitions(self, parent: Subordinator) -> list[Transition] | None:
        if not isinstance(parent, TiltedStableSubordinator) or np.any(self.scale < parent.scale):
            return None
        if np.all(self.alpha == 0.5) and np.all(parent.alpha == 0.5):
            parameters = parent.scale / self.scale, self.scale
            return [Transition(_sample_inverse_gaussian_with_drift, parameters)]
        return None

    @property
    def is_identity(self) -> bool:
        return bool(np.all(self.scale <= MIN_THETA))


@dataclass(frozen=True, eq=False)
class SibuyaSubordinator(Subordinator):
    """The exponent -log(1 - (1 - exp(-t))^alpha), of the Joe copula."""

    alpha: Parameter

    def compute_log_exponent(self, log_t: np.ndarray) -> np.ndarray:
        return _complement_log_cumhaz(_complement_log_cumhaz(log_t) + np.log(self.alpha))

    def build_transition(self) -> Transition:
        return Transition(sample_log_sibuya_sum, (self.alpha,))

    def build_nested_transitions(self, parent: Subordinator) -> list[Transition] | None:
        if isinstance(parent, SibuyaSubordinator) and np.all(self.alpha <= parent.alpha):
            return [Transition(sample_log_sibuya_sum, (self.alpha / parent.alpha,))]
        return None

    @property
    def is_identity(self) -> bool:
        return bool(np.all(self.alpha == 1))


@dataclass(frozen=True, eq=False)
class LogarithmicSubordinator(Subordinator):
    """The exponent -log(-log(1 - (1 - exp(-theta)) exp(-t)) / theta), of the Frank copula."""

    theta: Parameter

    def compute_log_exponent(self, log_t: np.ndarray) -> np.ndarray:
        t = np.exp(log_t)
        one_minus_psi = np.log1p(-np.expm1(self.theta) * np.expm1(-t)) / self.theta
        psi = compute_complement_cumhaz(t + compute_complement_cumhaz(self.theta)) / self.theta
        log_psi_near_one = np.log1p(-np.minimum(one_minus_psi, 0.5))
        return np.log(-np.where(one_minus_psi < 0.5, log_psi_near_one, np.log(psi)))

    def build_transition(self) -> Transition:
        return Transition(_sample_logarithmic, (self.theta,))

    def build_nested_transitions(self, parent: Subordinator) -> list[Transition] | None:
        if isinstance(parent, LogarithmicSubordinator) and np.all(self.theta >= parent.theta):
            return [Transition(sample_log_tilted_sibuya_sum, (parent.theta, self.theta))]
        return None

    @property
    def is_identity(self) -> bool:
        return bool(np.all(self.theta <= MIN_THETA))


@dataclass(frozen=True, eq=False)
class GeometricSubordinator(Subordinator):
    """The exponent log((exp(t) - theta) / (1 - theta)), of the Ali-Mikhail-Haq copula."""

    theta: Parameter

    def compute_log_exponent(self, log_t: np.ndarray) -> np.ndarray:
        t = np.exp(log_t)
        return np.log(t + np.log1p(-self.theta / (1 - self.theta) * np.expm1(-t)))

    def build_transition(self) -> Transition:
        return Transition(sample_log_geometric_sum, (self.theta / (1 - self.theta),))

    def build_nested_transitions(self, parent: Subordinator) -> list[Transition] | None:
        if isinstance(parent, GeometricSubordinator) and np.all(self.theta >= parent.theta):
            failure_odds = (self.theta - parent.theta) / (1 - self.theta)
            return [Transition(sample_log_geometric_sum, (failure_odds,))]
        return None

    @property
    def is_identity(self) -> bool:
        return bool(np.all(self.theta == 0))


@dataclass(frozen=True, eq=False)
class MixtureSubordinator(Subordinator):
    """The exponent of a frailty with finite support. The parameters' last axis is the component."""

    logits: np.ndarray
    log_rates: np.ndarray

    def compute_log_exponent(self, log_t: np.ndarray) -> np.ndarray:
        probabilities = softmax(self.logits, axis=-1)
        log_transforms = -np.exp(np.minimum(self.log_rates + log_t[..., None], 700))
        psi_minus_one = (probabilities * np.expm1(log_transforms)).sum(-1)
        log_psi = logsumexp(log_transforms, axis=-1, b=probabilities)
        log_psi_near_one = np.log1p(np.maximum(psi_minus_one, -0.5))
        return np.log(-np.where(psi_minus_one > -0.5, log_psi_near_one, log_psi))

    def build_transition(self) -> Transition:
        return Transition(_sample_mixture, (self.logits, self.log_rates))


def _sample_gamma(
    rng: np.random.Generator, log_time: np.ndarray, rate: Parameter, scale: Parameter
) -> np.ndarray:
    """Return log X at time exp(`log_time`), for the exponent `rate` log(1 + `scale` t)."""
    return np.log(scale) + sample_log_gamma(rng, log_time + np.log(rate))


def _sample_tilted_stable(
    rng: np.random.Generator,
    log_time: np.ndarray,
    rate: Parameter,
    scale: Parameter,
    alpha: Parameter,
) -> np.ndarray:
    """Return log X at exp(`log_time`), for the exponent `rate` ((1 + `scale` t)^`alpha` - 1)."""
    return np.log(scale) + sample_log_tilted_stable(rng, log_time + np.log(rate), alpha)


def _sample_inverse_gaussian_with_drift(
    rng: np.random.Generator, log_time: np.ndarray, drift: Parameter, scale: Parameter
) -> np.ndarray:
    """Return log X at time exp(`log_time`), for the exponent of one inverse Gaussian in another.

    That is `drift` t + (1 - `drift`) 2 (sqrt(1 + `scale` t) - 1) / `scale`.
    """
    rate = 2 * np.maximum(1 - drift, MIN_THETA) / scale
    log_jumps = _sample_tilted_stable(rng, log_time, rate, scale, 0.5)
    return np.logaddexp(log_time + np.log(drift), log_jumps)


def _sample_logarithmic(
    rng: np.random.Generator, log_time: np.ndarray, theta: Parameter
) -> np.ndarray:
    """Return the logs of logarithmic variates with parameter `theta`, shaped like `log_time`."""
    return sample_log_logarithmic(rng, np.broadcast_to(theta, log_time.shape))


def _sample_mixture(
    rng: np.random.Generator, log_time: np.ndarray, logits: np.ndarray, log_rates: np.ndarray
) -> np.ndarray:
    """Return elements of `log_rates`, chosen by softmax(`logits`), shaped like `log_time`."""
    cdf = softmax(logits, axis=-1).cumsum(-1)
    component_indices = (rng.random((*log_time.shape, 1)) > cdf[..., :-1]).sum(-1, keepdims=True)
    broadcast_log_rates = np.broadcast_to(log_rates, (*log_time.shape, log_rates.shape[-1]))
    return np.take_along_axis(broadcast_log_rates, component_indices, -1)[..., 0]


def _complement_log_cumhaz(log_x: np.ndarray) -> np.ndarray:
    """Return log y, where exp(-x) + exp(-y) = 1 and x = exp(`log_x`), even if x or y underflows."""
    x = np.exp(np.clip(log_x, -40, 700))
    y = compute_complement_cumhaz(np.minimum(x, 40)) + np.maximum(-40 - log_x, 0)
    return np.log(y) - np.maximum(x - 40, 0)
