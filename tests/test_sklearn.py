"""The scikit-learn estimator and scorers."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import atrisk as ar
from atrisk.sklearn import SurvivalRegressor, make_outcome, make_scorer
from tests.support.saved_models import load_training_data

DATA = load_training_data()
FEATURES = DATA[["treated", "risk", "type"]]
ARRAY = pd.get_dummies(FEATURES, drop_first=True).to_numpy(float)
OUTCOME = make_outcome(DATA.time, DATA.event)


@parametrize_with_checks([SurvivalRegressor(penalty=0.1, l1_ratio=0.5)])
def test_estimator_passes_check(estimator, check):
    check(estimator)


def test_outcome_layouts_give_same_fit_as_formula():
    expected = ar.fit("Surv(time, event) ~ treated + risk + type", DATA, dist="cox", penalty=0.01)
    survival_array = np.array(
        list(zip(DATA.event, DATA.time, strict=True)), [("Status", bool), ("Months", float)]
    )
    frame = DATA[["time", "event"]]
    for y in (OUTCOME, survival_array, frame, frame.to_numpy(float)):
        estimator = SurvivalRegressor(penalty=0.01).fit(FEATURES, y)
        pd.testing.assert_series_equal(estimator.fit_.coef, expected.coef)


@pytest.mark.parametrize("dist", ["cox", "weibull"])
def test_scores_equal_metrics_under_delayed_entry(dist):
    y = make_outcome(DATA.time, DATA.event, entry=DATA.start)
    estimator = SurvivalRegressor(dist).fit(FEATURES, y)
    fit = ar.fit("Surv(time, event) ~ treated + risk + type", DATA, dist=dist, entry="start")
    risks = fit.predict(DATA, "risk", times=24).estimate.to_numpy()
    arguments = "Surv(time, event)", DATA
    concordance = ar.metrics.concordance(*arguments, score=risks, entry="start")
    brier_score = ar.metrics.brier_score(*arguments, risks=risks, times=24, entry="start")
    assert estimator.score(FEATURES, y) == pytest.approx(concordance.estimate[0])
    scorer = make_scorer("neg_brier_score", times=24)
    assert scorer(estimator, FEATURES, y) == pytest.approx(-brier_score.estimate[0])


def test_search_selects_penalty_by_likelihood_under_interval_censoring():
    search = GridSearchCV(
        make_pipeline(StandardScaler(), SurvivalRegressor("weibull")),
        {"survivalregressor__penalty": [10.0, 0.01]},
        scoring=make_scorer("log_likelihood"),
        cv=2,
        error_score="raise",
    )
    search.fit(ARRAY, make_outcome(lower=DATA.lower, upper=DATA.upper))
    assert search.best_params_ == {"survivalregressor__penalty": 0.01}


@pytest.mark.slow
def test_several_processes_give_same_scores():
    names = "concordance", "auc", "neg_integrated_brier_score", "log_likelihood"
    scoring = {name: make_scorer(name) for name in names}
    estimator = SurvivalRegressor(penalty=0.01)
    serial, parallel = (
        cross_validate(
            estimator, FEATURES, OUTCOME, scoring=scoring, cv=2, n_jobs=count, error_score="raise"
        )
        for count in (1, 2)
    )
    for name in names:
        assert np.isfinite(serial[f"test_{name}"]).all()
        np.testing.assert_allclose(parallel[f"test_{name}"], serial[f"test_{name}"])


def test_invalid_outcomes_raise():
    with pytest.raises(ar.DataError, match="time and event"):
        make_outcome(DATA.time)
    with pytest.raises(ar.DataError, match="indicator of 0 or 1"):
        SurvivalRegressor().fit(ARRAY, DATA[["event", "time"]].to_numpy(float))
