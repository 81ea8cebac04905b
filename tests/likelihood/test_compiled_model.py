"""`compile_model` and `eval`: batch shapes, JAX transformations, input errors and size limits."""

import math
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import atrisk as ar
from atrisk import compile_model, marginal
from atrisk.copulas import Clayton, Frank, Gumbel
from atrisk.margins import Exponential, Uniform, Weibull
from tests.support.copula_trees import (
    CUSTOM_FAMILIES,
    assert_close,
    build_node,
    compile_flat_copula,
    compile_tree,
    flatten_parameters,
)

TREE = build_node(
    "clayton", 1.0, 2, build_node("clayton", 2.0, 3, 0), build_node("clayton", 2.5, 1, 4)
)
THETA = flatten_parameters(TREE)


@pytest.fixture(scope="module")
def nested_model():
    return compile_tree(TREE)


@pytest.fixture(scope="module")
def uniform_pair_model():
    return compile_flat_copula(Clayton, [Uniform()] * 2, survival=False)


def simulate_rows(row_count):
    """Return independent exponential times of shape (`row_count`, 5), and a censoring mask."""
    rng = np.random.default_rng(0)
    return rng.exponential(size=(row_count, 5)), rng.random((row_count, 5)) < 0.4


def test_batch_matches_single_row_vmap_and_jit(nested_model):
    def evaluate_log_likelihood(rows, mask):
        return nested_model.eval(rows, THETA, censored_mask=mask)

    rows, mask = simulate_rows(20_001)  # several blocks, and not a multiple of the block size
    batch_log_likelihoods = evaluate_log_likelihood(rows, mask)
    assert_close(batch_log_likelihoods, jax.vmap(evaluate_log_likelihood)(rows, mask), 1e-13)
    assert_close(
        jax.jit(nested_model.eval)(rows, THETA, censored_mask=mask), batch_log_likelihoods, 1e-13
    )
    assert_close(evaluate_log_likelihood(rows[-1], mask[-1]), batch_log_likelihoods[-1], 1e-13)


def test_vmap_supports_every_argument():
    def evaluate_model(row, theta, mask, shift=0.0):
        def build_tree(theta, obs):
            return Clayton(theta + shift)(marginal(Exponential(1.0), obs=cell) for cell in obs[:2])

        model = compile_model(build_tree, template=1.0, survival=True)
        return model.eval(row, theta, censored_mask=mask)

    def evaluate_closed_form(row, theta, mask):
        # S = (exp(theta s) + exp(theta t) - 1)^(-1 / theta), differentiated in the exact times.
        is_second_time_exact = 1 - mask[..., 1]
        log_clayton_sum = jnp.log(jnp.exp(row.T * theta).sum(0) - 1)
        exact_time_sum = row[..., 0] + is_second_time_exact * row[..., 1]
        log_density_factor = theta * exact_time_sum + is_second_time_exact * jnp.log1p(theta)
        return log_density_factor - (1 / theta + 1 + is_second_time_exact) * log_clayton_sum

    def compute_gradients(function, rows, mask):
        def compute_sum_of_squares(rows, theta):
            return (function(rows, theta, mask) ** 2).sum()

        return jax.grad(compute_sum_of_squares, (0, 1))(rows, 2.0)

    rows = np.array([[0.3, 1.1], [0.9, 0.2], [2.0, 1.5]])
    thetas = np.array([0.5, 1.0, 3.0])
    mask = np.array([[0, 1], [0, 0], [0, 1]])
    expected_values = evaluate_closed_form(rows, thetas, mask)
    assert_close(jax.vmap(evaluate_model)(rows, thetas, mask), expected_values)
    log_likelihoods_with_closure_theta = jax.vmap(evaluate_model, (0, None, 0, 0))(
        rows, 0.0, mask, thetas
    )
    assert_close(log_likelihoods_with_closure_theta, expected_values)

    evaluate_rows_along_axis_1 = jax.vmap(jax.jit(evaluate_model), (1, None, None))
    actual_gradients = compute_gradients(evaluate_rows_along_axis_1, rows.T, mask[0])
    expected_gradients = compute_gradients(evaluate_closed_form, rows, mask[0])
    assert_close(actual_gradients[0].T, expected_gradients[0])
    assert_close(actual_gradients[1], expected_gradients[1])


@pytest.mark.slow
def test_batch_gradient_equals_sum_of_row_gradients(nested_model):
    def compute_log_likelihood(theta, rows, mask):
        return nested_model.eval(rows, theta, censored_mask=mask).sum()

    rows, mask = simulate_rows(9_000)
    row_gradients = jax.vmap(jax.grad(compute_log_likelihood), (None, 0, 0))(THETA, rows, mask)
    assert_close(jax.grad(compute_log_likelihood)(THETA, rows, mask), row_gradients.sum(0))


