"""Interval-censored leaves: mixed batches, second derivatives and parameter boundaries."""

import math

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from atrisk.copulas import Clayton
from atrisk.margins import Exponential, Margin, Uniform
from tests.support.copula_trees import (
    CUSTOM_FAMILIES,
    assert_close,
    build_node,
    compile_tree,
    compute_log_box_probability,
    flatten_parameters,
)

# Each row holds the lower bounds, and then the upper bounds, of three leaves.
INTERVAL_ROWS = np.array(
    [
        [[0.2, 0.0, 0.5], [1.5, 0.9, np.inf]],  # wide enough for inclusion-exclusion
        [[0.2, 0.7, 0.5], [0.2 + 1e-9, 0.7 + 1e-6, 0.501]],
        [[0.0, 0.0, 0.0], [1e-9, 2e-7, 1e-8]],
        [[0.0, 30.0, 0.0], [0.01, 30.001, np.inf]],
        [[0.0, 0.0, 0.0], [np.inf] * 3],
    ]
)


def build_interval_leaf(leaf_index, obs):
    return ar.marginal(Exponential(1.0), lower=obs[0, leaf_index], upper=obs[1, leaf_index])


def compute_reference_interval_derivatives(tree, thetas, row):
    """Return the log probability of an interval-censored `row`, its gradient and its Hessian.

    The derivatives are in `thetas`, the parameters of the copula `tree`, by 150-digit mpmath.
    """

    def compute_log_probability(*thetas):
        return compute_log_box_probability(tree, thetas, *row)

    with mp.workdps(150):
        precise_thetas = [mp.mpf(theta or "1e-60") for theta in thetas]
        unit_vectors = np.eye(len(thetas), dtype=int)

        def compute_derivative(orders):
            return float(mp.diff(compute_log_probability, precise_thetas, orders.tolist(), h=1e-25))

        value = compute_derivative(np.zeros(len(thetas), int))
        gradient = [compute_derivative(a) for a in unit_vectors]
        hessian = [[compute_derivative(a + b) for b in unit_vectors] for a in unit_vectors]
        return value, gradient, hessian


def compute_clayton_log_cdf(theta, leaf_count, time):
    """Return log P(all events occur by `time`) under a Clayton copula with parameter `theta`.

    There are `leaf_count` event times, each standard exponential.
    """
    with mp.workdps(200):
        t = mp.expm1(mp.mpf(theta) * time)
        inclusion_exclusion_terms = (
            (-1) ** k * math.comb(leaf_count, k) * (1 + k * t) ** (-1 / mp.mpf(theta))
            for k in range(leaf_count + 1)
        )
        return float(mp.log(sum(inclusion_exclusion_terms)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "thetas"),
    [
        ("clayton", [1.5, 0.0, 12.0]),
        ("gumbel", [1.8, 1.0001, 8.0]),
        ("frank", [4.0, 0.0, 40.0]),
    ],
)
def test_second_derivatives_match_mpmath_for_mixed_interval_widths(family, thetas):
    tree = build_node(family, 1.0, 0, 1, 2)
    model = compile_tree(tree, build_interval_leaf)

    def compute_first_derivatives(theta):
        values, derivatives = jax.jvp(
            lambda theta: model.eval(INTERVAL_ROWS, theta), (theta,), (np.ones(1),)
        )
        return derivatives, (values, derivatives)

    compute_second_derivatives = jax.jit(jax.jacfwd(compute_first_derivatives, has_aux=True))
    for theta in thetas:
        second_derivatives, (values, derivatives) = compute_second_derivatives(np.array([theta]))
        for row_index, row in enumerate(INTERVAL_ROWS):
            value, gradient, hessian = compute_reference_interval_derivatives(tree, [theta], row)
            assert_close(values[row_index], value)
            assert_close([derivatives[row_index]], gradient)
            assert_close([second_derivatives[row_index]], hessian, 1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "theta_pairs"),
    [
        ("gumbel", [[1.3, 2.5], [2.0, 2.0], [1.0, 1.5]]),
        ("joe", [[1.3, 2.5], [2.0, 2.0], [1.0, 1.5]]),
        ("amh", [[0.3, 0.8], [0.5, 0.5], [0.0, 0.0]]),
    ],
)
def test_nested_gradient_matches_mpmath_up_to_parameter_boundary(family, theta_pairs):
    tree = build_node(family, 1.0, 0, build_node(family, 1.0, 1, 2))
    model = compile_tree(tree, build_interval_leaf)
    rows = np.array(
        [INTERVAL_ROWS[1], [[0.0, 0.0, 0.0], [1e-4, 2e-3, 1e-3]], [[1, 0, 0], [1 + 1e-8, 9, 9]]]
    )
    compute_value_and_gradient = jax.jit(jax.value_and_grad(model.eval, 1))
    for thetas in theta_pairs:
        for row in rows:
            value, gradient = compute_value_and_gradient(row, np.array(thetas))
            expected_value, expected_gradient, _ = compute_reference_interval_derivatives(
                tree, thetas, row
            )
            assert_close(value, expected_value)
            assert_close(gradient, expected_gradient)


@pytest.mark.slow
def test_many_left_censored_leaves_match_closed_form():
    model = compile_tree(build_node("clayton", 1.0, *range(200)), build_interval_leaf)
    row = np.array([[0.0] * 200, [0.4] * 200])
    for theta in (0.01, 2.0, 50.0):
        assert_close(model.eval(row, [theta]), compute_clayton_log_cdf(theta, 200, 0.4))


