"""The built-in generators as compositions of subordinators, and the frailties of their nestings."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from atrisk.copulas.amh import AMH
from atrisk.copulas.clayton import Clayton
from atrisk.copulas.family import Family
from atrisk.copulas.frank import Frank
from atrisk.copulas.gumbel import Gumbel
from atrisk.copulas.inverse_gaussian import InverseGaussian
from atrisk.copulas.joe import Joe
from atrisk.copulas.mixture import ExponentialMixture
from atrisk.copulas.outer_power import BB1, BB6, OuterPower
from atrisk.copulas.power_variance import PowerVariance
from atrisk.copulas.subordinators import (
    MIN_THETA,
    GammaSubordinator,
    GeometricSubordinator,
    LogarithmicSubordinator,
    MixtureSubordinator,
    SibuyaSubordinator,
    StableSubordinator,
    Subordinator,
    TiltedStableSubordinator,
    Transition,
)
from atrisk.copulas.two_parameter import BB3, BB7
from atrisk.numerics.continuous_variates import Parameter

# Subordinators whose exponents compose to -log psi, outermost first. Independence has none.
type Composition = list[Subordinator]


def _build_gamma(theta: Parameter) -> Subordinator:
    return GammaSubordinator(np.maximum(theta, MIN_THETA))


def build_power_variance(theta: Parameter, alpha: Parameter) -> Subordinator:
    """Return the subordinator of the power variance frailty with variance `theta` and `alpha`."""
    if np.all(alpha <= MIN_THETA):
        return _build_gamma(theta)
    return TiltedStableSubordinator(np.maximum(theta / (1 - alpha), MIN_THETA), alpha)


def _build_outer_power(base: Family, delta: Parameter) -> Composition:
    """Return the composition of the copula `base`, evaluated at t^(1 / `delta`)."""
    composition = decompose_generator(base)
    if composition and isinstance(innermost := composition[-1], StableSubordinator):
        return [*composition[:-1], StableSubordinator(innermost.alpha / delta)]
    return [*composition, StableSubordinator(1 / delta)]


_COMPOSITION_BUILDERS: dict[type, Callable[..., Composition]] = {
    AMH: lambda theta: [GeometricSubordinator(theta)],
    BB1: lambda theta, delta: [_build_gamma(theta), StableSubordinator(1 / delta)],
    BB3: lambda theta, delta: [StableSubordinator(1 / theta), _build_gamma(delta)],
    BB6: lambda theta, delta: [SibuyaSubordinator(1 / theta), StableSubordinator(1 / delta)],
    BB7: lambda theta, delta: [SibuyaSubordinator(1 / theta), _build_gamma(delta)],
    Clayton: lambda theta: [_build_gamma(theta)],
    ExponentialMixture: lambda logits, log_rates: [MixtureSubordinator(logits, log_rates)],
    Frank: lambda theta: [LogarithmicSubordinator(np.maximum(theta, MIN_THETA))],
    Gumbel: lambda theta: [StableSubordinator(1 / theta)],
    InverseGaussian: lambda theta: [build_power_variance(theta, 0.5)],
    Joe: lambda theta: [SibuyaSubordinator(1 / theta)],
    OuterPower: _build_outer_power,
    PowerVariance: lambda theta, alpha: [build_power_variance(theta, alpha)],
}


def is_decomposable(copula: object) -> bool:
    """Return whether `copula` is of a class that `decompose_generator` accepts."""
    return type(copula) in _COMPOSITION_BUILDERS


def has_frailty(copula: Family) -> bool:
    """Return whether the concrete parameters of `copula` are valid for any number of members."""
    parameters = vars(copula)
    return all(
        lower <= np.min(parameters[name]) and np.max(parameters[name]) <= upper
        for name, (lower, upper) in copula.ranges.items()
    ) and all(
        has_frailty(value) if isinstance(value, Family) else np.isfinite(value).all()
        for value in parameters.values()
    )


def decompose_generator(copula: Family) -> Composition:
    """Return the subordinators whose exponents compose to that of `copula`, outermost first.

    The parameters of `copula` must satisfy `has_frailty`. They can be arrays of equal shape.
    """
    parameters: list[Any] = [
        value if isinstance(value, Family) else np.asarray(value, float)
        for value in vars(copula).values()
    ]
    composition = _COMPOSITION_BUILDERS[type(copula)](*parameters)
    return [subordinator for subordinator in composition if not subordinator.is_identity]


def find_transitions(parent: Composition, child: Composition) -> list[Transition] | None:
    """Return the random maps from the frailty of `parent` to that of a `child` nested in it.

    A root has an empty `parent`, whose frailty is 1. The result is None if the nesting is invalid,
    or if the child's conditional frailty distribution is unknown.
    """
    while parent and child and _is_same_subordinator(parent[0], child[0]):
        parent, child = parent[1:], child[1:]
    transitions = [subordinator.build_transition() for subordinator in child]
    if not parent:
        return transitions
    if len(parent) > 1 or not child:
        return None
    first_transitions = child[0].build_nested_transitions(parent[0])
    return None if first_transitions is None else first_transitions + transitions[1:]


def apply_transitions(
    rng: np.random.Generator, transitions: Sequence[Transition], log_frailties: np.ndarray
) -> np.ndarray:
    """Return the log frailties that `transitions` sample in turn, given `log_frailties`."""
    for function, parameters in transitions:
        log_frailties = function(rng, log_frailties, *parameters)
    return log_frailties


def compute_cumhaz(composition: Composition, log_t: np.ndarray) -> np.ndarray:
    """Return -log psi(t) at t = exp(`log_t`), for the generator psi of `composition`."""
    for subordinator in reversed(composition):
        log_t = subordinator.compute_log_exponent(log_t)
    return np.exp(log_t)


def _is_same_subordinator(first: Subordinator, second: Subordinator) -> bool:
    parameter_pairs = zip(vars(first).values(), vars(second).values(), strict=False)
    return type(first) is type(second) and all(np.array_equal(*pair) for pair in parameter_pairs)
