"""The reporting of intervals with an empty risk set."""

import pytest

import atrisk as ar
from tests.support.reference import read_reference_dataset


def test_reports_empty_risk_set():
    # The first two men to enter both died before the third entered.
    with pytest.warns(ar.EmptyRiskSetWarning, match=r"\(781, 782\] for sex=male"):
        curve = ar.curve(
            "Surv(time, event) ~ sex", read_reference_dataset("channing"), entry="entry"
        )
    assert curve.gaps.to_numpy().tolist() == [["sex=male", 781, 782]]
    assert "Nobody is at risk" in curve.summary()
    assert curve.predict(times=1000, given=751)["estimate"][1] == 0
    assert 0.4 < curve.predict(times=1000, given=816)["estimate"][1] < 0.6
