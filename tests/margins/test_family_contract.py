"""The log-likelihood of every parametric family, for every type of censoring and truncation."""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest

from atrisk.margins import Margin, positive
from atrisk.models.parametric.batch_derivatives import KernelInputs, KernelSignature
from atrisk.models.parametric.batches import IndependentLikelihood, IntervalFlags, PaddedRecords
from atrisk.models.parametric.custom_families import build_custom_family
from atrisk.models.parametric.family_lookup import FAMILIES

INF = math.inf


class Burr(Margin):
    shape: float = positive()
    scale: float = positive()

    def log_survival(self, t):
        return -2 * jax.nn.softplus(self.shape * jnp.log(t / self.scale))


# Each compute_*_tails function returns the survival function and the cdf, in mpmath.


def compute_tails_from_cumhaz(cumhaz):
    return mp.exp(-cumhaz), -mp.expm1(-cumhaz)


def compute_exponential_tails(t, log_rate):
    return compute_tails_from_cumhaz(t * mp.exp(log_rate))


def compute_weibull_tails(t, log_scale, log_shape):
    return compute_tails_from_cumhaz((t / mp.exp(log_scale)) ** mp.exp(log_shape))


def compute_weibull_cure_tails(t, log_scale, log_shape, cure_log_odds):
    survival, cdf = compute_weibull_tails(t, log_scale, log_shape)
    uncured_probability = 1 / (1 + mp.exp(cure_log_odds))
    return 1 - uncured_probability + uncured_probability * survival, uncured_probability * cdf


def compute_lognormal_tails(t, mu, log_sigma):
    w = (mp.log(t) - mu) / mp.exp(log_sigma)
    return mp.ncdf(-w), mp.ncdf(w)


def compute_loglogistic_tails(t, mu, log_sigma):
    odds = mp.exp((mp.log(t) - mu) / mp.exp(log_sigma))
    return 1 / (1 + odds), odds / (1 + odds)


def compute_gompertz_tails(t, log_rate, shape):
    return compute_tails_from_cumhaz(mp.exp(log_rate) * mp.expm1(shape * t) / shape)


def compute_piecewise_tails(t, log_rate, log_hazard_ratio):
    relative_cumhaz = min(t, 1.25) + mp.exp(log_hazard_ratio) * max(t - 1.25, 0)
    return compute_tails_from_cumhaz(mp.exp(log_rate) * relative_cumhaz)


def compute_spline_tails(t, *gammas):
    x = mp.log(t)
    first_knot, interior_knot, last_knot = -1, mp.mpf(0.25), 1
    weight = (last_knot - interior_knot) / (last_knot - first_knot)
    truncated_cubes = [max(x - knot, 0) ** 3 for knot in (interior_knot, first_knot, last_knot)]
    cubic_basis_term = (
        truncated_cubes[0] - weight * truncated_cubes[1] - (1 - weight) * truncated_cubes[2]
    )
    return compute_tails_from_cumhaz(
        mp.exp(gammas[0] + gammas[1] * x + gammas[2] * cubic_basis_term)
    )


def compute_odds_spline_tails(t, *gammas):
    # The odds are the cumulative hazard of the same spline on the hazard scale.
    survival, cdf = compute_spline_tails(t, *gammas)
    odds = -mp.log(survival) if survival < 0.5 else -mp.log1p(-cdf)
    return 1 / (1 + odds), odds / (1 + odds)


def compute_burr_tails(t, log_hazard_ratio, log_shape, log_scale):
    baseline_cumhaz = 2 * mp.log1p((t / mp.exp(log_scale)) ** mp.exp(log_shape))
    return compute_tails_from_cumhaz(mp.exp(log_hazard_ratio) * baseline_cumhaz)


def compute_standard_gamma_tails(shape, x):
    survival = mp.gammainc(shape, x, mp.inf, regularized=True)
    return survival, mp.gammainc(shape, 0, x, regularized=True)


def compute_gamma_tails(t, log_scale, log_shape):
    return compute_standard_gamma_tails(mp.exp(log_shape), t / mp.exp(log_scale))


def compute_gengamma_tails(t, mu, log_sigma, q):
    w = (mp.log(t) - mu) / mp.exp(log_sigma)
    upper_tail, lower_tail = compute_standard_gamma_tails(q**-2, mp.exp(q * w) / q**2)
    return (upper_tail, lower_tail) if q > 0 else (lower_tail, upper_tail)


