"""Prediction along paths of time-varying covariates."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from tests.support.command_line import run_json_command

FORMULA = "Surv(start, stop, event) ~ age + operated"
PATH = pd.DataFrame({"start": [50, 0], "age": 2.0, "operated": [1, 0]})
COLUMNS = ["estimate", "std.error", "conf.low", "conf.high"]


def fit_heart(formula=FORMULA, **options):
    """Return a fit of `formula` with `options` to the heart transplant data."""
    heart = ar.datasets.load("heart")
    return ar.fit(formula, heart.assign(operated=1 * (heart.start > 0)), **options)


def test_cox_path_matches_r():
    # survival 3.8: survfit(coxph(...), newdata = rows (0, 50] and (50, 400], id = id).
    predictions = fit_heart(dist="cox").predict_path(PATH, times=[30, 100, 400])
    np.testing.assert_allclose(
        predictions.estimate, [0.7530386786, 0.4524355332, 0.2764725077], rtol=1e-7
    )
    np.testing.assert_allclose(
        predictions["std.error"], [0.04722996426, 0.05460840837, 0.04955054926], rtol=1e-6
    )


def test_exponential_path_follows_the_delta_method():
    # H(80) = 50 exp(a + 2 b) + 30 exp(a + 2 b + c), for the intercept a and coefficients b and c.
    fit = fit_heart(dist="exponential", scale="ph")
    rows = np.array([[1, 2, 0], [1, 2, 1]])
    segment_cumhaz = [50, 30] * np.exp(rows @ fit.estimates.to_numpy())
    gradient = segment_cumhaz @ rows
    prediction = fit.predict_path(PATH, "cumhaz", times=80).iloc[0]
    assert prediction.estimate == pytest.approx(segment_cumhaz.sum())
    assert prediction["std.error"] ** 2 == pytest.approx(gradient @ fit.covariance @ gradient)


@pytest.mark.parametrize(
    "options",
    [
        {"dist": "cox", "cluster": "id"},
        {"dist": "cox", "time_varying": {"age": "log(t)"}},
        {"dist": "lognormal"},
    ],
)
def test_constant_paths_equal_ordinary_predictions(options):
    fit = fit_heart(**options)
    paths = pd.DataFrame(
        {"who": list("bbbaa"), "start": [0, 16, 90, 30, 40], "age": 2.0, "operated": 1}
    )
    predictions = fit.predict_path(paths, times=[16, 35, 200], id="who").set_index("who")
    row = paths.head(1)
    expected = fit.predict(row, times=[16, 35, 200])
    np.testing.assert_allclose(predictions.loc["b", COLUMNS], expected[COLUMNS], rtol=1e-7)
    expected = fit.predict(row, times=[35, 200], given=30)
    np.testing.assert_allclose(predictions.loc["a", COLUMNS][1:], expected[COLUMNS], rtol=1e-7)
    assert np.isnan(predictions.loc["a", "estimate"].iloc[0])


def test_invalid_paths_are_refused():
    fit = fit_heart(dist="cox")
    with pytest.raises(ar.DataError, match="name their column with id="):
        fit.predict_path(PATH.assign(start=0), times=10)
    with pytest.raises(ar.DataError, match="Carry the last value forward"):
        fit.predict_path(PATH.assign(age=[np.nan, 1]), times=10)
    with pytest.raises(ar.ModelError, match="Unknown kind 'rmst'"):
        fit.predict_path(PATH, "rmst", times=10)


def test_command_equals_the_method(tmp_path):
    fit = fit_heart(dist="cox")
    model_path, data_path = tmp_path / "model.json", tmp_path / "path.csv"
    fit.save(model_path, exact=True)
    PATH.to_csv(data_path, index=False)
    result = run_json_command("predict", model_path, data_path, "--path", "--times", "30,100")
    expected = fit.predict_path(PATH, times=[30, 100])
    np.testing.assert_allclose(pd.DataFrame(result["predictions"]), expected)
