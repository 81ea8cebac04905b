"""Copula trees specified as data, compiled by atrisk and evaluated in mpmath for reference.

A tree is a dict with keys "family", "params" and "children". An integer child is a leaf index.
"""

import functools
import itertools

import jax.numpy as jnp
import mpmath as mp
import numpy as np

from atrisk import compile_model, copula, copulas, marginal
from atrisk.margins import Exponential

BUILT_IN_FAMILIES = {
    "amh": copulas.AMH,
    "bb1": copulas.BB1,
    "clayton": copulas.Clayton,
    "frank": copulas.Frank,
    "gumbel": copulas.Gumbel,
    "inverse_gaussian": copulas.InverseGaussian,
    "joe": copulas.Joe,
}


def _define_custom_family(generator_formula):
    """Return a one-parameter copula class whose generator is `generator_formula(t, theta)`."""

    @copula
    class CustomFamily:
        theta: float

        def generator(self, t):
            return generator_formula(t, self.theta)

    return CustomFamily


@copula
class CustomBB1:
    """The two-parameter BB1 copula family, as a user would define it by its generator alone."""

    theta: float
    delta: float

    def generator(self, t):
        return (1 + t ** (1 / self.delta)) ** (-1 / self.theta)


# The built-in families as a user would define them, with no protection against cancellation.
CUSTOM_FAMILIES = {
    "amh": _define_custom_family(lambda t, theta: (1 - theta) / (jnp.exp(t) - theta)),
    "bb1": CustomBB1,
    "clayton": _define_custom_family(lambda t, theta: (1 + t) ** (-1 / theta)),
    "frank": _define_custom_family(
        lambda t, theta: -jnp.log1p(jnp.expm1(-theta) * jnp.exp(-t)) / theta
    ),
    "gumbel": _define_custom_family(lambda t, theta: jnp.exp(-(t ** (1 / theta)))),
    "inverse_gaussian": _define_custom_family(
        lambda t, theta: jnp.exp((1 - jnp.sqrt(1 + 2 * theta * t)) / theta)
    ),
    "joe": _define_custom_family(lambda t, theta: 1 - (1 - jnp.exp(-t)) ** (1 / theta)),
}


def build_node(family, theta, *children):
    """Return a nested copula as a dictionary, with the root `family` and its parameter `theta`.

    Each of `children` is a leaf index or another such dictionary.
    """
    return {"family": family, "params": [theta], "children": list(children)}


def _iterate_nodes(tree):
    yield tree
    for child in tree["children"]:
        if isinstance(child, dict):
            yield from _iterate_nodes(child)


def flatten_parameters(tree):
    """Return the parameters of all nodes of `tree` as one vector, in pre-order."""
    return np.array([x for subtree in _iterate_nodes(tree) for x in subtree["params"]], float)


def _build_exponential_leaf(leaf_index, obs):
    """Return a copula leaf with a standard exponential margin, observed at `obs[leaf_index]`."""
    return marginal(Exponential(1.0), obs=obs[leaf_index])


def compile_tree(
    tree, build_leaf=_build_exponential_leaf, families=BUILT_IN_FAMILIES, survival=True
):
    """Return the compiled model of the nested copula `tree`, with parameters in pre-order.

    `build_leaf(leaf_index, obs)` builds each leaf, and `families` maps family names to classes. If
    `survival` is true, the copula applies to survival functions instead of CDFs.
    """

    def build_tree(theta, obs):
        parameter_indices = itertools.count()

        def build_subtree(subtree_or_leaf):
            if isinstance(subtree_or_leaf, int):
                return build_leaf(subtree_or_leaf, obs)
            node_parameters = [theta[next(parameter_indices)] for _ in subtree_or_leaf["params"]]
            node_copula = families[subtree_or_leaf["family"]](*node_parameters)
            return node_copula(build_subtree(child) for child in subtree_or_leaf["children"])

        return build_subtree(tree)

    return compile_model(build_tree, template=flatten_parameters(tree), survival=survival)


def compile_flat_copula(family, margins, parameter_count=1, survival=True):
    """Return the compiled model of one copula, `family(theta[0])`, without nesting.

    `margins` lists the marginal distributions, or builds that list from the vector theta of length
    `parameter_count`. If `survival` is true, the copula applies to survival functions.
    """

    def build_tree(theta, obs):
        leaf_margins = margins(theta) if callable(margins) else margins
        leaves = (marginal(margin, obs=obs[index]) for index, margin in enumerate(leaf_margins))
        return family(theta[0])(leaves)

    return compile_model(build_tree, template=np.ones(parameter_count), survival=survival)


def assert_close(actual, expected, tolerance=1e-10):
    """Assert that `actual` is within `tolerance` * max(1, |`expected`|) of it, and is not NaN."""
    actual = np.asarray(actual, float)
    expected = np.asarray(expected, float)
    assert actual.shape == expected.shape
    is_close = np.abs(actual - expected) <= tolerance * np.maximum(1, np.abs(expected))
    assert is_close.all(), f"{actual} differs from {expected}"