@pytest.mark.slow
@pytest.mark.parametrize("family", [Gumbel, CUSTOM_FAMILIES["gumbel"]])
def test_hessian_of_nonlinear_loss_matches_finite_differences(family):
    # Unlike a sum, a square needs the derivative of each block's value for its second derivative.
    model = compile_flat_copula(family, lambda x: [Weibull(x[1], 1.0)] * 3, parameter_count=2)
    rows = simulate_rows(40_000)[0][:, :3]
    theta = np.array([1.5, 1.1])
    compute_gradient = jax.jit(jax.grad(lambda theta: (model.eval(rows, theta) ** 2).mean()))
    expected = [
        (compute_gradient(theta + step) - compute_gradient(theta - step)) / 2e-5
        for step in 1e-5 * np.eye(2)
    ]
    np.testing.assert_allclose(jax.jit(jax.jacfwd(compute_gradient))(theta), expected, 1e-7)


def test_mask_broadcasts_over_batch_axes(nested_model):
    rows, _ = simulate_rows(6)
    row_censored_mask = np.array([0, 1, 0, 0, 1])
    expected = nested_model.eval(rows, THETA, censored_mask=np.tile(row_censored_mask == 1, (6, 1)))
    actual = nested_model.eval(rows.reshape(2, 3, 5), THETA, censored_mask=row_censored_mask)
    assert_close(actual, expected.reshape(2, 3))
    assert nested_model.eval(rows[:0], THETA).shape == (0,)


def test_data_of_similar_size_does_not_recompile():
    trace_count = 0

    def build_tree(theta, obs):
        nonlocal trace_count
        trace_count += 1
        return Clayton(theta)([marginal(Exponential(1), obs=cell) for cell in obs[:5]])

    model = compile_model(build_tree, template=1.0, survival=True)
    model.eval(simulate_rows(70)[0], 1.0)
    initial_trace_count = trace_count
    model.eval(simulate_rows(120)[0], 2)
    assert trace_count == initial_trace_count


def test_right_censoring_specifications_are_equivalent():
    margin = Weibull(1.5, 2)
    row = np.array([1, 2, 1, math.inf])

    def evaluate_log_likelihood(build_leaf, mask=None):
        def build_tree(theta, obs):
            return Gumbel(theta)([marginal(margin, obs=obs[0]), build_leaf(obs)])

        return compile_model(build_tree, template=2, survival=True).eval(row, 2, censored_mask=mask)

    expected = evaluate_log_likelihood(lambda obs: marginal(margin, obs=obs[1], censored=True))
    actual = [
        evaluate_log_likelihood(lambda obs: marginal(margin, obs=obs[1]), mask=[0, 1]),
        evaluate_log_likelihood(lambda obs: marginal(margin, obs=obs[1], censored=obs[2])),
        evaluate_log_likelihood(lambda obs: marginal(margin, lower=obs[1], upper=obs[3])),
        evaluate_log_likelihood(lambda obs: marginal(margin, lower=obs[1])),
    ]
    assert_close(actual, [expected] * 4, 1e-15)


@pytest.mark.slow
def test_derivatives_in_dict_parameters_match_finite_differences():
    def build_tree(params, obs):
        margins = [Weibull(params["shape"], params["scale"][0]), Exponential(params["scale"][1])]
        pairs = (
            Frank(params["inner"])(
                marginal(margin, obs=obs[pair_index, member_index])
                for member_index, margin in enumerate(margins)
            )
            for pair_index in range(2)
        )
        return Frank(2.0)(pairs)

    params = {"shape": 1.4, "scale": jnp.array([1.1, 0.6]), "inner": 3.5}
    model = compile_model(build_tree, template=params, survival=True)
    rows = np.array([[[1, 2], [3, 1]], [[2, 2], [0, 1]]])
    mask = np.array([[0, 0], [1, 0]])
    evaluate_log_likelihood = jax.jit(
        lambda params: model.eval(rows, params, censored_mask=mask).sum()
    )
    check_grads(evaluate_log_likelihood, (params,), order=2, modes=["rev"], atol=1e-5, rtol=1e-5)


def test_ll_fn_with_acopula_options_matches_eval():
    def build_tree(params, obs):
        first, second, third = (marginal(Exponential(1), obs=cell) for cell in obs[:3])
        return Clayton(params["root"])([third, Clayton(params["pair"])([first, second])])

    params = {"root": 1.0, "pair": 3}
    row = jnp.array([0.3, 1.2, 0.7])
    mask = jnp.array([0, 1, 0])
    model = compile_model(
        build_tree, template=params, survival=True, method="bell", with_censored_mask=True
    )
    tree = build_node("clayton", 1.0, 2, build_node("clayton", 3.0, 0, 1))
    expected = compile_tree(tree).eval(row, flatten_parameters(tree), censored_mask=mask)
    assert_close(model.ll_fn(row, model.flatten(params), mask), expected)


def test_ll_fn_rejects_wrong_parameter_count(nested_model):
    with pytest.raises(ar.ModelError, match=r"flat must have shape \(3,\)"):
        nested_model.ll_fn(np.ones(5), np.ones(2))


