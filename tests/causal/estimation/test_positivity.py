"""Regimes that the data do not support."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.tree import DecisionTreeRegressor

import atrisk as ar
from tests.support.causal_cohorts import (
    ESTIMATORS,
    GOOD_OVERLAP,
    POOR_OVERLAP,
    STATIC_REGIMES,
    expand_counts,
)
from tests.support.person_period_processes import (
    PersonPeriodProcess,
    simulate_irreversible_treatment,
    simulate_skewed_dose,
)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    ("follower_count", "message_start"), [(0, "Nobody"), (1, "Only one person")]
)
def test_rejects_regime_with_too_few_followers(estimator, follower_count, message_start):
    data = GOOD_OVERLAP.simulate_data(0, 300)
    data = data.drop(data.query("A0 + A1 + A2 == 3 and C3 == 0").index[follower_count:])
    with pytest.raises(ar.DataError, match=f"{message_start} follows regime 'always'"):
        estimator(ar.Study(data, **GOOD_OVERLAP.column_roles), STATIC_REGIMES)


@pytest.mark.parametrize("estimator", [ar.ltmle, ar.gcomp])
def test_rejects_deterministic_treatment(estimator):
    data = GOOD_OVERLAP.simulate_data(0, 500)
    study = ar.Study(data.assign(A0=data["W2"]), **GOOD_OVERLAP.column_roles)
    with pytest.raises(ar.DataError, match="the history rules out the 'A0'"):
        estimator(study, STATIC_REGIMES)


def test_rejects_deterministic_treatment_with_flexible_learner():
    data = GOOD_OVERLAP.simulate_data(0, 500)
    study = ar.Study(data.assign(A0=data["W2"]), **GOOD_OVERLAP.column_roles)
    with pytest.raises(ar.DataError, match="the history rules out the 'A0'"):
        ar.ltmle(study, STATIC_REGIMES, treatment_model={"A0": DecisionTreeRegressor(max_depth=2)})


def test_rejects_deterministic_censoring():
    counts = {(0, treatment, 0, outcome): 20 for treatment in (0, 1) for outcome in (0, 1)} | {
        (1, treatment, 1): 40 for treatment in (0, 1)
    }
    study = ar.Study(
        expand_counts("WACY", counts), baseline="W", treatment="A", censoring="C", outcome="Y"
    )
    with pytest.raises(ar.DataError, match=r"For 50%.*rules out staying uncensored in 'C'"):
        ar.ltmle(study, STATIC_REGIMES)


def test_ipw_rejects_poor_overlap():
    study = POOR_OVERLAP.simulate_study(0, 1000)
    with pytest.raises(ar.DataError, match=r"Overlap is too poor for IPW.*Use TMLE"):
        ar.ipw(study, STATIC_REGIMES)
    assert ar.ipw(study, STATIC_REGIMES, variance="ic").estimate.between(0, 1).all()


def test_capped_shift_requires_observations_at_the_cap():
    data, _ = simulate_skewed_dose(5000)
    column_roles = {"baseline": "W", "treatment": "A", "outcome": "Y"}
    regimes = {"capped": "pmin(A + 0.5, 2)"}
    expected = expit(0.5 * data["W"] + np.log(np.minimum(data["A"] + 0.5, 2)) - 2).mean()
    with pytest.raises(ar.DataError, match=r"sets 'A' to exactly 2 for .*ifelse"):
        ar.ltmle(ar.Study(data, **column_roles), regimes)
    assert ar.gcomp(ar.Study(data, **column_roles), regimes).estimate["capped"] == pytest.approx(
        expected, abs=0.015
    )
    rounded_study = ar.Study(data.assign(A=(5 * data["A"]).round() / 5), **column_roles)
    lower, upper = ar.ltmle(rounded_study, regimes).ci["capped"]
    assert lower < expected < upper


def test_ipw_rejects_doses_outside_observed_range():
    study = PersonPeriodProcess(1000, 1, dose="bounded").simulate_study(0)
    with pytest.raises(ar.DataError, match="outside the observed range at month 0"):
        ar.ipw(study, {"raised": "A + 0.2"})


@pytest.fixture(scope="module")
def data_with_early_stopping():
    """Long data in which every subject treated at baseline stops treatment at month 9."""
    data = PersonPeriodProcess(1500, 5).simulate_data(0)
    is_treated_at_baseline = data["id"].isin(data.query("month == 0 and A == 1")["id"])
    return data.assign(A=data["A"].mask(is_treated_at_baseline & (data["month"] >= 9), 0))


@pytest.mark.parametrize("all_stop_treatment", [False, True])
def test_risk_curve_ends_where_positivity_fails(data_with_early_stopping, all_stop_treatment):
    data = data_with_early_stopping
    if all_stop_treatment:
        data = data.assign(A=data["A"].mask(data["month"] >= 9, 0))
    result = ar.ltmle(PersonPeriodProcess(1500, 5).build_study(data), STATIC_REGIMES)
    times = result.curve().groupby("regime")["time"].agg(list)
    assert times.to_dict() == {"always": [3, 6, 9], "never": [3, 6, 9, 12, 15]}
    assert list(result.estimate.isna()) == [True, False]
    assert "Its risk curve ends at month 9" in result.summary()
    assert result.to_dict()["contrasts"] == []
    with pytest.raises(ar.DataError, match="month 9"):
        result.contrast("always", "never")


def test_monte_carlo_summary_reports_extrapolation(data_with_early_stopping):
    study = PersonPeriodProcess(1500, 5).build_study(data_with_early_stopping)
    result = ar.gcomp(study, STATIC_REGIMES, method="monte_carlo", draws=1500, replicates=10)
    assert result.followers["always"] == 0
    assert result.estimate.between(0.1, 0.6).all()
    assert "'always' from month 9. Its estimate extrapolates" in result.summary()


def test_regime_with_unobserved_treatment_switch_has_no_estimate():
    result = ar.ltmle(
        simulate_irreversible_treatment(0, visit_count=14, hazard=0.015),
        {"intermittent": "L > 1", "never": 0},
    )
    assert result.estimate.isna().tolist() == [True, False]
    assert "a change that nobody made" in result.summary()
