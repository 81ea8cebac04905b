"""The exact partial likelihood, and conditional logistic regression."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp
from scipy.stats import nchypergeom_fisher
from scipy.stats.contingency import odds_ratio

import atrisk as ar
from atrisk.models.cox import exact_ties
from atrisk.models.cox.conditional_bernoulli import compute_conditional_moments
from tests.support.reference import read_reference_dataset


def fit_exact(formula, data, **options):
    return ar.fit(formula, data, dist="cox", ties="exact", **options)


@pytest.mark.parametrize(
    ("dataset_name", "formula", "expected"),
    [
        (
            "veteran",
            "Surv(ceiling(time / 30), event) ~ karno + age",
            [-0.0378806170069, 0.00196126006576, 0.00640932202997, 0.0106138968092, -251.482510141],
        ),
        (
            "veteran",
            "Surv(time, event) ~ karno + age + strata(celltype)",
            [
                -0.0369414476077,
                -0.00859121472471,
                0.00575202126251,
                0.00952903884982,
                -310.243183103,
            ],
        ),
        (
            "heart",
            "Surv(start, stop, event) ~ age + transplant",
            [0.0309038171416, -0.00582630646949, 0.0145412118403, 0.312816199205, -285.299583082],
        ),
    ],
)
def test_matches_coxph(dataset_name, formula, expected):
    fit = fit_exact(formula, read_reference_dataset(dataset_name))
    assert [*fit.coef, *fit.se, fit.loglik] == pytest.approx(expected, rel=1e-6)
    assert fit.contributions()["loglik"].sum() == pytest.approx(fit.loglik)
    assert fit.residuals("score").sum().to_numpy() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_moments_match_enumeration_of_subsets(seed):
    rng = np.random.default_rng(seed)
    row_count = rng.integers(3, 11)
    event_count = rng.integers(1, row_count)
    log_risks = rng.normal(size=row_count) * [0, 1, 200][seed % 3]
    covariates = rng.normal(size=(row_count, 2))
    subsets = np.array(list(itertools.combinations(range(row_count), event_count)))
    log_constant = logsumexp(log_risks[subsets].sum(1))
    probabilities = np.exp(log_risks[subsets].sum(1) - log_constant)
    totals = covariates[subsets].sum(1)
    moments = compute_conditional_moments(
        log_risks[None], np.ones((1, row_count)), np.array([event_count]), covariates[None]
    )
    assert moments.log_constants[0] == pytest.approx(log_constant, abs=1e-11)
    assert moments.event_probabilities[0] @ covariates == pytest.approx(probabilities @ totals)
    covariance = np.cov(totals.T, aweights=probabilities, ddof=0)
    assert moments.information == pytest.approx(covariance, abs=1e-11)


@pytest.mark.parametrize("uses_weights", [False, True])
def test_thousands_of_tied_events_give_conditional_odds_ratio(uses_weights):
    # In one 2 x 2 table, the exposed cases have Fisher's noncentral hypergeometric distribution.
    data = pd.DataFrame(
        {"x": [1, 1, 0, 0], "case": [1, 0, 1, 0], "count": [3000, 1000, 2000, 4000]}
    )
    options = {"weights": "count"} if uses_weights else {}
    data = data if uses_weights else data.loc[data.index.repeat(data["count"])]
    fit = fit_exact("Surv(time, case) ~ x", data.assign(time=1), **options)
    expected_ratio = odds_ratio([[3000, 1000], [2000, 4000]]).statistic
    variance = nchypergeom_fisher(10_000, 4000, 5000, expected_ratio).var()
    assert np.exp(fit.coef["x"]) == pytest.approx(expected_ratio, rel=1e-6)
    assert fit.se["x"] == pytest.approx(variance**-0.5, rel=1e-5)


def test_matched_sets_by_hand():
    # Sets of two cases and a control, with one exposed. If the exposed is a case in a sets and the
    # control in b, the likelihood is (r / (2r + 1))**a * (1 / (2r + 1))**b, so r = a / (2b).
    exposures = [[1, 0, 0]] * 12 + [[0, 0, 1]] * 2
    data = {"x": np.ravel(exposures), "case": [1, 1, 0] * 14, "set": np.arange(42) // 3, "time": 1}
    fit = fit_exact("Surv(time, case) ~ x + strata(set)", data)
    assert fit.coef["x"] == pytest.approx(np.log(3))
    assert fit.se["x"] == pytest.approx((1 / 12 + 1 / 2) ** 0.5)
    robust_fit = fit_exact("Surv(time, case) ~ x + strata(set)", data, cluster="set")
    assert robust_fit.se["x"] == pytest.approx(fit.se["x"])
    assert "odds ratios" in fit.summary()
    assert fit.interpretation.ratio_name == "odds ratio"
    assert "rounding" not in fit.check().table["check"].tolist()


def test_level_without_events_is_infinite():
    veteran = read_reference_dataset("veteran")
    data = veteran.assign(rare=(veteran.event == 0) & (veteran.index < 50))
    formula = "Surv(ceiling(time / 30), event) ~ karno"
    fit = fit_exact(f"{formula} + rare", data)
    assert fit.coef.tolist() == pytest.approx([*fit_exact(formula, data[~data.rare]).coef, -np.inf])


@pytest.mark.parametrize(
    ("terms", "options", "message_pattern"),
    [
        ("age", {"weights": "age", "weight_type": "sampling"}, "whole numbers"),
        ("age + (1 | karno)", {}, 'does not support ties="exact"'),
        ("age", {"copula": "clayton", "cluster": "karno"}, 'does not support ties="exact"'),
        ("age", {}, r'limits for ties="exact" are 100 '),
    ],
)
def test_unsupported_input_raises(monkeypatch, terms, options, message_pattern):
    monkeypatch.setattr(exact_ties, "MAX_TIED_RISK_SET_ROWS", 100)
    with pytest.raises(ar.ModelError, match=message_pattern):
        fit_exact(f"Surv(time, event) ~ {terms}", read_reference_dataset("veteran"), **options)
