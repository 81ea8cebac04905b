"""Copula regression with the less common families, and with covariates on the dependence."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import atrisk as ar
from atrisk import copulas
from atrisk.margins import Weibull
from tests.support.clayton_clusters import sample_clayton_pairs, simulate_censored_clusters

FORMULA = "Surv(time, event) ~ x"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "true_copula"),
    [
        ("joe", copulas.Joe(1.8)),
        ("amh", copulas.AMH(0.6)),
        ("inverse_gaussian", copulas.InverseGaussian(2.0)),
        ("bb1", copulas.BB1(0.6, 1.4)),
        ("mixture", copulas.ExponentialMixture([0.0, -0.5], [0.0, 2.0])),
    ],
)
def test_recovers_parameters_of_each_family(name, true_copula):
    def build_model(_, obs):
        return true_copula(
            ar.marginal(Weibull(1.0, 1.0), obs=observation) for observation in obs[:2]
        )

    model = ar.compile_model(build_model, template=0.0, survival=True)
    data = simulate_censored_clusters(np.asarray(model.sample(jax.random.key(0), 2000, 0.0)))
    fit = ar.fit(FORMULA, data, scale="ph", copula=name, cluster="id")
    true_values = [np.ravel(value)[-1] for value in vars(true_copula).values()]
    parameter_names = fit.estimates.index[3:]
    standard_errors = np.sqrt(np.diag(fit.covariance))[3:]
    z_scores = (fit.estimates[parameter_names] - true_values) / standard_errors
    assert np.abs(z_scores).max() < 3
    assert abs(fit.tau - true_copula.tau) < 3 * fit.dependence["tau_se"].item() < 0.06
    assert parameter_names[0] in fit.summary() or len(parameter_names) == 1


@pytest.mark.slow
def test_dependence_by_group_equals_separate_fits():
    is_twin = np.arange(600) % 2
    data = simulate_censored_clusters(sample_clayton_pairs(0, np.where(is_twin, 3.0, 0.7)))
    data["twin"] = is_twin.repeat(2)
    options = {"dist": "exponential", "copula": "clayton", "cluster": "id"}
    interaction_formula = "Surv(time, event) ~ twin * x"
    fit = ar.fit(interaction_formula, data, dependence="~ twin", **options)
    group_fits = [ar.fit(FORMULA, rows, **options) for _, rows in data.groupby("twin")]
    assert fit.loglik == pytest.approx(sum(group_fit.loglik for group_fit in group_fits))
    assert fit.estimates["dependence[id]:twin"] == pytest.approx(
        np.log(group_fits[1].theta / group_fits[0].theta)
    )
    predicted_taus = fit.predict({"twin": [0, 1], "x": [0, 0]}, "tau")
    group_taus = pd.concat([group_fit.dependence for group_fit in group_fits])
    expected = group_taus[["tau", "tau_se", "tau_low", "tau_high"]]
    np.testing.assert_allclose(predicted_taus.iloc[:, 1:], expected, 1e-5)
    assert ar.lrtest(ar.fit(interaction_formula, data, **options), fit).df == 1
    data["late"] = data["id"] > 300
    non_nested_fit = ar.fit(FORMULA, data, dependence="~ late", **options)
    with pytest.raises(ar.ModelError, match="not a special case"):
        ar.lrtest(non_nested_fit, fit)
    with pytest.raises(ar.DataError, match="differ in 'x' from others of their 'id'"):
        ar.fit(FORMULA, data, dependence="~ x", **options)


@pytest.mark.slow
def test_estimates_theta_for_each_subtree():
    def build_model(thetas, obs):
        leaves = [ar.marginal(Weibull(1.0, 1.0), obs=observation) for observation in obs[:4]]
        jaw_subtrees = [
            copulas.Clayton(thetas[1])(leaves[:2]),
            copulas.Clayton(thetas[2])(leaves[2:]),
        ]
        return copulas.Clayton(thetas[0])(jaw_subtrees)

    true_thetas = np.array([0.5, 1.5, 4.0])
    model = ar.compile_model(build_model, template=true_thetas, survival=True)
    cumhaz = np.asarray(model.sample(jax.random.key(0), 1000, true_thetas))
    data = simulate_censored_clusters(cumhaz)
    data["jaw"] = np.tile(["lower", "lower", "upper", "upper"], 1000)
    fit = ar.fit(FORMULA, data, copula="clayton", cluster="id/jaw", dependence={"jaw": "~ jaw"})
    jaw_thetas = fit.predict({"jaw": ["lower", "upper"], "x": [0, 0]}, "theta")
    assert (np.abs(jaw_thetas["estimate"] - true_thetas[1:]) < 3 * jaw_thetas["std.error"]).all()
    assert fit.theta["id"] == pytest.approx(0.5, abs=0.15)
    times = fit.simulate(data[:4].assign(x=0), draws=3000, seed=0)["time"].to_numpy().reshape(4, -1)
    taus = [stats.kendalltau(*times[pair])[0] for pair in ([0, 2], [0, 1], [2, 3])]
    # The draws follow the estimates, and these taus have standard errors of at most 0.012.
    fitted_thetas = np.append(fit.theta["id"], jaw_thetas["estimate"])
    np.testing.assert_allclose(taus, fitted_thetas / (fitted_thetas + 2), atol=0.03)
