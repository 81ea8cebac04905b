"""Risk curves and pickling of results."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import atrisk as ar
from tests.support.causal_cohorts import STATIC_REGIMES, SURVIVAL_OUTCOME, expand_counts


def test_decreasing_risks_are_averaged_by_isotonic_regression():
    # 2 of the 10 treated fail at first: 0.2. All 8 survivors stay treated, with probability 3/4,
    # so they weigh 32/3 and the later risk is 2 / (2 + 32/3) = 3/19. The curve takes the average.
    counts = {(1, 1): 2, (1, 0, 1, 0): 8, (0, 1): 2, (0, 0, 1, 0): 4, (0, 0, 0, 0): 4}
    study = ar.Study(expand_counts("AYay", counts), treatment=[*"Aa"], outcome=[*"Yy"])
    result = ar.ipw(study, {"always": 1}, treatment_model="1", variance="ic")
    assert result.estimate["always"] == pytest.approx(3 / 19)
    assert list(result.curve()["risk"]) == pytest.approx([(0.2 + 3 / 19) / 2] * 2)


def test_curves_are_monotone_and_labelled():
    result = ar.ltmle(SURVIVAL_OUTCOME.simulate_study(0, 700), STATIC_REGIMES)
    risk_curve = result.curve()
    survival_curve = result.curve("survival")
    columns = ["band.low", "conf.low", "risk", "conf.high", "band.high"]
    assert (risk_curve.groupby("regime")[columns].diff().dropna() >= 0).all(axis=None)
    assert (np.diff(risk_curve[columns], axis=1) > 0).all()
    assert np.allclose(
        survival_curve[["survival", "band.low"]], 1 - risk_curve[["risk", "band.high"]]
    )
    assert "Risk of Y3" in result.summary()


@pytest.mark.parametrize(
    "options",
    [{}, {"treatment_model": "bs(L, df=4) + lag(A)"}, {"censoring_model": LinearRegression()}],
)
def test_result_round_trips_through_pickle(long_study, options):
    result = ar.ltmle(
        long_study, {"high": "L > 0 | lag(A) == 1", "never": 0}, variance="ic", **options
    )
    restored_result = pickle.loads(pickle.dumps(result))
    assert restored_result.summary() == result.summary()
    pd.testing.assert_frame_equal(restored_result.curve(), result.curve())
