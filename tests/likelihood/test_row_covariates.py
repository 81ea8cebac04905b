"""Compiled models with covariates that differ by row."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import atrisk as ar
from atrisk.copulas import Clayton
from atrisk.margins import Exponential, Uniform, Weibull
from tests.support.copula_trees import assert_close, compile_flat_copula

PARAMS = np.array([2.0, 0.5])  # theta, and the log hazard ratio
TIMES = np.array([[0.3, 1.2], [0.7, 0.1], [2.0, 1.5]])
COVARIATES = np.array([[0.0, 1.0], [-1.0, 2.0], [0.5, 0.5]])
RATES = np.exp(0.5 * COVARIATES)


def build_pair(params, obs, x):
    margins = (Exponential(jnp.exp(params[1] * value)) for value in x)
    return Clayton(params[0])(ar.marginal(m, obs=obs[index]) for index, m in enumerate(margins))


@pytest.fixture(scope="module")
def model():
    return ar.compile_model(build_pair, template=PARAMS, covariate_template=[0, 0], survival=True)


@pytest.fixture(scope="module")
def unit_model():
    """Return the same copula with margins of rate 1, which the times multiplied by RATES follow."""
    return compile_flat_copula(Clayton, [Exponential(1.0)] * 2)


def test_likelihood_and_gradient_equal_those_of_rescaled_times(model, unit_model):
    is_censored = TIMES > 1

    def compute_actual(params):
        return model.eval(TIMES, params, censored_mask=is_censored, covariates=COVARIATES)

    def compute_expected(params):
        log_rates = params[1] * COVARIATES
        values = unit_model.eval(TIMES * jnp.exp(log_rates), params[:1], censored_mask=is_censored)
        return values + (log_rates * ~is_censored).sum(1)

    actual, expected = (
        jax.jvp(function, (PARAMS,), (np.ones(2),))
        for function in (compute_actual, compute_expected)
    )
    assert_close(actual, expected)


def test_probabilities_use_each_rows_covariates(model, unit_model):
    for name in ("log_survival", "rosenblatt"):
        actual = getattr(model, name)(TIMES, PARAMS, covariates=COVARIATES)
        assert_close(actual, getattr(unit_model, name)(TIMES * RATES, PARAMS[:1]))
    copy = pickle.loads(pickle.dumps(model))
    actual = copy.predict(TIMES, PARAMS, member=0, times=[1.0], covariates=COVARIATES[1])
    assert_close(actual, unit_model.predict(TIMES * RATES[1], [2.0], member=0, times=RATES[1, :1]))


def test_sample_equals_rescaled_sample(model, unit_model):
    key = jax.random.key(0)
    actual = model.sample(key, 3, PARAMS, covariates=COVARIATES)
    assert_close(actual * RATES, unit_model.sample(key, 3, PARAMS[:1]))


@pytest.mark.slow
def test_copula_parameter_can_depend_on_covariates():
    def build_tree(params, obs, covariates):
        return build_pair([params * covariates["weight"], 0.0], obs, [0.0, 0.0])

    model = ar.compile_model(build_tree, template=1.0, covariate_template={"weight": 0})
    weights = np.tile([0.0, 1.0], 400)
    rows = np.asarray(model.sample(jax.random.key(0), 800, 8.0, covariates={"weight": weights}))
    taus = [stats.kendalltau(*rows[start::2].T).statistic for start in (0, 1)]
    np.testing.assert_allclose(taus, [0.0, 0.8], atol=0.1)


@pytest.mark.parametrize(
    ("times", "covariates", "message"),
    [
        (TIMES, None, "covariates= is required"),
        (TIMES, COVARIATES.T, r"of shape \(3, 2\) in all"),
        (TIMES, {"x": COVARIATES}, "same structure"),
        (TIMES, [["a", "b"]] * 3, "must be numeric"),
        (TIMES, COVARIATES * [[1], [np.nan], [1]], "infinite value in row 1"),
        (TIMES * [[1], [1], [-1]], COVARIATES, "1 of 3 rows have a negative time.\n  row 2: "),
        (TIMES * [[-1], [1], [-1]], COVARIATES, "2 of 3 rows have a negative time"),
        (TIMES[0], COVARIATES, "obs is a single row"),
    ],
)
def test_invalid_data_is_rejected(model, times, covariates, message):
    with pytest.raises(ar.DataError, match=message):
        model.eval(times, PARAMS, covariates=covariates)


def test_support_is_checked_at_each_rows_covariates():
    def build_leaf(params, obs, x):
        return ar.marginal(Uniform(0.0, params * x), obs=obs[0])

    model = ar.compile_model(build_leaf, template=1.0, covariate_template=0.0)
    # Row 0 is outside the support of row 1, but inside its own.
    with pytest.raises(ar.DataError, match=r"1 of 2 rows lie outside.*\n  row 1: "):
        model.eval([[5.0], [2.0]], 1.0, covariates=[10.0, 1.0])


def test_errors_name_the_invalid_parameter_or_censoring_flag():
    def build_leaf(params, obs, x):
        return ar.marginal(Weibull(params * x, 2.0), obs=obs[0], censored=obs[1])

    model = ar.compile_model(build_leaf, template=1.0, covariate_template=0.0, survival=True)
    with pytest.raises(ar.ModelError, match=r"of row 1: Weibull\(shape=-1.0, scale=2.0\) has"):
        model.eval([[1.0, 0], [1.0, 1]], 1.0, covariates=[1.0, -1.0])
    with pytest.raises(ar.DataError, match=r"not 0 or 1.\n  row 1: obs\[1\]=2.0"):
        model.eval([[1.0, 0], [1.0, 2]], 1.0, covariates=1.0)


def test_parameter_count_excludes_covariates(model):
    with pytest.raises(ar.ModelError, match="params has 1 elements, but template has 2"):
        model.eval(TIMES, PARAMS[:1], covariates=COVARIATES)
    with pytest.raises(ar.ModelError, match="params has 3 elements, but template has 2"):
        model.sample(jax.random.key(0), 3, np.ones(3), covariates=COVARIATES)


def test_integer_seed_is_rejected(model):
    with pytest.raises(ar.ModelError, match=r"such as jax.random.key\(0\), not 7"):
        model.sample(7, 3, PARAMS, covariates=COVARIATES)


def test_invalid_parameters_and_unexpected_covariates_are_rejected(model, unit_model):
    with pytest.raises(ar.ModelError, match="theta must be between"):
        model.eval(TIMES, -PARAMS, covariates=COVARIATES)
    with pytest.raises(ar.ModelError, match="requires compile_model"):
        unit_model.eval(TIMES, [2.0], covariates=COVARIATES)