_MPMATH_GENERATORS = {
    "amh": lambda t, theta: (1 - theta) / (mp.exp(t) - theta),
    "clayton": lambda t, theta: max(1 + t, 0) ** (-1 / theta),
    "frank": lambda t, theta: -mp.log1p(mp.expm1(-theta) * mp.exp(-t)) / theta,
    "gumbel": lambda t, theta: mp.exp(-(t ** (1 / theta))),
    "joe": lambda t, theta: 1 - (-mp.expm1(-t)) ** (1 / theta),
}
_MPMATH_INVERSE_GENERATORS = {
    "amh": lambda u, theta: mp.log((1 - theta) / u + theta),
    "clayton": lambda u, theta: u**-theta - 1,
    "frank": lambda u, theta: -mp.log(mp.expm1(-theta * u) / mp.expm1(-theta)),
    "gumbel": lambda u, theta: (-mp.log(u)) ** theta,
    "joe": lambda u, theta: -mp.log1p(-((1 - u) ** theta)),
}


def compute_reference_copula(tree, thetas, u):
    """Return the copula C(`u`) of `tree` in mpmath, with node parameters `thetas` in pre-order."""
    thetas = iter(thetas)

    def evaluate_subtree(subtree_or_leaf):
        if isinstance(subtree_or_leaf, int):
            return u[subtree_or_leaf]
        generator = _MPMATH_GENERATORS[subtree_or_leaf["family"]]
        inverse_generator = _MPMATH_INVERSE_GENERATORS[subtree_or_leaf["family"]]
        theta = next(thetas)
        t = sum(
            inverse_generator(evaluate_subtree(child), theta)
            for child in subtree_or_leaf["children"]
        )
        return generator(t, theta)

    return evaluate_subtree(tree)


def compute_log_box_probability(tree, thetas, lower, upper):
    """Return log P(`lower` < T <= `upper`) in mpmath, by inclusion-exclusion.

    The margins are standard exponential, and `tree` applies to their survival functions.
    """
    thetas = list(thetas)
    signed_box_bounds = [
        [(1, start), (-1, end)] if end < np.inf else [(1, start)]
        for start, end in zip(lower, upper, strict=True)
    ]
    probability = 0
    for corner in itertools.product(*signed_box_bounds):
        u = [mp.exp(-mp.mpf(float(time))) for _, time in corner]
        probability += mp.fprod(sign for sign, _ in corner) * compute_reference_copula(
            tree, thetas, u
        )
    return mp.log(probability)


def compute_reference_derivatives(tree, thetas, times, censored, digits=400):
    """Return (log-likelihood, gradient, Hessian) of the copula `tree` at the parameters `thetas`.

    The data are one cluster's `times` and right-censoring indicators `censored`, with standard
    exponential margins. All derivatives are central differences in mpmath at `digits` precision.
    """
    event_indices = [index for index, is_censored in enumerate(censored) if not is_censored]

    @functools.cache
    def compute_log_likelihood(*thetas):
        time_step = mp.mpf(10) ** -30
        mixed_finite_difference = 0
        for signs in itertools.product((1, -1), repeat=len(event_indices)):
            sign_by_event_index = dict(zip(event_indices, signs, strict=True))
            u = [
                mp.exp(time_step * sign_by_event_index.get(i, 0) - mp.mpf(t))
                for i, t in enumerate(times)
            ]
            mixed_finite_difference += mp.fprod(signs) * compute_reference_copula(tree, thetas, u)
        return mp.log(mixed_finite_difference / (2 * time_step) ** len(event_indices))

    with mp.workdps(digits):
        theta_step = mp.mpf(10) ** -40
        unit_vectors = np.eye(len(thetas), dtype=int)

        def compute_loglik_at_offset(offsets):
            # The generators divide by theta, so a theta of 0 is replaced by 1e-60.
            thetas_and_offsets = zip(thetas, offsets.tolist(), strict=True)
            return compute_log_likelihood(
                *(
                    mp.mpf(theta or "1e-60") + theta_step * offset
                    for theta, offset in thetas_and_offsets
                )
            )

        def compute_first_derivative(direction):
            return (compute_loglik_at_offset(direction) - compute_loglik_at_offset(-direction)) / (
                2 * theta_step
            )

        def compute_second_derivative(direction, second_direction):
            corner_logliks = [
                compute_loglik_at_offset(offsets)
                for offsets in (
                    direction + second_direction,
                    direction - second_direction,
                    second_direction - direction,
                    -direction - second_direction,
                )
            ]
            return (
                corner_logliks[0] - corner_logliks[1] - corner_logliks[2] + corner_logliks[3]
            ) / (4 * theta_step**2)

        loglik = compute_loglik_at_offset(np.zeros(len(thetas), int))
        gradient = [compute_first_derivative(direction) for direction in unit_vectors]
        hessian = [
            [
                compute_second_derivative(direction, second_direction)
                for second_direction in unit_vectors
            ]
            for direction in unit_vectors
        ]
        return float(loglik), np.array(gradient, float), np.array(hessian, float)
