"""Cumulative incidence under time-varying effects, and along paths of covariates."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar

EVENT = 'outcome != "censored"'
FORMULA = f"Surv(exit_age, {EVENT}) ~ sex + hgb"
SPLIT_FORMULA = "Surv(start, stop, event) ~ sex + hgb:C(episode)"
PROFILE = {"sex": "male", "hgb": 11}
COLUMNS = ["cause", "time", "estimate", "std.error", "conf.low", "conf.high"]
TIMES = [72, 75, 88]


@pytest.fixture(scope="module")
def cohort():
    cohort = ar.datasets.load("mgus").dropna(subset="hgb").head(600)
    return cohort.assign(weight=0.5 + cohort.id % 3, site=cohort.id % 50)


@pytest.fixture(scope="module")
def episodes(cohort):
    return ar.split_episodes(cohort, [75], time="exit_age", event=EVENT, start="age")


def fit_cohort(cohort, formula=FORMULA, **options):
    return ar.competing(formula, cohort, cause="outcome", entry="age", **options)


@pytest.mark.parametrize("options", [{}, {"cluster": "site", "weights": "weight"}])
def test_period_effects_equal_a_path_through_split_episodes(cohort, episodes, options):
    """Two separate derivations, of the estimate and of its standard error, agree."""
    options = options | {"dist": "cox", "landmark": 60}
    fit = fit_cohort(cohort, time_varying={"hgb": [75]}, **options)
    split_fit = ar.competing(SPLIT_FORMULA, episodes, cause="outcome", **options)
    path = PROFILE | {"start": [60, 75], "episode": [1, 2]}
    pd.testing.assert_frame_equal(
        fit.predict(PROFILE, times=TIMES)[COLUMNS],
        split_fit.predict_path(path, times=TIMES)[COLUMNS],
        rtol=1e-6,
    )


def test_smooth_effect_matches_product_integral_of_hazards(cohort):
    fit = fit_cohort(cohort, dist="cox", time_varying={"hgb": "log(t)"})
    event_times = np.unique(cohort.exit_age[cohort.exit_age.between(65, 85, "right")])
    cumhaz = [
        cause_fit.predict(PROFILE, "cumhaz", times=event_times, given=65)["estimate"]
        for cause_fit in fit.fits.values()
    ]
    hazards = np.diff(cumhaz, prepend=0)
    total = hazards.sum(0)
    event_probabilities = np.exp(total - total.cumsum()) * -np.expm1(-total)
    expected = hazards[:, total > 0] @ (event_probabilities[total > 0] / total[total > 0])
    assert fit.predict(PROFILE, times=85, given=65)["estimate"].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("options", [{}, {"cluster": "site"}])
def test_saved_time_varying_fit_predicts_alike(cohort, tmp_path, options):
    fit = fit_cohort(cohort, dist="cox", landmark=60, time_varying={"hgb": "t"}, **options)
    expected = fit.predict(PROFILE, times=TIMES)
    fit.save(tmp_path / "exact.json", exact=True)
    fit.save(tmp_path / "coarse.json")
    exact = ar.load(tmp_path / "exact.json").predict(PROFILE, times=TIMES)
    coarse = ar.load(tmp_path / "coarse.json").predict(PROFILE, times=TIMES)
    pd.testing.assert_frame_equal(exact, expected)
    assert ((coarse.estimate - expected.estimate).abs() < 0.2 * expected["std.error"]).all()
    assert coarse["std.error"].tolist() == pytest.approx(expected["std.error"].tolist(), rel=0.15)


def test_spline_effect_in_log_time_equals_weibull_shape_terms(cohort):
    formula = f"Surv(exit_age - age, {EVENT}) ~ sex"
    spline_fit = ar.competing(
        formula, cohort, cause="outcome", dist="spline", knots=0, time_varying={"sex": "log(t)"}
    )
    weibull_fit = ar.competing(formula, cohort, cause="outcome", ancillary="~ sex")
    pd.testing.assert_frame_equal(
        spline_fit.predict(PROFILE, times=10), weibull_fit.predict(PROFILE, times=10), rtol=1e-5
    )


@pytest.mark.parametrize("dist", ["cox", "gompertz"])
def test_constant_path_equals_prediction(cohort, dist):
    fit = fit_cohort(cohort, dist=dist)
    predictions = fit.predict_path(PROFILE | {"start": [65, 70, 80]}, times=[60, 65, *TIMES])
    assert predictions.query("time == 60")["estimate"].isna().all()
    pd.testing.assert_frame_equal(
        predictions.query("time > 60")[COLUMNS].reset_index(drop=True),
        fit.predict(PROFILE, times=[65, *TIMES], given=65)[COLUMNS],
        rtol=1e-6,
    )


def test_fine_gray_rejects_paths_and_time_varying_effects(cohort):
    with pytest.raises(ar.ModelError, match="no risk along a path"):
        fit_cohort(cohort, model="fine_gray").predict_path(PROFILE | {"start": 60}, times=70)
    with pytest.raises(ar.ModelError, match=r"Fine-Gray model does not support time_varying="):
        fit_cohort(cohort, model="fine_gray", time_varying={"hgb": "t"})
