"""Confidence intervals when the followers' outcomes do not vary."""

import pytest

import atrisk as ar
from tests.support.causal_cohorts import ESTIMATORS, STATIC_REGIMES, SURVIVAL_OUTCOME, expand_counts
from tests.support.person_period_processes import simulate_irreversible_treatment


def test_no_follower_events_gives_exact_binomial_bound():
    # The exact upper limit for 0 events in 200 is 1 - 0.025^(1/200) = 0.0183.
    data = expand_counts("AY", {(1, 0): 200, (0, 0): 150, (0, 1): 50})
    result = ar.ltmle(ar.Study(data, treatment="A", outcome="Y"), STATIC_REGIMES, variance="ic")
    assert result.ci["always"] == pytest.approx((0, 0.0183), abs=1e-4)
    with pytest.raises(ar.ModelError, match="no usable ratio"):
        result.contrast("always", "never", "ratio")
    assert "difference" in result.summary()


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_constant_follower_outcome_has_positive_standard_error(estimator):
    # All 5 treated have Y = 0. Up to 1 - 0.025^(1/5) = 0.522 of the cohort could have Y = 4.
    data = expand_counts("AY", {(1, 0): 5} | {(0, y): 10 for y in range(5)})
    result = estimator(ar.Study(data, treatment="A", outcome="Y"), STATIC_REGIMES)
    assert 1.96 * result.se["always"] == pytest.approx(4 * 0.522, rel=1e-3)


def test_sdr_has_positive_standard_error_without_follower_events():
    data = SURVIVAL_OUTCOME.simulate_data(0, 600).query("A0 == 0 or A1 == 0 or A2 == 0 or Y3 == 0")
    analysis = ar.Analysis(
        ar.Study(data, **SURVIVAL_OUTCOME.column_roles), {"always": 1}, variance="ic"
    )
    assert analysis.sdr().se["always"] >= analysis.ltmle().se["always"] > 0.01


@pytest.mark.parametrize("estimator", [ar.ltmle, ar.sdr])
def test_interval_covers_true_risk_when_late_initiators_have_no_events(estimator):
    visit_count = 14
    hazard = 0.015
    study = simulate_irreversible_treatment(0, visit_count, hazard)
    result = estimator(study, {"late": [0] * 3 + [1] * (visit_count - 3)})
    lower, upper = result.ci["late"]
    assert result.estimate["late"] < 0.07  # the risk before initiation alone
    assert lower < 1 - (1 - hazard) ** visit_count < upper
