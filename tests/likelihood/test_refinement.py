"""Models start with their cheapest program, and refine it without losing digits or refusals."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import atrisk as ar
from atrisk.copulas import Clayton, Frank
from atrisk.likelihood.refinement import RefinementLevel
from atrisk.margins import Exponential, Weibull
from tests.likelihood.test_leaf_margins import CdfOnlyWeibull
from tests.likelihood.test_reference import CASES, compile_case
from tests.support.copula_trees import (
    BUILT_IN_FAMILIES,
    CUSTOM_FAMILIES,
    assert_close,
    compile_flat_copula,
)


def get_highest_level(model):
    return max(model._program._used_levels)


def test_ordinary_row_uses_plain_floats():
    custom_model = compile_flat_copula(CUSTOM_FAMILIES["frank"], [CdfOnlyWeibull(1.5, 1.0)] * 2)
    built_in_model = compile_flat_copula(Frank, [Weibull(1.5, 1.0)] * 2)
    actual, expected = (
        np.hstack(jax.value_and_grad(model.eval, 1)(np.array([0.6, 1.2]), np.array([4.0])))
        for model in (custom_model, built_in_model)
    )
    assert_close(actual, expected, 1e-13)
    assert get_highest_level(custom_model) == RefinementLevel.PLAIN


@pytest.mark.parametrize("survival", [True, False])
def test_tail_of_library_margin_is_integrated_on_demand(survival):
    # 1 - cdf is about 1e-10 at a time of 8, and so has only six digits.
    rows = np.array([[0.6, 1.2], [0.6, 8.0]])
    model = compile_flat_copula(Clayton, [CdfOnlyWeibull(1.5, 1.0)] * 2, survival=survival)
    built_in_model = compile_flat_copula(Clayton, [Weibull(1.5, 1.0)] * 2, survival=survival)
    assert_close(model.eval(rows, [2.0]), built_in_model.eval(rows, [2.0]), 1e-12)
    assert get_highest_level(model) == RefinementLevel.EXTENDED


# In the second case only derivatives of an order that the row does not use are out of range.
@pytest.mark.parametrize("name", ["far-tail-clayton-flat-d3", "dimension-joe-flat-d200"])
def test_underflow_in_plain_floats_switches_to_extended_range(name):
    model, row, theta = compile_case(name, CUSTOM_FAMILIES)
    value, gradient = jax.value_and_grad(model.eval, 1)(row, theta)
    assert_close(np.hstack([value, gradient]), [CASES[name]["loglik"], *CASES[name]["grad"]], 1e-12)
    assert get_highest_level(model) == RefinementLevel.EXTENDED


@pytest.mark.parametrize("family", [Clayton, Frank])
@pytest.mark.slow
def test_frailty_integral_of_one_row_does_not_refine_other_rows(family):
    def build_tree(params, obs):
        margin = Weibull(params[1], 2.0)
        return family(params[0])(ar.marginal(margin, lower=x[0], upper=x[1]) for x in obs[:2])

    model = ar.compile_model(build_tree, template=np.zeros(2), survival=True)
    params = np.array([2.5, 1.5])
    narrow_row = [[1.0, 1.0 + 1e-7], [1.2, 1.2 + 1e-7]]
    far_tail_row = [[150.0, 150.0], [160.0, 170.0]]  # the frailty integral overflows
    rows = np.array([narrow_row, far_tail_row, [[0.0, 1.0], [0.5, np.inf]]])
    evaluate_with_gradient = jax.value_and_grad(lambda x, rows: model.eval(rows, x).sum())
    expected = sum(np.hstack(evaluate_with_gradient(params, row[None])) for row in rows)
    assert_close(np.hstack(evaluate_with_gradient(params, rows)), expected)
    assert get_highest_level(model) == RefinementLevel.FRAILTY


def test_overflow_in_unselected_branch_leaves_gradient_finite():
    @ar.copula
    class BranchingClayton:
        theta: float

        def generator(self, t):
            return jnp.where(t < 0, jnp.exp(self.theta * t), (1 + t) ** (-1 / self.theta))

    row, theta = np.array([4.0, 5.0]), np.array([2.0])  # t is about 25,000
    actual, expected = (
        jax.grad(compile_flat_copula(family, [Exponential(1.0)] * 2).eval, 1)(row, theta)
        for family in (BranchingClayton, Clayton)
    )
    assert_close(actual, expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "families"),
    [
        ("far-tail-clayton-flat-d3", CUSTOM_FAMILIES),
        ("narrow-interval-joe-flat-d2", BUILT_IN_FAMILIES),
    ],
)
def test_jitted_gradient_refines_through_callback(name, families):
    model, row, theta = compile_case(name, families)
    value, gradient = jax.jit(jax.value_and_grad(model.eval, 1))(row, theta)
    assert_close(np.hstack([value, gradient]), [CASES[name]["loglik"], *CASES[name]["grad"]])


def test_vmap_refines_only_valid_parameters():
    model = compile_flat_copula(CUSTOM_FAMILIES["gumbel"], [Exponential(1.0)] * 2)
    row = np.array([0.5, 800.0])  # the generator underflows
    values = jax.vmap(model.eval, (None, 0))(row, np.array([[1.5], [0.5]]))
    built_in_model = compile_flat_copula(BUILT_IN_FAMILIES["gumbel"], [Exponential(1.0)] * 2)
    assert_close(values[0], built_in_model.eval(row, [1.5]))
    assert np.isnan(values[1])


@pytest.mark.slow
def test_one_pass_gradient_refines_the_block_that_needs_it():
    rows = np.random.default_rng(0).weibull(1.5, (50_001, 2))
    rows[-1, 1] = 12.0
    weights = np.linspace(0, 1, len(rows))

    def compute_results(weibull):
        model = compile_flat_copula(Clayton, lambda x: [weibull(x[1], 1.0)] * 2, parameter_count=2)

        def differentiate_sums(theta):
            total = jax.value_and_grad(lambda x: model.eval(rows, x).sum())(theta)
            return total, jax.grad(lambda x: model.eval(rows, x) @ weights)(theta)

        return np.hstack(jax.tree.leaves(jax.jit(differentiate_sums)(np.array([2.0, 1.5]))))

    assert_close(compute_results(CdfOnlyWeibull), compute_results(Weibull))
