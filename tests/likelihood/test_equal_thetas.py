"""Derivatives of a nested copula where a child's theta equals its parent's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import atrisk as ar
from atrisk.copulas import BB1, Clayton
from atrisk.margins import Exponential, Uniform
from atrisk.numerics.differences import evaluate_with_jacobian
from tests.support.copula_trees import (
    BUILT_IN_FAMILIES,
    CUSTOM_FAMILIES,
    assert_close,
    build_node,
    compile_flat_copula,
    compute_reference_derivatives,
)

DISCORDANT_ROWS = np.array([[9.2, 0.1, 0.05], [3.0, 1e-5, 1e-6], [30.0, 0.1, 0.05]])


def compile_nested_copula(family, margin=Exponential(1.0), survival=True):  # noqa: B008
    """Compile a three-leaf nested copula of `family`, with `margin` at every leaf.

    Its parameters are (root theta, child theta minus root theta). `survival` is whether the copula
    applies to survival functions.
    """

    def build_tree(params, obs):
        first, *pair = (ar.marginal(margin, obs=cell) for cell in obs[:3])
        theta = params[0]
        return family(theta)([first, family(theta + params[1])(pair)])

    return ar.compile_model(build_tree, template=np.ones(2), survival=survival)


def compute_gradient_and_hessian(model, row, params):
    def compute_gradient(params):
        gradient = jax.grad(model.eval, 1)(row, params)
        return gradient, gradient

    hessian, gradient = jax.jacfwd(compute_gradient, has_aux=True)(params)
    return gradient, hessian


def test_gradient_at_equal_thetas_equals_unnested_copula_gradient():
    model = compile_nested_copula(Clayton, Uniform(), survival=False)
    gradient = jax.grad(model.eval, 1)(jnp.array([1e-4, 0.9, 0.95]), jnp.array([5.0, 0.0]))
    assert gradient[0] == pytest.approx(-17.92, abs=0.01)


def test_gradient_of_shared_parameter_is_accurate_on_discordant_row():
    def build_tree(theta, obs):
        *pair, last = (ar.marginal(Exponential(1), obs=cell) for cell in obs[:3])
        return Clayton(theta)([Clayton(theta)(pair), last])

    row = np.array([0.1, 0.2, 30])
    nested_model = ar.compile_model(build_tree, template=2.0, survival=True)
    unnested_model = compile_flat_copula(Clayton, [Exponential(1)] * 3)
    expected = jax.grad(unnested_model.eval, 1)(row, np.array([2.0]))[0]
    assert_close(jax.grad(nested_model.eval, 1)(row, 2.0), expected)


@pytest.mark.parametrize("parameter_count", [3, 100])
def test_huge_cotangent_of_a_difference_does_not_corrupt_gradient(parameter_count):
    def compute_objective(x, shift):
        def compute_theta_gaps(x):
            return jnp.diff(shift + x[:3].cumsum())

        return x[0] + shift + evaluate_with_jacobian(compute_theta_gaps, x) @ np.array([1e40, 3e29])

    gradient, shift_gradient = jax.jit(jax.grad(compute_objective, (0, 1)))(
        np.ones(parameter_count), 2.0
    )
    assert_close(np.append(gradient[:3], shift_gradient), [1.0, 1e40, 3e29, 1.0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "theta"),
    [
        ("clayton", 5.0),
        ("gumbel", 5.0),
        *(
            pytest.param(*case, marks=pytest.mark.exhaustive)
            for case in [("frank", 60.0), ("joe", 5.0), ("amh", 0.99)]
        ),
    ],
)
def test_gradient_and_hessian_match_arbitrary_precision(family, theta):
    model = compile_nested_copula(BUILT_IN_FAMILIES[family])
    tree = build_node(family, theta, 0, build_node(family, theta, 1, 2))
    for row in DISCORDANT_ROWS:
        gradient, hessian = compute_gradient_and_hessian(model, row, np.array([theta, 0.0]))
        unnested_tree = build_node(family, theta, 0, 1, 2)
        _, unnested_gradient, unnested_hessian = compute_reference_derivatives(
            unnested_tree, [theta], row, [False] * 3
        )
        assert_close(gradient[0], unnested_gradient[0])
        assert_close(hessian[0, 0], unnested_hessian[0, 0], 1e-9)
        if row[0] < 10:  # at larger times, the finite-difference step is too large for the gap
            expected = compute_reference_derivatives(tree, [theta] * 2, row, [False] * 3)[1][1]
            assert_close(gradient[1], expected, 1e-9)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("family", [CUSTOM_FAMILIES["clayton"], lambda theta: BB1(theta, 1.0)])
def test_series_kernels_return_accurate_gradient_or_nan(family):
    def compute_unnested_log_density(theta, row):
        log_clayton_sum = jnp.log(jnp.exp(theta * row).sum() - 2)
        return (
            jnp.log1p(3 * theta + 2 * theta**2)
            + theta * row.sum()
            - (1 / theta + 3) * log_clayton_sum
        )

    rows = 10 ** np.random.default_rng(0).uniform(-3, 1.3, (512, 3))
    params = np.tile([5.0, 0.0], (len(rows), 1))
    actual = jax.jit(jax.vmap(jax.grad(compile_nested_copula(family).eval, 1)))(rows, params)[:, 0]
    expected = jax.jit(jax.vmap(jax.grad(compute_unnested_log_density)))(params[:, 0], rows)
    is_not_nan = ~np.isnan(actual)
    assert is_not_nan.mean() > 0.7
    assert_close(actual[is_not_nan], expected[is_not_nan], 1e-6)
