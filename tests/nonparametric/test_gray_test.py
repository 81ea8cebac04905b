"""Gray's test of equal cumulative incidence."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from atrisk.nonparametric.gray_test import _StratumCurves
from tests.support.nonparametric_curves import simulate_clustered_rows
from tests.support.reference import REFERENCE_DIRECTORY, list_model_cases, read_case_data

MGUS = pd.read_csv(REFERENCE_DIRECTORY / "models/data/mgus2.csv")
RESPONSE = 'Surv(time, cause != "censored")'


@pytest.mark.parametrize("case", list_model_cases("gray_test"))
def test_matches_cuminc(case):
    model = case["model"]
    terms = model["group"] + (f" + strata({model['strata']})" if "strata" in model else "")
    table = ar.curve(f"{RESPONSE} ~ {terms}", read_case_data(case), cause="cause").gray_test()
    for cause, expected in case["expected"].items():
        assert table.loc[cause].tolist() == pytest.approx(list(expected.values()), rel=1e-7)


def test_three_groups_with_rho_match_cuminc():
    data = MGUS.assign(band=pd.cut(MGUS.age, [0, 60, 75, 100]))
    table = ar.curve(f"{RESPONSE} ~ band + strata(sex)", data, cause="cause").gray_test(rho=1)
    np.testing.assert_allclose(table["statistic"], [220.043919045, 4.017368053], rtol=1e-8)


def test_frequency_weights_equal_repeated_rows():
    data = MGUS.assign(count=1 + MGUS.index % 3)
    weighted = ar.curve(f"{RESPONSE} ~ sex", data, cause="cause", weights="count")
    repeated = ar.curve(
        f"{RESPONSE} ~ sex", data.loc[data.index.repeat(data["count"])], cause="cause"
    )
    pd.testing.assert_frame_equal(weighted.gray_test(), repeated.gray_test())


def test_groups_are_compared_from_latest_entry():
    data = MGUS.assign(entry=np.where(MGUS.sex == "male", 24, 0)).query("time > entry")
    curve = ar.curve(f"{RESPONSE} ~ sex", data, cause="cause", entry="entry")
    landmark_curve = ar.curve(f"{RESPONSE} ~ sex", data.query("time > 24"), cause="cause")
    pd.testing.assert_frame_equal(curve.gray_test(), landmark_curve.gray_test())


def test_row_derivatives_match_finite_differences():
    data = simulate_clustered_rows()
    curve = ar.curve("Surv(time, event) ~ 1", data, cause="cause", entry="entry", weights="weight")
    rows = curve._all_rows
    event_mask = curve._get_event_mask(0, curve.causes[0])

    def build_stratum(weight_changes):
        changed_rows = rows._replace(weights=rows.weights + weight_changes)
        return _StratumCurves(changed_rows, event_mask, np.arange(len(data)) % 3, 3, 0.0)

    expected = [
        (build_stratum(step).compute_scores() - build_stratum(-step).compute_scores()) / 2e-6
        for step in 1e-6 * np.eye(len(data))
    ]
    np.testing.assert_allclose(build_stratum(0).differentiate_scores()[0].T, expected, atol=1e-6)


def test_summary_shows_tests_and_single_group_raises():
    assert (
        "Gray's test for pcm: 1.19" in ar.curve(f"{RESPONSE} ~ sex", MGUS, cause="cause").summary()
    )
    with pytest.raises(ar.ModelError, match="Gray's test compares groups"):
        ar.curve(f"{RESPONSE} ~ 1", MGUS, cause="cause").gray_test()