# A family, its parameters on their link scales, and its reference tail probabilities.
FAMILY_CASES = {
    "exponential": (FAMILIES["exponential"]("ph"), [0.3], compute_exponential_tails),
    "weibull": (FAMILIES["weibull"]("aft"), [0.3, 0.4], compute_weibull_tails),
    "lognormal": (FAMILIES["lognormal"]("aft"), [0.3, -2.0], compute_lognormal_tails),
    "loglogistic": (FAMILIES["loglogistic"]("aft"), [0.3, -2.0], compute_loglogistic_tails),
    "gompertz": (FAMILIES["gompertz"]("ph"), [-0.3, 0.05], compute_gompertz_tails),
    "gompertz decreasing": (FAMILIES["gompertz"]("ph"), [-0.3, -0.3], compute_gompertz_tails),
    "piecewise": (FAMILIES["piecewise"]("ph", knots=(1.25,)), [0.3, -0.5], compute_piecewise_tails),
    "spline": (
        FAMILIES["spline"]("ph", knots=(-1.0, 0.25, 1.0)),
        [0.1, 1.3, 0.1],
        compute_spline_tails,
    ),
    "odds spline": (
        FAMILIES["spline"]("po", knots=(-1.0, 0.25, 1.0)),
        [0.1, 1.3, 0.1],
        compute_odds_spline_tails,
    ),
    "weibull cure": (
        FAMILIES["weibull"]("aft", cure=True),
        [0.3, -0.1, -0.5],
        compute_weibull_cure_tails,
    ),
    "custom": (build_custom_family(Burr)("ph"), [0.3, 0.4, 0.2], compute_burr_tails),
    "gamma": (FAMILIES["gamma"]("aft"), [0.3, 1.9], compute_gamma_tails),
    "gengamma": (FAMILIES["gengamma"]("aft"), [0.3, -0.4, 0.8], compute_gengamma_tails),
    "gengamma negative": (FAMILIES["gengamma"]("aft"), [0.3, 1.0, -0.3], compute_gengamma_tails),
}
FAMILY_NAMES = [
    pytest.param(name, marks=[pytest.mark.slow] if "gamma" in name else []) for name in FAMILY_CASES
]

# A record is (lower, upper, left truncation time, right truncation time).
TRUNCATION_WINDOWS = [(0, INF), (0.4, INF), (0, 7.0), (0.4, 7.0)]
EXHAUSTIVE_DISJOINT_INTERVALS = [
    (max(lower, entry), min(upper, right_truncation), entry, right_truncation)
    for entry, right_truncation in TRUNCATION_WINDOWS
    for lower, upper in itertools.pairwise([0, 0.5, 1.5, 4.0, INF])
]
NARROW_INTERVAL_WIDTH = 2.0**-40
EXACT_AND_NARROW_RECORDS = [
    (1.5, 1.5 + width, *window)
    for window in TRUNCATION_WINDOWS
    for width in (0, NARROW_INTERVAL_WIDTH)
]
TAIL_RECORDS = [
    *[(0, 1e-12, 0, INF), (1e-13, 1e-12, 0, INF), (1e-12, 1e-12, 0, INF), (1e-13, 1e-13, 0, 1e-12)],
    *[(300, 300, 0, INF), (300, INF, 0, INF), (300, 301, 0, INF), (300, 300.001, 0, INF)],
    *[(301, 301, 300, INF), (300.5, 301, 300, 302), (0, INF, 0, INF), (2, INF, 2, INF)],
]
RECORDS = [*EXHAUSTIVE_DISJOINT_INTERVALS, *EXACT_AND_NARROW_RECORDS, *TAIL_RECORDS]

# The records that are compared with mpmath: those truncated on both sides, and the extreme ones.
REFERENCE_RECORD_INDICES = [
    *range(12, 16),
    *range(len(RECORDS) - len(TAIL_RECORDS) - 2, len(RECORDS)),
]


def compute_reference_log_likelihood(compute_tails, record, *parameters):
    lower, upper, entry, right_truncation = record

    def evaluate_tails(t):
        if t == 0:
            return 1, 0
        return (0, 1) if t == INF else compute_tails(mp.mpf(t), *parameters)

    def compute_interval_probability(start, end):
        start_survival, start_cdf = evaluate_tails(start)
        end_survival, end_cdf = evaluate_tails(end)
        return start_survival - end_survival if start_survival < 0.5 else end_cdf - start_cdf

    if lower < upper:
        likelihood = compute_interval_probability(lower, upper)
    else:
        step = mp.mpf(10) ** -40 * lower
        likelihood = compute_interval_probability(lower - step, lower) / step
    return mp.log(likelihood / compute_interval_probability(entry, right_truncation))