@pytest.mark.slow
def test_invalid_nesting_raises_under_grad_and_is_nan_under_jit(nested_model):
    row = simulate_rows(1)[0][0]
    theta = np.array([2.2, 2.0, 2.5])
    with pytest.raises(ar.ModelError, match="at least its parent's"):
        jax.grad(nested_model.eval, 1)(row, theta)
    value, gradient = jax.jit(jax.value_and_grad(nested_model.eval, 1))(row, theta)
    assert np.isnan([value, *gradient]).all()


@pytest.mark.parametrize(
    ("row", "mask", "message"),
    [
        ([1, 2, 3, 4], None, r"reads obs\[4\], but a row of obs has shape \(4,\)"),
        (1.0, None, "indexes 1 axes"),
        ([1, 2, 3, 4, 5], [0, 1], "a row of censored_mask"),
        ([[1, 2, 3, 4, 5]] * 2, [[0] * 5] * 3, "one flag for each cell"),
        ([1, 2, 3, 4, 5], [0] * 6, "one flag for each cell"),
        ([1, 2, 3, 4, 5], [0, 2, 0, 0, 0], "not 0 or 1"),
        ([[1] * 5, [1, -2, 3, 4, 5]], [0, 1, 0, 0, 0], r"negative time.\n  row 1: obs\[1\]=-2.0"),
        ([1, 2, math.nan, 4, 5], None, "missing time"),
        ([1, 2, 0, 4, 5], None, "must be above 0"),
    ],
)
def test_rejects_invalid_rows(nested_model, row, mask, message):
    with pytest.raises(ar.DataError, match=message):
        nested_model.eval(row, THETA, censored_mask=mask)


@pytest.mark.parametrize("u", [-0.1, 1.2])
@pytest.mark.parametrize("is_censored", [False, True])
def test_rejects_uniform_value_outside_unit_interval(uniform_pair_model, u, is_censored):
    with pytest.raises(ar.DataError, match=rf"obs\[1\]={u}"):
        uniform_pair_model.eval([0.5, u], [2.0], censored_mask=[False, is_censored])


def build_deep_tree(level_count, obs):
    tree = marginal(Uniform(), obs=obs[0])
    for level in range(level_count):
        tree = Clayton(level_count - level)([tree, marginal(Uniform(), obs=obs[1])])
    return tree


@pytest.mark.parametrize(
    ("build_tree", "message"),
    [
        (lambda x, obs: Clayton(x[2])([marginal(Uniform(), obs=obs[0])]), "indexes out of range"),
        (lambda x, obs: Clayton(x)([marginal(Uniform(), obs=obs[0])]), "takes one number"),
        (lambda x, obs: Clayton(x[0])([obs[0], obs[1]]), "contains a CellReference"),
        (lambda x, obs: Clayton(x[0])([]), "no members"),
        (lambda x, obs: marginal(Uniform(), obs=obs[0] * 2), "placeholder with no values"),
        (
            lambda x, obs: Clayton(1)(marginal(Uniform(), obs=cell) for cell in obs[1:-1]),
            "placeholder with no values",
        ),
        (lambda x, obs: marginal("weibull", obs=obs[0]), "is not a margin"),
        (lambda x, obs: marginal(Uniform(), obs=obs[0], lower=obs[1]), "not both"),
        (lambda x, obs: build_deep_tree(5000, obs), "depth limit"),
        (lambda x, obs: Clayton(1)([marginal(Uniform(), obs=obs[0])] * 30_000), "20,000 leaves"),
    ],
)
def test_rejects_malformed_model_function(build_tree, message):
    with pytest.raises(ar.ModelError, match=message):
        compile_model(build_tree, template=np.ones(2))


def test_rejects_invalid_parameters(nested_model):
    with pytest.raises(ar.ModelError, match="params has 2 elements, but template has 3"):
        nested_model.eval(np.ones(5), THETA[:2])
    model = compile_flat_copula(Clayton, [Weibull(1, 1), Weibull(-1, 1)])
    with pytest.raises(ar.ModelError, match=r"Weibull\(shape=-1.0.* out of range"):
        model.eval([1, 1], [1], censored_mask=[1, 1])


def test_underflow_is_not_reported_as_zero_probability():
    model = compile_flat_copula(Gumbel, [Exponential(1)] * 2, survival=False)
    with pytest.raises(ar.DataError, match="too close to its boundary"):
        model.eval([0.5, 720], [2.0])


def test_rejects_oversized_results_before_allocation():
    model = compile_flat_copula(Clayton, [Exponential(1.0)] * 2, survival=False)
    key = jax.random.key(0)
    rows = np.broadcast_to(1.0, (10**5, 2))
    tracemalloc.start()
    for oversized_call in [
        lambda: model.sample(key, 10**12, [2.0]),
        lambda: model.predict(rows, [2.0], member=0, times=np.ones(1000)),
        lambda: model.predict(rows[0], [2.0], member=0, times=range(10**12)),
        lambda: model.rosenblatt(np.broadcast_to(1.0, (10**9, 2)), [2.0]),
        lambda: compile_model(lambda _, obs: obs[: 10**9], template=1.0),
    ]:
        with pytest.raises(ar.ModelError, match="limit"):
            oversized_call()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 10**7
