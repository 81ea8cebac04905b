"""`landmark=` equals the analysis of the rows that are left-truncated at that time."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import atrisk as ar
from atrisk.cli import app

FORMULA = 'Surv(exit_age, outcome != "censored") ~ sex'


@pytest.fixture(scope="module")
def cohort():
    return ar.datasets.load("mgus")


@pytest.fixture(scope="module")
def truncated_cohort(cohort):
    return cohort[cohort.exit_age > 60].assign(age=cohort.age.clip(lower=60))


def test_hand_derived_survival():
    # The rows that end at 1 and at the landmark are left out. Three remain at risk at time 3.
    data = {"time": [1, 2, 3, 4, 5], "event": [1, 1, 1, 0, 1]}
    curve = ar.curve("Surv(time, event) ~ 1", data, landmark=2)
    estimate = curve.predict(times=4).iloc[0]
    assert (curve.n, estimate["given"], estimate["estimate"]) == (3, 2, pytest.approx(2 / 3))
    assert "landmark 2, which leaves out 2 more" in str(curve)


def test_incidence_equals_conditioning_on_the_landmark(cohort):
    unrestricted = ar.curve(FORMULA, cohort, entry="age", cause="outcome")
    curve = ar.curve(FORMULA, cohort, entry="age", cause="outcome", landmark=60)
    pd.testing.assert_frame_equal(
        curve.predict(times=[70, 90]), unrestricted.predict(times=[70, 90], given=60)
    )
    pd.testing.assert_frame_equal(curve.gray_test(), unrestricted.gray_test(given=60))


@pytest.mark.parametrize("options", [{"dist": "cox"}, {"model": "fine_gray"}])
def test_regression_equals_fit_to_truncated_rows(cohort, truncated_cohort, options):
    options = options | {"entry": "age", "cause": "outcome"}
    fit = ar.competing(FORMULA, cohort, landmark=60, **options)
    expected = ar.competing(FORMULA, truncated_cohort, **options)
    pd.testing.assert_frame_equal(fit.tidy(), expected.tidy())
    pd.testing.assert_frame_equal(
        fit.predict({"sex": "male"}, times=80), expected.predict({"sex": "male"}, times=80)
    )


@pytest.mark.parametrize(
    "options", [{"dist": "cox"}, {"model": "fine_gray", "variance": "known_weights"}]
)
def test_regression_without_entry_equals_fit_to_shifted_times(cohort, options):
    rng = np.random.default_rng(0)
    cohort = cohort.assign(years=cohort.exit_age - cohort.age + rng.uniform(0, 0.01, len(cohort)))
    formula = 'Surv(years, outcome != "censored") ~ sex'
    fit = ar.competing(formula, cohort, cause="outcome", landmark=2, **options)
    shifted_cohort = cohort[cohort.years > 2].assign(years=cohort.years - 2)
    expected = ar.competing(formula, shifted_cohort, cause="outcome", **options)
    pd.testing.assert_frame_equal(fit.tidy(), expected.tidy(), rtol=1e-6)
    assert fit.check().flagged == expected.check().flagged


def test_group_without_later_rows_is_dropped():
    data = {"time": [1, 3, 4, 5], "event": [1, 1, 0, 1], "arm": ["a", "b", "b", "c"]}
    curve = ar.curve("Surv(time, event) ~ arm", data, landmark=2)
    assert curve.predict(times=3)["strata"].tolist() == ["arm=b", "arm=c"]


def test_invalid_landmarks_are_rejected(cohort):
    with pytest.raises(ar.DataError, match="No row is followed beyond landmark=720"):
        ar.curve(FORMULA, cohort, entry="age", landmark=720)
    with pytest.raises(ar.ModelError, match="landmark"):
        ar.curve(FORMULA, cohort, landmark=-1)
    with pytest.raises(ar.ModelError, match="informative censoring"):
        ar.curve(FORMULA, cohort, landmark=60, tau=0.3)
    intervals = {"lower": [1, 2, 3], "upper": [3, 4, 5]}
    with pytest.raises(ar.DataError, match="1 of 3 rows may have had their event before or after"):
        ar.curve("Interval(lower, upper) ~ 1", intervals, landmark=2)


@pytest.mark.parametrize("command", [["curve"], ["competing", "--model", "fine_gray"]])
def test_commands_take_a_landmark(cohort, truncated_cohort, tmp_path, command):
    cohort.to_csv(path := tmp_path / "mgus.csv", index=False)
    options = ["--entry", "age", "--cause", "outcome", "--landmark", "60", "--json"]
    output = json.loads(CliRunner().invoke(app, [*command, str(path), FORMULA, *options]).stdout)
    assert output.get("causes", {"death": output})["death"]["n"] == len(truncated_cohort)