@functools.cache
def compile_derivatives(family, parameter_count):
    """Return a function that maps the `parameter_count` parameters of `family` to derivatives.

    It returns the log-likelihood of each observation in `RECORDS`, its gradient and its Hessian.
    """
    padded_records = PaddedRecords(*np.array(RECORDS, float).T[:, None])
    kernel_signature = KernelSignature(
        IndependentLikelihood(IntervalFlags(True, True), IntervalFlags(True, False)),
        (True,) * parameter_count,
    )

    def compute_log_likelihoods(linear_predictors):
        return jnp.subtract(
            *kernel_signature.compute_log_probabilities(
                linear_predictors,
                jnp.zeros(0),
                KernelInputs(family, padded_records, (), None, None),
            )
        )

    def compute_gradients_and_values(linear_predictors):
        return jax.grad(lambda linear_predictors: compute_log_likelihoods(linear_predictors).sum())(
            linear_predictors
        ), compute_log_likelihoods(linear_predictors)

    @jax.jit
    def compute_derivatives(parameters):
        linear_predictors = jnp.tile(parameters[:, None, None], len(RECORDS))
        tangents = np.eye(parameter_count)[..., None, None] * np.ones(linear_predictors.shape)
        gradients, hessians, values = jax.vmap(
            lambda tangent: jax.jvp(
                compute_gradients_and_values, (linear_predictors,), (tangent,), has_aux=True
            )
        )(tangents)
        return values[0], gradients[0], hessians

    return compute_derivatives


@pytest.mark.parametrize("name", FAMILY_NAMES)
def test_log_likelihood_and_derivatives_match_reference(name):
    family, parameters, compute_tails = FAMILY_CASES[name]
    parameter_count = len(parameters)
    derivatives = jax.device_get(compile_derivatives(family, parameter_count)(np.array(parameters)))

    split_indices = np.cumsum([len(EXHAUSTIVE_DISJOINT_INTERVALS), len(EXACT_AND_NARROW_RECORDS)])
    partition_log_likelihoods, exact_and_narrow_log_likelihoods, _ = np.split(
        derivatives[0], split_indices
    )
    total_probabilities = (
        np.exp(partition_log_likelihoods).reshape(len(TRUNCATION_WINDOWS), -1).sum(1)
    )
    np.testing.assert_allclose(total_probabilities, 1, rtol=1e-12)
    log_densities, log_narrow_probabilities = exact_and_narrow_log_likelihoods.reshape(-1, 2).T
    np.testing.assert_allclose(
        log_narrow_probabilities - math.log(NARROW_INTERVAL_WIDTH), log_densities, atol=1e-9
    )

    derivative_multi_indices = [
        x for x in itertools.product(range(3), repeat=parameter_count) if sum(x) <= 2
    ]
    # A survival function that tends to a positive limit cancels in the tail.
    precision_digits = 290 if name in ("gompertz decreasing", "weibull cure") else 90
    with mp.workdps(precision_digits):
        exact_parameters = [mp.mpf(x) for x in parameters]
        for record_index in REFERENCE_RECORD_INDICES:
            record = RECORDS[record_index]
            reference_function = functools.partial(
                compute_reference_log_likelihood, compute_tails, record
            )
            # A truncated record is a difference of two logs, and inherits their rounding error.
            untruncated_log_likelihood = compute_reference_log_likelihood(
                compute_tails, (*record[:2], 0, INF), *exact_parameters
            )
            tolerance = 1e-8 + 1e-10 * float(abs(untruncated_log_likelihood))
            for multi_index in derivative_multi_indices:
                parameter_indices = tuple(np.repeat(np.arange(parameter_count), multi_index))
                actual = derivatives[sum(multi_index)][parameter_indices].ravel()[record_index]
                expected = mp.diff(
                    reference_function, exact_parameters, multi_index, h=mp.mpf(10) ** -15
                )
                assert actual == pytest.approx(float(expected), rel=1e-8, abs=tolerance), (
                    f"record {record}, derivative {multi_index}"
                )
