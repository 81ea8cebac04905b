"""Sampling through frailties, against Laplace transforms, Kendall's tau and the copula's cdf."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import atrisk as ar
from atrisk import copulas, frailties
from atrisk.copulas import AMH, BB1, BB3, BB6, BB7, Clayton, Frank, Gumbel, Joe, OuterPower
from atrisk.likelihood.frailty_sampling import TreeTopology, sample_tree_cumhaz
from atrisk.margins import Exponential, LogNormal, Uniform, Weibull
from atrisk.numerics.continuous_variates import sample_log_tilted_stable
from atrisk.numerics.discrete_variates import sample_log_sibuya_sum

RANDOM_KEY = jax.random.key(0)
SAMPLE_COUNT = 20_000
# Leaf 0 is under the root, and leaves 1 to 4 are in pairs under its two children.
TOPOLOGY = TreeTopology([-1, 0, 0], [0, 1, 1], np.array([0, 1, 1, 2, 2]))
MIXTURE = copulas.ExponentialMixture(np.array([0.0, 1.0, -1.0]), np.array([0.0, 2.0, 5.0]))


def assert_mean_is_consistent(draws, expected):
    standard_error = np.std(draws, axis=-1) / np.sqrt(np.shape(draws)[-1])
    np.testing.assert_array_less(np.abs(np.mean(draws, -1) - expected), 4.5 * standard_error + 1e-9)


@pytest.mark.parametrize("alpha", [1e-12, 1e-3, 0.2, 0.5, 0.9, 0.999])
@pytest.mark.parametrize("mean", [0.05, 1.0, 3.0, 100.0, 1e8])
def test_tilted_stable_matches_laplace_transform(alpha, mean):
    log_mass = np.full(SAMPLE_COUNT, np.log(mean / alpha))
    variates = np.exp(sample_log_tilted_stable(np.random.default_rng(0), log_mass, alpha))
    # The transform is taken about the mean, on the scale of the standard deviation.
    t = np.array([0.2, 1.0])[:, None] / np.sqrt(mean * (1 - alpha) + 1)
    log_expected = mean * (t - np.expm1(alpha * np.log1p(t)) / alpha)
    assert_mean_is_consistent(np.exp(-t * (variates - mean)), np.exp(log_expected[:, 0]))


@pytest.mark.parametrize("alpha", [0.1, 0.5, 0.8, 0.99])
@pytest.mark.parametrize("count", [1, 32, 33, 200, 1e7, 1e20])
def test_sibuya_sum_matches_generating_function(alpha, count):
    log_count = np.full(SAMPLE_COUNT // 4, np.log(count))
    log_sums = sample_log_sibuya_sum(np.random.default_rng(0), log_count, alpha)
    x = np.array([0.1, 0.5, 0.9])[:, None] / max(count / 3, 1)  # (1 - s)^alpha
    log_minus_log_s = np.log(-np.log1p(-(x ** (1 / alpha))))
    powers = np.exp(-np.exp(np.minimum(log_sums + log_minus_log_s, 100)))
    assert_mean_is_consistent(powers, np.exp(count * np.log1p(-x[:, 0])))


@pytest.mark.parametrize(
    ("parent", "child", "parent_tau", "child_tau"),
    [
        (Clayton(0.5), Clayton(3.0), 0.2, 0.6),
        (Clayton(1e-9), Clayton(2.0), 0.0, 0.5),
        (Clayton(0.0), Clayton(0.0), 0.0, 0.0),
        (Clayton(2.0), Clayton(2 + 1e-15), 0.5, 0.5),
        (Clayton(8.0), Clayton(1e6), 0.8, 1.0),
        (Clayton(1e6), Clayton(1e6), 1.0, 1.0),
        (Gumbel(1.25), Gumbel(4.0), 0.2, 0.75),
        (Gumbel(1e5), Gumbel(1e6), 1.0, 1.0),
        (Gumbel(1.0), Frank(5.0), 0.0, 0.4567),
        (Frank(0.5), Frank(10.0), 0.0554, 0.6658),
        (Frank(1e-12), Frank(1e-10), 0.0, 0.0),
        (Frank(5.0), Frank(10.0), 0.4567, 0.6658),
        (Frank(100.0), Frank(300.0), 0.9607, 0.9867),
        (Joe(2.0), Joe(5.0), 0.3551, 0.6772),
        (Joe(5.0), Joe(1e6), 0.6772, 1.0),
        (Joe(1e5), Joe(1e6), 1.0, 1.0),
        (AMH(0.5), AMH(0.9), 0.1288, 0.2782),
        (AMH(0.9), AMH(1 - 1e-12), 0.2782, 1 / 3),
        (AMH(0.5), Clayton(2.0), 0.1288, 0.5),
        (AMH(0.5), BB1(2.0, 2.0), 0.1288, 0.75),
        (Clayton(0.5), BB1(2.0, 2.0), 0.2, 0.75),
        (BB1(2.0, 1.25), BB1(2.0, 2.0), 0.6, 0.75),
        (BB6(2.0, 1.25), BB6(2.0, 2.0), 0.4841, 0.6775),
        (OuterPower(Frank(5.0), 1.25), OuterPower(Frank(5.0), 2.0), 0.5654, 0.7284),
        (Gumbel(1.25), OuterPower(Gumbel(2.0), 2.0), 0.2, 0.75),
        (Gumbel(1.25), BB3(2.0, 1.0), 0.2, None),
        (BB7(2.0, 0.5), BB7(2.0, 3.0), None, None),
        (copulas.InverseGaussian(0.5), copulas.InverseGaussian(6.0), None, None),
        (Clayton(0.0), copulas.PowerVariance(3.0, 0.2), 0.0, None),
        (MIXTURE, OuterPower(MIXTURE, 2.0), None, None),
    ],
    ids=str,
)
def test_nested_sample_has_uniform_margins_and_expected_tau(parent, child, parent_tau, child_tau):
    cumhaz = sample_tree_cumhaz(np.random.default_rng(1), TOPOLOGY, [parent, child, child], 10_000)
    assert min(stats.kstest(leaf_cumhaz, "expon").pvalue for leaf_cumhaz in cumhaz) > 1e-4
    expected_taus = [
        float(jax.jit(lambda copula: copula.tau)(copula)) if tau is None else tau
        for copula, tau in ((parent, parent_tau), (child, child_tau))
    ]
    taus = [stats.kendalltau(cumhaz[i], cumhaz[j]).statistic for i, j in ((0, 1), (2, 3), (3, 4))]
    # The standard error is at most 0.0067.
    np.testing.assert_allclose(taus, np.array(expected_taus)[[0, 0, 1]], atol=0.02)


def compile_three_levels(family, margin=None):
    def build_tree(thetas, obs):
        a, b, c, d = (ar.marginal(margin or Uniform(), obs=cell) for cell in obs[:4])
        return family(thetas[0])([a, family(thetas[1])([b, family(thetas[2])([c, d])])])

    return ar.compile_model(build_tree, template=np.zeros(3))


@pytest.mark.parametrize(
    ("family", "thetas"),
    [
        (Clayton, [0.3, 1.0, 4.0]),
        (Gumbel, [1.3, 2.0, 3.0]),
        (Frank, [3.0, 6.0, 9.0]),
        (Joe, [2.0, 3.0, 4.0]),
        (AMH, [0.3, 0.6, 0.9]),
    ],
)
def test_sample_matches_cdf(family, thetas):
    model = compile_three_levels(family)
    rows = np.asarray(model.sample(RANDOM_KEY, SAMPLE_COUNT, np.array(thetas)))
    points = np.random.default_rng(0).beta(1.5, 0.7, (20, 4))
    expected = np.exp(model.log_cdf(points, np.array(thetas)))
    assert_mean_is_consistent((rows <= points[:, None]).all(-1), expected)


@pytest.mark.parametrize(
    ("frailty", "exponent"),
    [
        (frailties.Gamma(50.0), lambda t: np.log1p(50 * t) / 50),
        (frailties.InverseGaussian(2.0), lambda t: (np.sqrt(1 + 4 * t) - 1) / 2),
        (frailties.PowerVariance(3.0, 0.25), lambda t: (1 + 4 * t) ** 0.25 - 1),
        (frailties.Stable(0.02), lambda t: t**0.02),
        (frailties.Stable(1.0), lambda t: t),
        (frailties.Discrete([0, 2], [0.25, 0.75]), lambda t: -np.log(0.25 + 0.75 * np.exp(-2 * t))),
    ],
    ids=["gamma", "inverse_gaussian", "power_variance", "stable", "constant", "discrete"],
)
def test_frailty_draws_match_laplace_transform(frailty, exponent):
    log_frailties = frailty.sample_log_frailties(np.random.default_rng(0), SAMPLE_COUNT)
    t = np.array([0.1, 1.0, 3.0])
    transforms = np.exp(-t[:, None] * np.exp(np.minimum(log_frailties, 100)))
    assert_mean_is_consistent(transforms, np.exp(-exponent(t)))


def test_gamma_frailty_draws_reach_below_float_range():
    # P(z < x) = (x / theta)^(1 / theta) / Gamma(1 + 1 / theta) for a small x, so log z is almost
    # -theta times a standard exponential.
    log_frailties = frailties.Gamma(1e6).sample_log_frailties(np.random.default_rng(0), 5000)
    assert stats.kstest(-log_frailties / 1e6, "expon").pvalue > 0.001


def test_sample_depends_only_on_key_under_transformations():
    model = compile_three_levels(Clayton, Weibull(2.0, 3.0))
    thetas = np.array([0.3, 1.0, 4.0])
    keys = jax.random.split(RANDOM_KEY)
    expected = [model.sample(key, 5, thetas, method="marshall_olkin") for key in keys]
    assert not np.allclose(*expected)
    np.testing.assert_array_equal(
        model.sample(jax.random.key_data(keys[0]), 5, thetas), expected[0]
    )
    sample_batch = jax.jit(jax.vmap(lambda key, thetas: model.sample(key, 5, thetas), (0, None)))
    np.testing.assert_allclose(sample_batch(keys, thetas), expected, 1e-13)
    assert np.isnan(sample_batch(keys, thetas[::-1])).all()


def compile_pair(build_dependence, build_margin=lambda _: Uniform()):
    def build_tree(params, obs):
        leaves = (ar.marginal(build_margin(params[1]), obs=cell) for cell in obs[:2])
        return build_dependence(params[0])(leaves)

    return ar.compile_model(build_tree, template=np.zeros(2))


def test_negative_dependence_is_sampled_by_inversion():
    rows = compile_pair(Clayton).sample(RANDOM_KEY, 3000, np.array([-0.5, 0.0]))
    assert stats.kendalltau(*np.transpose(rows)).statistic == pytest.approx(-1 / 3, abs=0.035)


@pytest.mark.slow
def test_negative_dependence_gives_same_sample_under_jit():
    model = compile_pair(Frank)
    sample_rows = jax.jit(lambda params: model.sample(RANDOM_KEY, 5, params))
    for params in np.array([[-3.0, 0.0], [3.0, 0.0]]):
        np.testing.assert_allclose(sample_rows(params), model.sample(RANDOM_KEY, 5, params), 1e-7)


def test_copula_sample_has_unbiased_gradient():
    # Under Clayton(1), C = u v / (u + v - u v). E[U V] is the integral of C over the unit square.
    model = compile_pair(Clayton)
    gradient = jax.grad(lambda params: model.sample(RANDOM_KEY, 4000, params).prod(1).mean())
    u, v = np.meshgrid(*[np.arange(0.5, 400) / 400] * 2)
    means = [((u**-theta + v**-theta - 1) ** (-1 / theta)).mean() for theta in (0.999, 1.001)]
    assert gradient(jnp.ones(2))[0] == pytest.approx(np.diff(means)[0] / 0.002, rel=0.1)


def test_frailty_sample_has_unbiased_gradient():
    # log T = log E - log z - log rate, and log z = sigma N, so E[log(T)^2] has derivative 2 sigma.
    model = compile_pair(frailties.LogNormal, Exponential)

    def compute_mean_square(params):
        return (jnp.log(model.sample(RANDOM_KEY, SAMPLE_COUNT, params)) ** 2).mean()

    gradient = jax.grad(compute_mean_square)(jnp.array([1.5, 1.0]))
    np.testing.assert_allclose(gradient, [3.0, 2 * np.euler_gamma], atol=0.12)


@pytest.mark.parametrize("survival", [False, True])
def test_sample_inverts_each_margin(survival):
    margins = [
        Weibull(0.5, 9.0),
        LogNormal(1.0, 2.0),
        Uniform(2, 5),
        Exponential(3.0),
        Weibull(2.0),
    ]
    distributions = [
        stats.weibull_min(0.5, scale=9),
        stats.lognorm(2, scale=np.e),
        stats.uniform(2, 3),
        stats.expon(scale=1 / 3),
        stats.weibull_min(2),
    ]

    def sample_columns(margins):
        def build_tree(theta, obs):
            return Gumbel(theta)(ar.marginal(m, obs=obs[index]) for index, m in enumerate(margins))

        model = ar.compile_model(build_tree, template=0.0, survival=survival)
        return np.transpose(model.sample(RANDOM_KEY, 50, 2.0))

    times = sample_columns(margins)
    cdfs = [distribution.cdf(t) for distribution, t in zip(distributions, times, strict=True)]
    np.testing.assert_allclose(cdfs, sample_columns([Uniform()] * 5), 1e-9)


@pytest.mark.parametrize(
    ("build_dependence", "params", "message"),
    [
        (Gumbel, [0.5, 1.0], "theta must be between 1"),
        (Clayton, [np.nan, 1.0], "theta must be between 0"),
        (frailties.Gamma, [-1.0, 1.0], "not a distribution"),
        (frailties.Gamma, [1.0, -1.0], "rate"),
        (Clayton, [1.0, -1.0], "rate"),
    ],
)
def test_sample_rejects_invalid_parameters(build_dependence, params, message):
    with pytest.raises(ar.ModelError, match=message):
        compile_pair(build_dependence, Exponential).sample(RANDOM_KEY, 5, np.array(params))
