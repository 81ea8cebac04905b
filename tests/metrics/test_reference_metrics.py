"""The metrics against R's survival and riskRegression."""

import json

import numpy as np
import pytest

from atrisk import metrics
from tests.support.reference import REFERENCE_DIRECTORY, read_case_data

CASES = json.loads((REFERENCE_DIRECTORY / "models/metrics.json").read_text())


def list_cases(kind):
    return [pytest.param(case, id=case["name"]) for case in CASES if case["model"]["kind"] == kind]


@pytest.mark.parametrize("case", list_cases("concordance"))
def test_concordance_matches_r(case):
    data, expected = read_case_data(case), case["expected"]
    harrell = metrics.concordance("Surv(time, event)", data, score="score").iloc[0]
    uno = metrics.concordance(
        "Surv(time, event)", data, score="score", weighting="uno", tau=case["model"]["tau"]
    ).iloc[0]
    for name, row in {"harrell": harrell, "uno": uno}.items():
        assert row["estimate"] == pytest.approx(expected[name], rel=1e-7)
        assert row["std.error"] == pytest.approx(expected[f"{name}_se"], rel=1e-7)
    assert harrell[list(expected["pairs"])].to_dict() == expected["pairs"]


@pytest.mark.parametrize("case", list_cases("brier_auc"))
def test_brier_score_and_auc_match_r(case):
    data, model, expected = read_case_data(case), case["model"], case["expected"]
    options = {"risks": model["risk_columns"], "times": model["times"]}
    if model["competing_risks"]:
        options |= {"cause": "event", "of": 1}
    brier = metrics.brier_score("Surv(time, event != 0)", data, **options)
    auc = metrics.auc("Surv(time, event != 0)", data, **options)
    np.testing.assert_allclose(brier["null_brier"], expected["null_brier"], rtol=0, atol=1e-9)
    for name, table in {"brier": brier, "auc": auc}.items():
        np.testing.assert_allclose(table["estimate"], expected[name], rtol=0, atol=1e-9)
        np.testing.assert_allclose(table["std.error"], expected[f"{name}_se"], rtol=0.01)
