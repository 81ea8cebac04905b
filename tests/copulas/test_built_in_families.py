"""The Clayton, Frank and Gumbel kernels, against high-precision references and identities."""

import functools
import itertools

import jax
import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import atrisk as ar
from atrisk.copulas import Clayton, Frank, Gumbel
from atrisk.margins import Uniform, Weibull
from atrisk.numerics import polynomials
from tests.support.copula_trees import (
    assert_close,
    build_node,
    compile_tree,
    compute_reference_copula,
    compute_reference_derivatives,
    flatten_parameters,
)

FAMILY_NAMES = ["clayton", "frank", "gumbel"]
INDEPENDENCE_THETA = {"clayton": 0.0, "frank": 0.0, "gumbel": 1.0}


def build_three_level_tree(family):
    return build_node(family, 1.5, 3, build_node(family, 2.0, build_node(family, 3.0, 4, 0), 1), 2)


def build_two_level_tree(family, root_theta, group_theta, group_sizes):
    group_boundaries = np.cumsum([0, *group_sizes]).tolist()
    groups = (
        build_node(family, group_theta, *range(start, stop))
        for start, stop in itertools.pairwise(group_boundaries)
    )
    return build_node(family, root_theta, *groups)


def compile_bivariate_model(family, margin, survival):
    def model(theta, obs):
        return family(theta)([ar.marginal(margin, obs=column) for column in obs[:2]])

    return ar.compile_model(model, template=1.0, survival=survival)


@functools.cache
def compile_copula_density(family):
    return compile_bivariate_model(family, Uniform(), survival=False)


@pytest.fixture(scope="module", params=FAMILY_NAMES)
def three_level_model(request):
    return compile_tree(build_three_level_tree(request.param))


@pytest.fixture(scope="module")
def bivariate_frank_model():
    return compile_tree(build_node("frank", 1.0, 0, 1))


@pytest.mark.parametrize("family", FAMILY_NAMES)
@pytest.mark.slow
def test_value_gradient_and_hessian_match_brute_force(family):
    tree = build_three_level_tree(family)
    model = compile_tree(tree)

    @jax.jit
    def compute_derivatives(theta, times, censored_mask):
        def log_likelihood(theta):
            return model.eval(times, theta, censored_mask=censored_mask)

        gradient = jax.jacfwd(log_likelihood)(theta)
        return log_likelihood(theta), gradient, jax.hessian(log_likelihood)(theta)

    typical_times = [0.3, 1.2, 0.7, 0.05, 0.9]
    for theta_increments, times, censored_mask, precision_digits in [
        ([0.5, 0.7, 1.5], typical_times, [0, 0, 0, 0, 0], 400),
        ([0.5, 0.7, 1.5], typical_times, [1, 0, 1, 0, 1], 400),
        ([0.5, 0.7, 1.5], typical_times, [1, 1, 1, 1, 1], 400),
        ([1.0, 0.0, 0.0], typical_times, [0, 0, 1, 0, 0], 400),  # the boundary of valid nesting
        ([0.0, 0.0, 0.0], typical_times, [0, 0, 0, 1, 0], 400),  # independence
        ([1e-9, 1e-9, 1.0], typical_times, [0, 0, 0, 1, 0], 400),
        ([9.0, 10.0, 20.0], typical_times, [0, 1, 0, 0, 0], 500),
        ([0.5, 0.2, 0.3], [800, 790, 1e-3, 805, 3], [0, 0, 1, 0, 0], 2000),
        ([0.5, 0.7, 1.5], [1e-12, 3e-12, 2e-11, 0.5, 1e-13], [0, 0, 0, 1, 0], 500),
    ]:
        theta = INDEPENDENCE_THETA[family] + np.cumsum(theta_increments)
        actual_derivatives = compute_derivatives(
            theta, np.array(times, float), np.array(censored_mask)
        )
        reference_derivatives = compute_reference_derivatives(
            tree, theta, times, censored_mask, precision_digits
        )
        tolerances = (1e-12, 1e-10, 1e-8)
        for actual, expected, tolerance in zip(
            actual_derivatives, reference_derivatives, tolerances, strict=True
        ):
            assert_close(actual, expected, tolerance)


