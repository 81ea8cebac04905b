"""`fit_copula`: maximum pseudo-likelihood, and estimation of the nesting structure."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import atrisk as ar
from atrisk import copulas, fit_copula
from atrisk.margins import Uniform
from tests.support.clayton_clusters import sample_clayton_pairs


@pytest.mark.slow
def test_uncensored_fit_matches_closed_form_and_jackknife():
    data = pd.DataFrame(-sample_clayton_pairs(2, [1.5] * 300).round(2), columns=["a", "b"])
    fit = fit_copula(data, ["a", "b"])
    pseudo_observations = (data.rank() / 301).to_numpy()

    def compute_negative_loglik(theta):
        log_clayton_generator_sum = np.log((pseudo_observations**-theta).sum(1) - 1)
        return -np.sum(
            np.log1p(theta)
            - (1 + theta) * np.log(pseudo_observations).sum(1)
            - (2 + 1 / theta) * log_clayton_generator_sum
        )

    expected = optimize.minimize_scalar(
        compute_negative_loglik, bounds=(1, 2), options={"xatol": 1e-9}
    )
    root_node = fit.table.iloc[0]
    assert (root_node["theta"], fit.loglik) == pytest.approx((expected.x, -expected.fun))
    assert fit.model.eval(pseudo_observations, fit.params).sum() == pytest.approx(fit.loglik)
    jackknife_thetas = [fit_copula(data.drop(row), ["a", "b"]).params[0] for row in range(300)]
    assert root_node["theta_se"] == pytest.approx(np.std(jackknife_thetas) * 299**0.5, rel=0.08)
    assert "a, b" in fit.summary()


@pytest.mark.slow
@pytest.mark.parametrize("is_censored", [False, True])
def test_recovers_three_level_tree_and_family(is_censored):
    columns = list("abcdefgh")
    tree = [["a", ["b", "e", "g"]], "c", ["d", "f", "h"]]

    def build_model(thetas, obs):
        remaining_thetas = iter(thetas)

        def build_node(node):
            if isinstance(node, str):
                return ar.marginal(Uniform(), obs=obs[columns.index(node)])
            return copulas.Gumbel(next(remaining_thetas))([build_node(child) for child in node])

        return build_node(tree)

    true_thetas = np.array([1.2, 1.7, 2.6, 2.0])
    model = ar.compile_model(build_model, template=true_thetas, survival=is_censored)
    samples = np.asarray(model.sample(jax.random.key(1), 800, true_thetas))
    data = pd.DataFrame(samples, columns=columns)
    event_columns = None
    if is_censored:
        event_columns = [f"{name}_event" for name in columns]
        censoring_times = np.random.default_rng(0).uniform(0.2, 1.8, data.shape)
        has_event = (data <= censoring_times).set_axis(event_columns, axis=1)
        data = data.clip(upper=censoring_times).join(has_event)
    families = ["clayton", "gumbel"]
    fit = fit_copula(data, columns, events=event_columns, copula=families, tree="learn")
    assert (fit.family, fit.tree) == ("Gumbel copula", tree)
    assert (np.abs(fit.table["theta"] - true_thetas) < 3 * fit.table["theta_se"]).all()
    assert fit.comparison["AIC"].diff().iloc[1] > 50


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tree": [["a", "b"], "a"]}, "each of columns once"),
        ({"tree": [["a", "z"], "c"]}, "'z' is not one of columns"),
        ({"tree": "learn", "copula": "bb1"}, "one level"),
        ({"events": ["c"]}, "one column for each"),
        ({"copula": "gumble"}, "Did you mean 'gumbel'"),
    ],
)
def test_rejects_invalid_options(options, message):
    data = pd.DataFrame(np.random.default_rng(0).random((20, 3)), columns=list("abc"))
    with pytest.raises(ar.ModelError, match=message):
        fit_copula(data, list("abc"), **options)
