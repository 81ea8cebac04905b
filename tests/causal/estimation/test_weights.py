"""The default bound on inverse probability weights."""

import pytest

import atrisk as ar
from tests.support.causal_cohorts import POOR_OVERLAP, STATIC_REGIMES
from tests.support.person_period_processes import simulate_null_study


@pytest.mark.slow
def test_default_weight_bound_does_not_truncate_rare_regime():
    # 3% start, and 0.03 * 0.8^5 * 0.95^6 = 0.7% follow to the end, which is below a bound of 0.01.
    study = simulate_null_study(0, 60_000, 6, 0.03, 0.2, 0.05, 0.04)
    result = ar.ipw(study, {"always": 1})
    assert result.estimate["always"] == pytest.approx(1 - 0.96**6, abs=0.025)
    assert not result.diagnostics()["bounded"].any()
    assert result.diagnostics()["g_max"].iloc[-1] < 0.01


def test_default_weight_bound_truncates_under_poor_overlap():
    table = ar.ltmle(
        POOR_OVERLAP.simulate_study(1, 4000), STATIC_REGIMES, variance="ic"
    ).diagnostics()
    assert table["bounded"].any()
    assert ((table["g_min"] < table["g_bound"]) == (table["bounded"] > 0)).all()