@pytest.mark.parametrize("family", FAMILY_NAMES)
@pytest.mark.parametrize("group_sizes", [[2, 7, 3, 9, 4], [10] * 60, [140, 40, 3]], ids=str)
@pytest.mark.slow
def test_nested_copula_with_equal_thetas_matches_flat_copula(family, group_sizes):
    rng = np.random.default_rng(0)
    leaf_count = sum(group_sizes)
    times = rng.exponential(size=(4, leaf_count)) * [[1], [1], [1e-4], [30]]
    censored_mask = rng.random(times.shape) < [[0], [0.9], [0.3], [0.3]]
    nested_model = compile_tree(build_two_level_tree(family, 2.0, 2.0, group_sizes))
    flat_model = compile_tree(build_node(family, 2.0, *range(leaf_count)))
    assert_close(
        nested_model.eval(times, np.full(len(group_sizes) + 1, 2.0), censored_mask=censored_mask),
        flat_model.eval(times, [2.0], censored_mask=censored_mask),
    )


@pytest.mark.parametrize("family", FAMILY_NAMES)
@pytest.mark.slow
def test_float64_arithmetic_matches_extended_range_arithmetic(family, monkeypatch):
    rng = np.random.default_rng(1)
    nested_subtree = build_two_level_tree(family, 4.0, 40.0, [8, 9, 3])
    flat_subtree = build_node(family, 2.5, *range(20, 45))
    tree = build_node(family, 1.2, nested_subtree, flat_subtree, 45)
    times = rng.exponential(size=(40, 46)) * 10 ** rng.uniform(-9, 2.5, (40, 1))
    times[:20] *= 10 ** rng.uniform(-2, 1, (20, 46))
    censored_mask = rng.random(times.shape) < rng.random((40, 1))

    def compute_jacobian_and_values():
        model = compile_tree(tree)

        def evaluate_with_aux(theta):
            log_likelihoods = model.eval(times, theta, censored_mask=censored_mask)
            return log_likelihoods, log_likelihoods

        return jax.jit(jax.jacfwd(evaluate_with_aux, has_aux=True))(flatten_parameters(tree))

    float64_results = compute_jacobian_and_values()
    for basis in (polynomials.MonomialBasis, polynomials.FallingFactorialBasis):
        monkeypatch.setattr(basis, "max_float_degree_at_root", 0)
        monkeypatch.setattr(basis, "max_float_degree_below_root", 0)
    monkeypatch.setattr("atrisk.numerics.stirling.MAX_STORED_ORDER", 0)
    for actual, expected in zip(float64_results, compute_jacobian_and_values(), strict=True):
        assert_close(actual, expected, 1e-9)


@pytest.mark.slow
def test_independent_root_over_8000_leaves_sums_group_log_likelihoods():
    # Clayton(0) multiplies its children, so the tree equals its 800 groups evaluated separately.
    times = np.random.default_rng(2).exponential(size=(800, 10))
    full_model = compile_tree(build_two_level_tree("clayton", 0.0, 1.5, [10] * 800))
    group_log_likelihoods = compile_tree(build_node("clayton", 1.5, *range(10))).eval(times, [1.5])
    assert_close(
        full_model.eval(times.ravel(), np.r_[0.0, [1.5] * 800]), group_log_likelihoods.sum()
    )


times_strategy = st.lists(st.floats(0.01, 5), min_size=5, max_size=5).map(np.array)
mask_strategy = st.lists(st.booleans(), min_size=5, max_size=5).map(np.array)


@pytest.mark.slow
@given(times=times_strategy, censored_mask=mask_strategy, leaf_index=st.integers(0, 4))
def test_event_density_is_negative_derivative_of_censored_likelihood(
    three_level_model, times, censored_mask, leaf_index
):
    theta = np.array([1.5, 2.0, 3.0])
    is_event_leaf = np.arange(5) == leaf_index
    censored_log_likelihood, gradient = jax.value_and_grad(three_level_model.eval)(
        times, theta, censored_mask=censored_mask | is_event_leaf
    )
    event_log_likelihood = three_level_model.eval(
        times, theta, censored_mask=censored_mask & ~is_event_leaf
    )
    hazard = np.exp(event_log_likelihood - censored_log_likelihood)
    assert hazard == pytest.approx(-float(gradient[leaf_index]), rel=1e-8, abs=1e-11)


@given(times=times_strategy, leaf_index=st.integers(0, 4))
def test_censoring_other_leaves_at_zero_gives_marginal_density(
    three_level_model, times, leaf_index
):
    is_censored = np.arange(5) != leaf_index
    row = np.where(is_censored, 0, times)
    log_likelihood = three_level_model.eval(row, np.array([1.5, 2, 3]), censored_mask=is_censored)
    assert_close(log_likelihood, -times[leaf_index], 1e-13)


