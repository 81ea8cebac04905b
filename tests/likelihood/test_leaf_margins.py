"""Third-party and user-defined margins, and the rejection of discrete ones."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import distributions
from scipy import stats

import atrisk as ar
from atrisk.copulas import Clayton, Gumbel
from atrisk.margins import Exponential, Margin, Weibull, positive
from tests.support.copula_trees import CUSTOM_FAMILIES, assert_close, compile_flat_copula


class CdfOnlyWeibull:
    """A Weibull distribution with no survival function, so that 1 - cdf is 0 in the tail."""

    def __init__(self, shape, scale):
        self.shape = shape
        self.scale = scale

    def cdf(self, t):
        return -jnp.expm1(-((t / self.scale) ** self.shape))

    def log_prob(self, t):
        z = t / self.scale
        return jnp.log(self.shape / self.scale) + (self.shape - 1) * jnp.log(z) - z**self.shape


class Geometric:
    """A distribution on the multiples of `spacing`, which does not declare itself discrete."""

    def __init__(self, spacing):
        self.spacing = spacing

    def log_prob(self, t):
        return jnp.log(0.3) + t / self.spacing * jnp.log(0.7)

    def cdf(self, t):
        return jnp.maximum(1 - 0.7 ** (jnp.floor(t / self.spacing) + 1), 0.0)


class DiscreteExponential(Margin):
    rate: float = positive()

    def log_survival(self, t):
        return -self.rate * jnp.floor(t)

    def log_hazard(self, t):
        return jnp.log(jnp.expm1(self.rate)) + 0 * t


@pytest.mark.slow
def test_custom_frank_with_tensorflow_probability_margins_matches_reference(tfd):
    margin = tfd.Weibull(jnp.float64(1.5), jnp.float64(1))
    model = compile_flat_copula(CUSTOM_FAMILIES["frank"], [margin, margin])
    times = jnp.array([0.6, 1.2])
    theta = jnp.array([4.0])
    value, gradient = jax.value_and_grad(model.eval, 1)(times, theta, censored_mask=[False, True])
    formatted_results = [f"{x:.6f}" for x in (model.eval(times, theta), value, gradient[0])]
    assert formatted_results == ["-1.398859", "-2.268904", "-0.224742"]


@pytest.mark.slow
@pytest.mark.parametrize("survival", [True, False])
@pytest.mark.parametrize("implementation", ["cdf_only", "tensorflow_probability"])
def test_third_party_weibull_matches_built_in_in_the_tail(implementation, survival, request):
    third_party_class = (
        CdfOnlyWeibull if implementation == "cdf_only" else request.getfixturevalue("tfd").Weibull
    )
    rows = np.array([[0.6, 1.2, 0.3], [0.6, 12, 8], [0.5, 0.0, 40]])
    mask = np.array([[0, 1, 0], [0, survival, 0], [0, 1, 0]])

    def compute_jacobian_and_values(weibull):
        def build_margins(theta):
            return [weibull(theta[1], theta[2]), weibull(1.5, 1.1), weibull(np.float64(1.3), 0.7)]

        model = compile_flat_copula(Gumbel, build_margins, parameter_count=3, survival=survival)

        def evaluate_log_likelihood(theta):
            values = model.eval(rows, theta, censored_mask=mask)
            return values, values

        return jax.jit(jax.jacrev(evaluate_log_likelihood, has_aux=True))(np.array([2.0, 0.8, 1.3]))

    jacobian, values = compute_jacobian_and_values(third_party_class)
    expected_jacobian, expected_values = compute_jacobian_and_values(Weibull)
    assert_close(jacobian, expected_jacobian, 1e-9)
    assert_close(values, expected_values, 1e-9)


@pytest.mark.slow
def test_accepts_margin_that_needs_python_scalar_parameters():
    class ScalarExponential:
        def __init__(self, rate):
            self.rate = rate

        def log_survival_function(self, t):
            return -self.rate * t

        def log_prob(self, t):
            return math.log(self.rate) - self.rate * t

    def evaluate_log_likelihood(margin_class):
        model = compile_flat_copula(Clayton, [margin_class(0.5), margin_class(2.0)])
        return model.eval([1, 2], [1.0])

    assert_close(evaluate_log_likelihood(ScalarExponential), evaluate_log_likelihood(Exponential))


@pytest.mark.slow
def test_left_censoring_under_third_party_margins(tfd):
    # Both are log Phi(z), for z = 1 and z = -7.9.
    expected = jax.scipy.special.log_ndtr(np.array([1.0, -7.9]))
    actual = [
        ar.log_likelihood(tfd.Normal(0.0, 1.0), lower=0, upper=1.0),
        ar.log_likelihood(tfd.LogNormal(0.0, 1.0), lower=0, upper=math.exp(-7.9)),
    ]
    assert_close(actual, expected)


def compile_clayton_pair(margin):
    return compile_flat_copula(Clayton, [margin] * 2, survival=False)


def assert_margin_is_rejected(margin, time, message="discrete"):
    with pytest.raises(ar.ModelError, match=message):
        compile_clayton_pair(margin).eval([time, time], [2.0])
    with pytest.raises(ar.ModelError, match=message):
        ar.log_likelihood(margin, lower=time, upper=time)


def test_rejects_numpyro_and_scipy_count_distributions():
    assert_margin_is_rejected(distributions.Poisson(1.3), 1.0)
    assert_margin_is_rejected(distributions.ZeroInflatedPoisson(0.2, 1.3), 1.0)
    assert_margin_is_rejected(stats.poisson(1.3), 1.0, message="not a margin")


def test_rejects_tensorflow_probability_count_distributions(tfd):
    assert_margin_is_rejected(tfd.Poisson(1.3), 1.0)
    assert_margin_is_rejected(tfd.NegativeBinomial(3.0, probs=0.4), 1.0)
    assert_margin_is_rejected(tfd.Independent(tfd.Geometric(probs=0.4), 0), 1.0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("margin", "time"),
    [(Geometric(1.0), 2.0), (Geometric(np.pi), np.pi), (DiscreteExponential(0.3), 2.0)],
)
def test_rejects_undeclared_point_masses(margin, time):
    assert_margin_is_rejected(margin, time)
    assert np.isnan(
        jax.jit(compile_clayton_pair(margin).eval)(np.array([time, time]), np.array([2.0]))
    )


def test_fit_rejects_discrete_family(eyes):
    with pytest.raises(ar.ModelError, match="discrete"):
        ar.fit("Surv(time, event) ~ risk", eyes, dist=DiscreteExponential)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("margin", "reference", "time"),
    [
        (distributions.Gamma(0.01, 1.0), stats.gamma(0.01), 1e-30),
        (distributions.Normal(1.0, 1e-7), stats.norm(1.0, 1e-7), 1.0),
        (distributions.Beta(1.0, 0.05), stats.beta(1.0, 0.05), 0.5),
    ],
)
def test_accepts_steep_continuous_margins(margin, reference, time):
    assert_close(ar.log_likelihood(margin, lower=time, upper=time), reference.logpdf(time))
