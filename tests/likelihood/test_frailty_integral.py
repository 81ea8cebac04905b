"""Rows with many intervals, integrated over frailties, against inclusion-exclusion in mpmath."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest

import atrisk as ar
from atrisk.likelihood import copula_likelihood
from atrisk.margins import Exponential
from tests.support.copula_trees import (
    assert_close,
    build_node,
    compile_tree,
    compute_log_box_probability,
    flatten_parameters,
)

# Nine bounded leaves, one of them narrow, and one right-censored leaf.
LOWER = np.array([0.0, 0.2, 0.5, 0.5, 1.0, 0.1, 0.0, 0.7, 0.3, 1.5])
UPPER = np.array([0.4, 0.5, 1.0, 0.5 + 1e-7, 2.0, 0.3, 1.0, 0.9, 0.6, np.inf])
ROWS = np.array([[LOWER, UPPER], [0 * LOWER, UPPER[:1].repeat(10)], [LOWER, UPPER + np.inf]])


def build_nested_tree(root_theta, first_theta, second_theta):
    first_child = build_node("clayton", first_theta, 1, 2, 3, 4)
    second_child = build_node("clayton", second_theta, 5, 6, 7, 8, 9)
    return build_node("clayton", root_theta, 0, first_child, second_child)


def compile_interval_tree(tree):
    def build_leaf(index, obs):
        return ar.marginal(Exponential(1.0), lower=obs[0, index], upper=obs[1, index])

    return compile_tree(tree, build_leaf)


@pytest.fixture
def without_general_integral(monkeypatch):
    def raise_assertion(*_):
        raise AssertionError("The integral over the frailties failed its error check.")

    monkeypatch.setattr(copula_likelihood, "integrate_rows", raise_assertion)


@pytest.mark.usefixtures("without_general_integral")
@pytest.mark.parametrize(
    "tree",
    [
        build_node("clayton", 2.0, *range(10)),
        build_node("frank", 12.0, *range(10)),
        build_node("joe", 3.0, *range(10)),
        pytest.param(build_node("joe", 1.0, *range(10)), marks=pytest.mark.slow),
        pytest.param(build_node("amh", 0.0, *range(10)), marks=pytest.mark.slow),
        pytest.param(build_node("amh", 0.95, *range(10)), marks=pytest.mark.slow),
        pytest.param(build_nested_tree(0.7, 0.7, 2.5), marks=pytest.mark.slow),
    ],
    ids=lambda tree: f"{tree['family']}{flatten_parameters(tree)}",
)
@pytest.mark.slow
def test_value_and_derivative_match_reference(tree):
    model, thetas = compile_interval_tree(tree), flatten_parameters(tree)
    direction = np.arange(1.0, len(thetas) + 1)
    values, derivatives = jax.jvp(lambda x: model.eval(ROWS, x), (thetas,), (direction,))
    with mp.workdps(60):
        step = mp.mpf(10) ** -30
        shifted_thetas = [mp.mpf(x) + step * dx for x, dx in zip(thetas, direction, strict=True)]
        expected, shifted = (
            np.array([compute_log_box_probability(tree, x, *row) for row in ROWS])
            for x in (list(map(mp.mpf, thetas)), shifted_thetas)
        )
        assert_close(values, expected, 3e-11)
        assert_close(derivatives, (shifted - expected) / step, 1e-8)


@pytest.mark.usefixtures("without_general_integral")
def test_exact_leaves_equal_limit_of_narrow_intervals():
    tree = build_nested_tree(0.5, 1.0, 3.0)
    upper = np.where(np.arange(10) == 3, LOWER, UPPER)
    upper[-1] = 3.0
    value = compile_interval_tree(tree).eval([LOWER, upper], flatten_parameters(tree))
    with mp.workdps(60):
        upper[3] += 2.0**-45
        log_probability = compute_log_box_probability(tree, map(mp.mpf, [0.5, 1, 3]), LOWER, upper)
    assert_close(value, log_probability + 45 * np.log(2), 3e-11)


@pytest.mark.slow
def test_failed_integral_falls_back_under_jit():
    # At theta = 0 the frailty has no density, and the leaves are independent.
    model = compile_interval_tree(build_node("clayton", 0.0, *range(10)))
    value = jax.jit(model.eval)(ROWS[0], jnp.zeros(1))
    assert_close(value, (np.log(-np.expm1(LOWER - UPPER)) - LOWER).sum())


def test_invalid_nesting_is_rejected():
    tree = build_nested_tree(2.0, 1.0, 3.0)
    with pytest.raises(ar.ModelError, match="at least its parent's"):
        compile_interval_tree(tree).eval(ROWS, flatten_parameters(tree))