def test_frank_log_likelihood_in_extreme_survival_tail():
    rows = [[0.6, 11], [0.6, 12], [0.6, 12]]
    censored_mask = [[0, 1], [0, 1], [1, 1]]
    model = compile_bivariate_model(Frank, Weibull(1.5, 1), survival=True)
    log_likelihoods = model.eval(rows, 4.0, censored_mask=censored_mask)
    np.testing.assert_allclose(log_likelihoods, [-37.906, -42.992, -41.635], atol=5e-4)


@pytest.mark.parametrize(
    ("family", "theta", "u", "expected"),
    [
        (Frank, 50, (0.7, 0.72), 2.2855),
        (Frank, 50, (0.9, 0.95), 1.2667),
        (Clayton, 100, (0.01, 0.011), -0.406),
        (Clayton, 2, (1e-100, 1e-100), 229.62),
        (Clayton, 2, (1.0, 0.5), -0.288),  # the density is 3 v^2 on the boundary u = 1
    ],
)
def test_log_density_at_extreme_arguments(family, theta, u, expected):
    decimal_count = len(str(expected).split(".")[1])
    log_density = float(compile_copula_density(family).eval(u, theta))
    assert round(log_density, decimal_count) == expected


@pytest.mark.parametrize("family", FAMILY_NAMES)
@pytest.mark.slow
def test_censored_mask_means_right_censoring_when_survival_is_false(family):
    # P(U0 in du, U1 > v, U2 > w) = d/du of C(u, 1, 1) - C(u, v, 1) - C(u, 1, w) + C(u, v, w).
    tree = build_node(family, 1.5, 2, build_node(family, 2.5, 0, 1))
    u, v, w = 0.4, 0.3, 0.6
    model = compile_tree(tree, lambda i, obs: ar.marginal(Uniform(), obs=obs[i]), survival=False)
    with mp.workdps(50):

        def cdf(*point):
            return compute_reference_copula(tree, map(mp.mpf, (1.5, 2.5)), list(map(mp.mpf, point)))

        expected = mp.diff(lambda u: u - cdf(u, v, 1) - cdf(u, 1, w) + cdf(u, v, w), u)

    def log_likelihood(censored_mask):
        return model.eval(
            np.array([u, v, w]), flatten_parameters(tree), censored_mask=censored_mask
        )

    censored_mask = np.array([False, True, True])
    log_likelihoods = [log_likelihood(censored_mask), jax.jit(log_likelihood)(censored_mask)]
    assert_close(log_likelihoods, [float(mp.log(expected))] * 2)


@pytest.mark.parametrize(
    "copula", [Clayton(0.7), Gumbel(2.5), Frank(1e-3), Frank(6.0), Frank(60.0)], ids=repr
)
def test_kendalls_tau_matches_quadrature(copula):
    # tau = 1 + 4 * the integral of phi(u) / phi'(u), where phi is the inverse generator.
    theta = mp.mpf(copula.theta)
    inverse_generator = {
        Clayton: lambda u: u**-theta - 1,
        Gumbel: lambda u: (-mp.log(u)) ** theta,
        Frank: lambda u: -mp.log(mp.expm1(-theta * u) / mp.expm1(-theta)),
    }[type(copula)]
    with mp.workdps(50):
        integral = mp.quad(
            lambda u: inverse_generator(u) / mp.diff(inverse_generator, u),
            [0, 0.1, 1],
            method="gauss-legendre",
            maxdegree=7,
        )
    assert copula.tau == pytest.approx(float(1 + 4 * integral), abs=1e-8)


@pytest.mark.parametrize("theta", [-290.0, -120.0, 290.0])
def test_bivariate_frank_derivatives_at_extreme_theta(bivariate_frank_model, theta):
    tree = build_node("frank", theta, 0, 1)
    rows = [[3.0, 3.0], [1.2, 0.36], [0.01, 0.02]] * 2
    censored_masks = [[0, 0]] * 3 + [[0, 1], [1, 1], [1, 0]]
    for row, censored_mask in zip(rows, censored_masks, strict=True):
        log_likelihood = functools.partial(
            bivariate_frank_model.eval, row, censored_mask=censored_mask
        )
        derivative_functions = (
            log_likelihood,
            jax.grad(log_likelihood),
            jax.hessian(log_likelihood),
        )
        reference_derivatives = compute_reference_derivatives(
            tree, [theta], row, censored_mask, 600
        )
        for function, expected in zip(derivative_functions, reference_derivatives, strict=True):
            assert_close(function(np.array([theta])), expected)
