"""Frailty distributions, on their own and as the root of a compiled model."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import atrisk as ar
from atrisk.frailties import Discrete, Gamma, InverseGaussian, LogNormal, PowerVariance, Stable
from atrisk.margins import Exponential, PiecewiseExponential, Weibull
from tests.support.reference import REFERENCE_DIRECTORY

REFERENCE_CASES = {
    case["name"]: case for case in json.loads((REFERENCE_DIRECTORY / "frailty.json").read_text())
}
FAST_CASE_NAMES = [
    "delayed-entry-stable-n9",
    "large-cluster-inverse-gaussian-n500",
    "large-variance-lognormal-n2",
    "many-intervals-gamma-n400",
    "tiny-entry-survival-discrete-n2",
    "zero-frailty-atom-discrete-n3",
]
FRAILTIES = [
    Gamma(0.8),
    InverseGaussian(1.5),
    LogNormal(0.9),
    Stable(0.6),
    PowerVariance(1.2, 0.3),
    Discrete([2.8, 0.3, 1.0], [0.2, 0.3, 0.5]),
]
FRAILTY_CLASSES = {type(frailty).__name__.casefold(): type(frailty) for frailty in FRAILTIES}

# The lower, upper and entry times of an exact, a right-censored and an interval-censored member.
CLUSTER_RECORDS = np.array([[0.4, 0.9, 0.3], [0.4, np.inf, 0.8], [0.1, 0.0, 0.2]])


def compile_frailty_model(build_frailty, template, margins=None):
    """Compile a model of one cluster with the frailty `build_frailty(parameters)`.

    `template` is an example of the parameters. An observation has the rows (lower, upper, entry),
    and a column for each of `margins`.
    """
    margins = margins or [Weibull(1.5, 1.0)] * 3

    def model(parameters, obs):
        return build_frailty(parameters)(
            ar.marginal(margin, lower=obs[0, i], upper=obs[1, i], entry=obs[2, i])
            for i, margin in enumerate(margins)
        )

    return ar.compile_model(model, template=template)


def build_three_point_frailty(x):
    return Discrete(jnp.array([0.0, x, 2.0]), jnp.array([0.2, 0.4 - x / 4, 0.4 + x / 4]))


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name in FAST_CASE_NAMES else pytest.mark.slow)
        for name in REFERENCE_CASES
    ],
)
def test_log_likelihood_matches_reference_case(name):
    case = REFERENCE_CASES[name]
    frailty_class = FRAILTY_CLASSES[case["frailty"]["law"].replace("_", "")]
    parameters = {key: np.array(value) for key, value in case["frailty"]["params"].items()}
    upper = [np.inf if time is None else time for time in case["upper"]]
    row = np.array([case["lower"], upper, case["entry"] or [0] * len(upper)])
    margins = [Weibull(**arguments) for arguments in case["margins"]]
    model = compile_frailty_model(lambda x: frailty_class(**x), parameters, margins)
    assert model.eval(row, parameters) == pytest.approx(case["loglik"], rel=1e-10, abs=1e-10)


def test_left_truncated_likelihood_is_ratio_of_integrals():
    # Hazards of 0.1 and 0.4 are equally probable. Entry is at 2, and the event is at 3.
    frailty = Discrete([0.1, 0.4], [0.5, 0.5])
    model = compile_frailty_model(lambda _: frailty, 0.0, [Exponential(1.0)])
    rows = np.array([[2, np.inf, 0], [3, 3, 0], [3, 3, 2]])[..., None]
    entry_probability, density, truncated_density = np.exp(model.eval(rows, 0.0))
    assert round(entry_probability, 4) == 0.6340
    assert round(density, 5) == 0.09728
    assert round(truncated_density, 4) == 0.1534
    # The integral of the ratios ignores that low frailties are more likely to enter.
    integral_of_ratios = np.mean([rate * np.exp(-rate * (3 - 2)) for rate in (0.1, 0.4)])
    assert integral_of_ratios == pytest.approx(0.1793, abs=1e-4)
    assert integral_of_ratios > 1.15 * truncated_density


@pytest.mark.parametrize(
    ("build_frailty", "parameter"),
    [
        pytest.param(Gamma, 0.7, marks=pytest.mark.slow),
        pytest.param(LogNormal, 2.5, marks=pytest.mark.slow),
        pytest.param(Stable, 0.6, marks=pytest.mark.slow),
        (build_three_point_frailty, 0.7),
    ],
)
def test_grad_hessian_and_vmap_match_direct_evaluation(build_frailty, parameter):
    model = compile_frailty_model(build_frailty, parameter)
    step = 1e-4
    backward_log_likelihood, value, forward_log_likelihood = (
        float(model.eval(CLUSTER_RECORDS, parameter + k * step)) for k in (-1, 0, 1)
    )
    compute_gradient = jax.grad(model.eval, 1)
    first_difference = (forward_log_likelihood - backward_log_likelihood) / (2 * step)
    assert compute_gradient(CLUSTER_RECORDS, parameter) == pytest.approx(first_difference, rel=1e-6)

    hessian = jax.jit(jax.jacfwd(compute_gradient, 1))(CLUSTER_RECORDS, parameter)
    second_difference = (forward_log_likelihood - 2 * value + backward_log_likelihood) / step**2
    assert hessian == pytest.approx(second_difference, rel=1e-4)

    batched_log_likelihoods = jax.vmap(model.eval, (0, None))(
        np.stack([CLUSTER_RECORDS] * 2), parameter
    )
    assert batched_log_likelihoods[1] == pytest.approx(value)


def test_gradient_with_respect_to_support_point_at_zero():
    # One event at 1 under a unit hazard: log(z exp(-z) / 2 + exp(-1) / 2) has derivative e at 0.
    model = compile_frailty_model(
        lambda z: Discrete(jnp.array([z, 1.0]), [0.5, 0.5]), 0.0, [Exponential(1.0)]
    )
    assert jax.grad(model.eval, 1)(np.array([[1.0], [1], [0]]), 0.0) == pytest.approx(np.e)


@pytest.mark.slow
@pytest.mark.parametrize(("alpha", "frailty_class"), [(0.0, Gamma), (0.5, InverseGaussian)])
def test_power_variance_matches_special_cases(alpha, frailty_class):
    exact_records = CLUSTER_RECORDS[[0, 0, 2]]
    power_variance_model = compile_frailty_model(lambda theta: PowerVariance(theta, alpha), 1.0)
    special_case_model = compile_frailty_model(frailty_class, 1.0)
    # The first input has interval censoring, and the second has a closed form.
    for rows in (np.stack([CLUSTER_RECORDS, exact_records]), exact_records):
        np.testing.assert_allclose(
            power_variance_model.eval(rows, 1.3), special_case_model.eval(rows, 1.3), 1e-10
        )


@pytest.mark.parametrize("frailty", FRAILTIES, ids=lambda frailty: frailty.title)
def test_discretization_reproduces_marginal_hazard_and_tau(frailty):
    @jax.jit
    def compute_summaries(frailty, cumhaz, log_increments):
        return (
            frailty.discretize(),
            frailty.log_marginal_cumhaz_increment(cumhaz, log_increments),
            frailty.log_mean_among_survivors(cumhaz + 1),
            frailty.tau,
        )

    (log_z, log_probs), log_marginal_increments, log_survivor_means, tau = jax.device_get(
        compute_summaries(frailty, np.array([0.0, 0.7]), np.log([2.0, 1e-3]))
    )
    z = np.exp(log_z)
    probs = np.exp(log_probs)

    survival = [probs @ np.exp(-z * cumhaz) for cumhaz in (0, 2, 0.7, 0.701)]
    expected_increments = -np.diff(np.log(survival))[::2]
    np.testing.assert_allclose(np.exp(log_marginal_increments), expected_increments, 1e-4)

    expected_mean = probs @ (z * np.exp(-z)) / (probs @ np.exp(-z))
    assert np.exp(log_survivor_means[0]) == pytest.approx(expected_mean, rel=1e-4)

    squared_relative_frailty_differences = np.tanh((log_z - log_z[:, None]) / 2) ** 2
    assert tau == pytest.approx(probs @ squared_relative_frailty_differences @ probs, 1e-3)


@pytest.mark.parametrize(
    ("frailty", "scipy_distribution"),
    [(Gamma(2.0), stats.gamma(0.5, scale=2)), (Stable(0.5), stats.levy(scale=0.5))],
    ids=["gamma", "stable"],
)
def test_quantiles_match_scipy(frailty, scipy_distribution):
    p = np.array([0.001, 0.05, 0.5, 0.95, 0.999])
    log_quantiles = jax.jit(lambda frailty: frailty.log_quantile(p))(frailty)
    np.testing.assert_allclose(np.exp(log_quantiles), scipy_distribution.ppf(p), 2e-3)


def test_samples_match_tau_and_joint_survival():
    model = compile_frailty_model(Gamma, 2.0)
    times = np.asarray(model.sample(jax.random.key(0), 20_000, 2.0))[:, 0]
    joint_survival = (1 + 2 * 3) ** -0.5
    assert stats.kendalltau(*times.T[:2])[0] == pytest.approx(0.5, abs=0.015)
    assert (times > 1).all(1).mean() == pytest.approx(joint_survival, abs=0.012)
    assert np.exp(model.log_survival(np.ones((3, 3)), 2.0)) == pytest.approx(joint_survival)


def test_accepts_margin_with_list_parameters():
    margin = PiecewiseExponential([1.0], [0.0, np.log(2)])  # H(2) = 3
    model = compile_frailty_model(Gamma, 1.0, [margin, margin])
    assert model.eval([[2, 2], [np.inf] * 2, [0, 0]], 1.0) == pytest.approx(-np.log(7))


@pytest.mark.parametrize(
    ("build_frailty", "message"),
    [
        (lambda _: Gamma(-1.0), r"Gamma\(-1.0\) is not a distribution"),
        (lambda _: Discrete([1, 2], [0.5, 0.6]), "sum to 1"),
        (lambda _: Discrete([1, 2], [1.0]), "lists of equal length"),
        (lambda _: lambda leaves: ar.copulas.Clayton(1.0)([Gamma(1.0)(leaves)]), "is the root"),
    ],
)
def test_rejects_invalid_frailty(build_frailty, message):
    with pytest.raises(ar.ModelError, match=message):
        compile_frailty_model(build_frailty, 0.0).eval(CLUSTER_RECORDS[[0, 0, 2]], 0.0)
