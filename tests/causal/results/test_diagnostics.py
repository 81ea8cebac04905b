"""Overlap, balance, positivity and the fitted likelihood."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from tests.support.causal_cohorts import GOOD_OVERLAP, STATIC_REGIMES


@pytest.fixture(scope="module")
def result():
    """A TMLE result in which 2 of 100 are treated if W = 0, and 50 of 100 if W = 1."""
    data = pd.DataFrame({"W": [0] * 100 + [1] * 100, "Y": [0, 1] * 100})
    data["A"] = [1] * 2 + [0] * 98 + [1] * 50 + [0] * 50
    study = ar.Study(data, baseline="W", treatment="A", outcome="Y")
    return ar.ltmle(study, STATIC_REGIMES, g_bound=0.04, variance="ic")


def test_overlap_matches_hand_calculation(result):
    # The weights are 25 (bounded from 50) for 2 people and 2 for 50: 150^2 / 1450 = 15.5.
    row = result.diagnostics().iloc[0]
    expected = {"at_risk": 200, "followers": 52, "effective_size": 150**2 / 1450, "g_min": 0.02}
    expected |= {"g_median": 0.5, "bounded": 2, "share_bounded": 2 / 52}
    assert row[list(expected)].to_dict() == pytest.approx(expected)


def test_balance_matches_hand_calculation(result):
    # W has mean and standard deviation 1/2. The treated average 50/52, or 100/150 weighted.
    treated_row, untreated_row = result.balance().itertuples()
    assert (treated_row.unweighted, treated_row.weighted) == pytest.approx((100 / 52 - 1, 1 / 3))
    assert untreated_row.weighted == pytest.approx(0, abs=1e-8)


def test_positivity_lists_strata_below_threshold(result):
    (row,) = result.positivity().itertuples(index=False)
    assert row == ("always", 0, "W == 0", 100, 2, pytest.approx(0.02))
    assert result.positivity(0.01).empty


def test_positivity_finds_two_variable_stratum():
    data = GOOD_OVERLAP.simulate_data(0, 2000)
    data.loc[(data["W2"] == 1) & (data["M1"] == 1), "A1"] = 0
    result = ar.ipw(ar.Study(data, **GOOD_OVERLAP.column_roles), {"always": 1}, variance="ic")
    first_row = result.positivity().iloc[0]
    assert list(first_row[["visit", "stratum", "followed"]]) == [1, "W2 == 1 & M1 == 1", 0]


def test_log_likelihood_matches_hand_calculation(result):
    treatment_log_likelihood = 2 * np.log(0.02) + 98 * np.log(0.98) + 100 * np.log(0.5)
    expected = [np.nan, treatment_log_likelihood, 200 * np.log(0.5)]
    assert list(result.factors()["loglik"]) == pytest.approx(expected, nan_ok=True)
