"""The `atrisk predict` command."""

import pandas as pd
import pytest

import atrisk as ar
from tests.support.command_line import (
    FULL_FORMULA,
    TREATMENT_FORMULA,
    run_command,
    run_cox_command,
    run_json_command,
)


def run_predict_command(*arguments):
    return run_json_command("predict", "model.json", *arguments)["predictions"]


def test_saved_model_predictions_match_python_api(example_directory, eyes):
    run_cox_command("--save", "model.json", "--exact")
    fit = ar.fit(FULL_FORMULA, eyes, dist="cox")
    run_command("predict", "model.json", "eyes.csv", "--times", "12,24", "--csv", "out.csv")
    expected = fit.predict(eyes, times=[12, 24])
    pd.testing.assert_series_equal(pd.read_csv("out.csv").estimate, expected.estimate)

    row_options = "--set", "treated=no", "--set", "type=adult", "--set", "risk=12"
    (prediction,) = run_predict_command(*row_options, "--times", "99")
    assert prediction["estimate"] is None  # past the end of follow-up

    contrast_options = "--times", "24", "--at", "treated=no,yes", "--contrast", "ratio"
    (prediction,) = run_predict_command("eyes.csv", *contrast_options)
    expected = fit.standardise(eyes, times=24, at={"treated": ["no", "yes"]}, contrast="ratio")
    assert prediction["estimate"] == pytest.approx(expected.estimate[0])


def test_at_option_parses_numbers_and_rejects_duplicate_names(example_directory):
    run_cox_command("--save", "model.json")
    arguments = "predict", "model.json", "eyes.csv", "--times", "24", "--at", "risk=-1,9.5"
    run_command(*arguments, "--csv", "out.csv")
    assert pd.read_csv("out.csv").risk.tolist() == [-1, 9.5]
    assert "'risk' is given twice" in run_command(*arguments, "--at", "risk=12").stderr


def test_predicts_from_saved_competing_risks_model(example_directory, eyes):
    fit = ar.competing(TREATMENT_FORMULA, eyes, cause="type", dist="cox")
    ar.save(fit, "model.json", exact=True)
    predictions = run_predict_command("--set", "treated=no", "--times", "12")
    expected = fit.predict({"treated": "no"}, times=12).estimate.tolist()
    assert [row["estimate"] for row in predictions] == expected
