"""`log_likelihood`: independent censored and left-truncated records under one margin."""

import math
from math import inf

import jax
import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import atrisk as ar
from atrisk.margins import Exponential, Margin, Uniform, Weibull, positive


class LogLogistic(Margin):
    shape: float = positive()

    def log_survival(self, t):
        return -jax.nn.softplus(self.shape * jax.numpy.log(t))


MARGINS = [Exponential(0.7), Weibull(0.6, 2.0), Weibull(3, 1), Uniform(0, 5), LogLogistic(1.5)]


@pytest.fixture(scope="module")
def exponential_model():
    def build_leaf(rate, obs):
        return ar.marginal(Exponential(rate), lower=obs[0], upper=obs[1])

    return ar.compile_model(build_leaf, template=1.0)


def compute_weibull_log_likelihood(shape, lower, upper, entry=0.0):
    return ar.log_likelihood(Weibull(shape, 1.0), lower=lower, upper=upper, entry=entry)


@jax.jit
def compute_weibull_derivatives(shape, lower, upper):
    """Return the log-likelihood and its first two derivatives in `shape`."""
    return [
        compute_weibull_log_likelihood(shape, lower, upper),
        jax.grad(compute_weibull_log_likelihood)(shape, lower, upper),
        jax.hessian(compute_weibull_log_likelihood)(shape, lower, upper),
    ]


@pytest.mark.parametrize(
    ("rate", "lower", "upper", "probability"),
    [
        (0.2, 4, inf, 0.4493),  # exp(-0.8)
        (0.2, 0, 2, 0.3297),  # 1 - exp(-0.4)
        (0.2, 2, 5, 0.3024),  # exp(-0.4) - exp(-1)
        (0.1, 2, 6, 0.2699),  # exp(-0.2) - exp(-0.6)
    ],
)
def test_exponential_matches_closed_form(exponential_model, rate, lower, upper, probability):
    log_likelihood = ar.log_likelihood(Exponential(rate), lower=lower, upper=upper)
    assert round(math.exp(log_likelihood), 4) == probability
    assert exponential_model.eval([lower, upper], rate) == pytest.approx(log_likelihood)


def test_each_censoring_type_with_delayed_entry_matches_closed_form():
    # S(t) = 1 / (1 + t) and entry at 1, so each is divided by 1/2. Exact at 3: f = 1/16.
    # Right-censored at 3: 1/4. In (2, 3]: 1/3 - 1/4. Left-censored at 3, which means in (1, 3]:
    # 1/2 - 1/4. Right-censored at entry: 1/2.
    lower, upper = np.array([[3, 3], [3, inf], [2, 3], [0, 3], [1, inf]]).T
    log_likelihoods = ar.log_likelihood(LogLogistic(1), lower=lower, upper=upper, entry=1)
    np.testing.assert_allclose(np.exp(log_likelihoods), [1 / 8, 1 / 2, 1 / 6, 1 / 2, 1], rtol=1e-14)


@pytest.mark.parametrize("margin", MARGINS, ids=repr)
@given(
    cut_points=st.sets(st.floats(0.5, 4.5), min_size=3, max_size=3),
    entry=st.sampled_from([0, 0.4]),
)
def test_probabilities_of_a_partition_sum_to_one(margin, cut_points, entry):
    bounds = np.array([0, *sorted(cut_points), inf])
    log_likelihoods = ar.log_likelihood(margin, lower=bounds[:-1], upper=bounds[1:], entry=entry)
    assert np.exp(log_likelihoods).sum() == pytest.approx(1, rel=1e-12)


@pytest.mark.parametrize("margin", MARGINS, ids=repr)
def test_narrow_interval_probability_converges_to_density(margin):
    width = 2.0**-40
    log_likelihood = ar.log_likelihood(margin, lower=1.5, upper=1.5 + width)
    assert log_likelihood - math.log(width) == pytest.approx(float(margin.log_prob(1.5)), abs=1e-10)


@pytest.mark.parametrize(
    ("lower", "upper"),
    [
        (0, 1e-100),
        (1e-301, 1e-300),
        (1e-100, 1e-100),
        (200, 201),
        (1e4, 1e4),
        (1e4, inf),
        (1, 1 + 1e-9),
        (1, 1.00006),
    ],
)
def test_weibull_derivatives_match_mpmath_for_extreme_records(lower, upper):
    def compute_reference_log_likelihood(shape):
        lower_cumhaz = mp.mpf(lower) ** shape
        upper_cumhaz = mp.mpf(upper) ** shape
        if lower == upper:
            return mp.log(shape * lower_cumhaz / lower) - lower_cumhaz
        return mp.log(-mp.expm1(lower_cumhaz - upper_cumhaz)) - lower_cumhaz

    with mp.workdps(60):
        expected = [
            float(mp.diff(compute_reference_log_likelihood, 1.5, order)) for order in range(3)
        ]
    actual = compute_weibull_derivatives(1.5, float(lower), float(upper))
    np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-10)


def test_right_censoring_at_zero_has_zero_value_and_derivatives():
    def evaluate_log_likelihood(shape):
        return ar.log_likelihood(Weibull(shape, 2.0), lower=0.0, upper=inf)

    assert (
        evaluate_log_likelihood(0.5),
        jax.grad(evaluate_log_likelihood)(0.5),
        jax.hessian(evaluate_log_likelihood)(0.5),
    ) == (0, 0, 0)


@pytest.mark.parametrize(
    ("lower", "upper", "entry", "message"),
    [
        (-1, 2, 0, "negative time"),
        (inf, inf, 0, "infinite time"),
        (3, 2, 0, "lower bound above"),
        (2, 2, 2, "at or before entry"),
        (1, 2, 3, "at or before entry"),
        (math.nan, 2, 0, "missing time"),
        (0, 0, 0, "above 0"),
    ],
)
def test_invalid_record_raises_eagerly_and_is_nan_under_jit(lower, upper, entry, message):
    records = np.array([[1, lower], [1, upper], [0, entry]], float)
    with pytest.raises(ar.DataError, match=rf"(?s)(?=1 of 2 rows)(?=.*row 1: lower=).*{message}"):
        compute_weibull_log_likelihood(2.0, *records)
    log_likelihoods = jax.jit(compute_weibull_log_likelihood)(2.0, *records)
    assert np.isnan(log_likelihoods).tolist() == [False, True]


def test_rejects_parameter_out_of_range():
    with pytest.raises(ar.ModelError, match=r"Weibull\(shape=-1.0"):
        ar.log_likelihood(Weibull(-1, 1), lower=1, upper=inf)
