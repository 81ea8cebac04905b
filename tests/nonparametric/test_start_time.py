"""The default start time of curves whose first risk sets are small."""

import pandas as pd
import pytest
from matplotlib.figure import Figure

import atrisk as ar
from tests.support.nonparametric_curves import POOLED_FORMULA
from tests.support.reference import read_reference_dataset

pytestmark = pytest.mark.filterwarnings("ignore::atrisk.EmptyRiskSetWarning")


@pytest.mark.parametrize("options", [{}, {"tau": 0.3, "administrative": 1000}, {"cause": "cause"}])
def test_curve_starts_after_small_initial_risk_sets(options):
    # The first two men die before the third enters. Ten are at risk from 836 months.
    men = (
        read_reference_dataset("channing")
        .query("sex == 'male'")
        .assign(cause=lambda frame: frame.index % 2)
    )
    actual = ar.curve(POOLED_FORMULA, men, entry="entry", **options)
    truncated_data = men[men.time > 836].assign(entry=lambda frame: frame.entry.clip(836))
    expected = ar.curve(POOLED_FORMULA, truncated_data, entry="entry", **options)
    pd.testing.assert_frame_equal(actual.tidy(), expected.tidy())
    assert "starts at 836" in actual.summary()
    assert actual.predict(times=800).estimate.isna().all()
    if "cause" not in options:
        pd.testing.assert_frame_equal(actual.predict("median"), expected.predict("median"))
        pd.testing.assert_frame_equal(
            actual.predict("rmst", times=999), expected.predict("rmst", times=999)
        )


def test_given_overrides_default_start_time():
    curve = ar.curve("Surv(time, event) ~ sex", read_reference_dataset("channing"), entry="entry")
    assert curve.predict("median").given.tolist() == [733, 836]
    assert curve.predict("median").estimate[1] > 1000
    assert curve.predict(times=778, given=751).estimate[1] == pytest.approx(0.5)
    male_curve_line = curve.plot(ax=Figure().add_subplot()).lines[1]
    assert (male_curve_line.get_xdata()[0], male_curve_line.get_ydata()[0]) == (836, 1)


def test_turnbull_curve_starts_after_small_initial_risk_sets():
    men = read_reference_dataset("channing").query("sex == 'male'")
    men = men.assign(lower=men.time - 2 * men.event, upper=men.time.where(men.event == 1))
    curve = ar.curve("Interval(lower, upper) ~ 1", men, entry="entry")
    assert curve.predict("median").estimate.item() == pytest.approx(1009, rel=0.02)
    assert curve.tidy().mass.between(0, 1).all()