@pytest.mark.slow
def test_many_right_censored_leaves_under_cdf_copula_match_closed_form():
    # U > u under a copula of distribution functions is T <= -log u under one of survival functions.
    def build_uniform_leaf(leaf_index, obs):
        return ar.marginal(Uniform(), obs=obs[leaf_index])

    model = compile_tree(build_node("clayton", 2.0, *range(40)), build_uniform_leaf, survival=False)
    evaluate_rows = jax.vmap(lambda row: model.eval(row, [2.0], censored_mask=np.ones(40)))
    expected = compute_clayton_log_cdf(2.0, 40, -math.log(0.7))
    assert_close(evaluate_rows(np.full((2, 40), 0.7)), [expected] * 2)


@pytest.mark.slow
def test_custom_generator_with_many_intervals_matches_closed_form():
    model = compile_tree(
        build_node("clayton", 2.0, *range(30)), build_interval_leaf, CUSTOM_FAMILIES
    )
    value = model.eval([[0.0] * 30, [0.4] * 30], [2.0])
    assert_close(value, compute_clayton_log_cdf(2.0, 30, 0.4), 1e-8)


@pytest.mark.slow
def test_series_kernel_gradient_is_accurate_on_parameter_boundary():
    # BB1(0, delta) is Gumbel(delta). At delta = 1 the heavy tail of its frailty has zero mass, but
    # a nonzero derivative in delta.
    def compute_log_probability(delta):
        first_generator_argument = mp.mpf(0.01) ** delta
        other_generator_argument = mp.mpf(3) ** delta
        probability = 0
        for k in range(12):
            survival_at_lower, survival_at_upper = (
                mp.exp(-((k * other_generator_argument + t) ** (1 / delta)))
                for t in (0, first_generator_argument)
            )
            probability += (-1) ** k * math.comb(11, k) * (survival_at_lower - survival_at_upper)
        return mp.log(probability)

    tree = {"family": "bb1", "params": [0.0, 1.0], "children": list(range(12))}
    model = compile_tree(tree, build_interval_leaf)
    row = np.array([[0.0] * 12, [0.01] + [3.0] * 11])
    value, gradient = jax.value_and_grad(model.eval, 1)(row, flatten_parameters(tree))
    with mp.workdps(60):
        expected = [compute_log_probability(1), mp.diff(compute_log_probability, 1)]
    assert_close([value, gradient[1]], expected)


@pytest.mark.slow
def test_rejects_narrow_interval_across_hazard_discontinuity():
    class StepHazard(Margin):
        def log_survival(self, t):
            return -t - 4 * jnp.maximum(t - 1, 0)

    def build_tree(theta, obs):
        return Clayton(theta)(
            ar.marginal(StepHazard(), lower=obs[0, i], upper=obs[1, i]) for i in range(3)
        )

    model = ar.compile_model(build_tree, template=1.0, survival=True)
    with pytest.raises(ar.ModelError, match="cannot be computed accurately"):
        model.eval([[1 - 1e-9, 0.5, 0.5], [1 + 2e-9, 0.5, 0.5]], 1.0)


@pytest.mark.parametrize(
    ("family", "theta"),
    [
        ("clayton", -0.4),
        pytest.param("frank", -20.0, marks=pytest.mark.slow),
        pytest.param("amh", -0.9, marks=pytest.mark.slow),
    ],
)
def test_negatively_dependent_pair_matches_mpmath(family, theta):
    tree = build_node(family, theta, 0, 1)
    model = compile_tree(tree, build_interval_leaf)
    wide_interval_row = [[0.3, 0.1], [9.0, 4.0]]
    narrow_interval_row = [[0.3, 0.6], [0.3 + 1e-9, 0.61]]
    for row in (
        [wide_interval_row] if family == "clayton" else [wide_interval_row, narrow_interval_row]
    ):
        value, gradient = jax.value_and_grad(model.eval, 1)(np.array(row), flatten_parameters(tree))
        expected_value, expected_gradient, _ = compute_reference_interval_derivatives(
            tree, [theta], row
        )
        assert_close([value, *gradient], [expected_value, *expected_gradient])


def test_rejects_pair_with_zero_probability():
    with pytest.raises(ar.ModelError, match="negative dependence they have zero"):
        compile_tree(build_node("clayton", -0.7, 0, 1)).eval([3.0, 3.0], [-0.7])


@pytest.mark.slow
@pytest.mark.exhaustive
def test_fit_to_narrow_intervals_matches_fit_to_exact_times():
    times = compile_tree(build_node("clayton", 1.0, 0, 1, 2)).sample(jax.random.key(0), 40, [1.5])
    data = pd.DataFrame({"time": np.ravel(times), "event": 1, "id": np.arange(120) // 3})
    data["x"] = np.arange(120) % 2
    data["upper"] = data["time"] + 1e-9
    options = {"copula": "clayton", "cluster": "id"}
    exact_fit = ar.fit("Surv(time, event) ~ x", data, **options)
    interval_fit = ar.fit("Interval(time, upper) ~ x", data, **options)
    assert_close(
        [*interval_fit.coef, *interval_fit.se, interval_fit.tau],
        [*exact_fit.coef, *exact_fit.se, exact_fit.tau],
        1e-5,
    )
    assert interval_fit.loglik == pytest.approx(exact_fit.loglik + 120 * math.log(1e-9), abs=1e-4)
