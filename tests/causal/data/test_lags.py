"""`lag()` in rules and formulas."""

import pytest

import atrisk as ar
from tests.support.causal_cohorts import GOOD_OVERLAP, compute_estimates
from tests.support.person_period_processes import FOUR_VISITS


def test_lag_in_rule_uses_same_subject(long_study):
    lagged_rule = "lag(A) == 1 | lag(L, 2) > 1"
    explicit_rules = ["L_0 > 1", "A_0 == 1 | L_0 > 1", "A_1 == 1 | L_0 > 1", "A_2 == 1 | L_1 > 1"]
    actual, expected = compute_estimates(
        long_study, {"lagged": lagged_rule, "explicit": explicit_rules}
    )
    assert actual == expected


def test_lag_in_formula_matches_explicit_columns(long_study):
    explicit_formulas = ["L", "L + A_0 + L_0", "L + A_1 + L_1", "L + A_2 + L_2"]
    lagged_model = ar.Model(formula="L + lag(A) + lag(L)", pooled=False)
    expected = compute_estimates(long_study, treatment_model=explicit_formulas)
    assert compute_estimates(long_study, treatment_model=lagged_model) == pytest.approx(expected)


def test_lag_in_wide_data_matches_explicit_columns():
    regimes = {"lagged": "lag(A{t}) == 1 | L{t} > 0"}
    regimes["explicit"] = ["L0 > 0", "A0 == 1 | L1 > 0", "A1 == 1 | L2 > 0"]
    actual, expected = compute_estimates(GOOD_OVERLAP.simulate_study(0, 500), regimes)
    assert actual == expected


def test_lag_of_labelled_treatment_matches_numeric_coding(long_data, long_study):
    labelled_study = FOUR_VISITS.build_study(
        long_data.assign(A=long_data["A"].map({0: "off", 1: "on"}))
    )
    rule = 'ifelse(lag(A) == "on" | L > 0, "on", "off")'
    options = {"treatment_model": 'L + I(lag(A) == "on")', "pooled": True}
    expected = compute_estimates(
        long_study, {"rule": "lag(A) == 1 | L > 0"}, treatment_model="L + lag(A)", pooled=True
    )
    assert compute_estimates(labelled_study, {"rule": rule}, **options) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("lag(L, 0) > 0", "positive number of visits"),
        ("lag(L, -1) > 0", "positive number of visits"),
        ("lag(lag(L)) > 0", "Cannot read the lag"),
        ("lag(Y) > 0", "lag of 'Y', which is not a covariate"),
        ("Y > 0", "at month 0 uses 'Y'"),
    ],
)
def test_rejects_invalid_lags(long_study, rule, message):
    with pytest.raises(ar.ModelError, match=message):
        ar.ltmle(long_study, {"rule": rule})
