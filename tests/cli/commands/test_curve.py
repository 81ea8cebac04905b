"""The `atrisk curve` command."""

import pytest

from tests.support.command_line import (
    RETINOPATHY_PATH,
    TREATMENT_FORMULA,
    run_command,
    run_json_command,
)
from tests.support.nonparametric_curves import RECURRENT_FORMULA
from tests.support.reference import read_reference_dataset


def test_prints_log_rank_test_and_medians():
    arguments = "curve", RETINOPATHY_PATH, TREATMENT_FORMULA
    assert "Log-rank test: 22.25 on 1 df" in run_command(*arguments).stdout
    groups = run_json_command(*arguments)["groups"]
    assert [group["median"] for group in groups] == [pytest.approx(43.7), None]


@pytest.mark.filterwarnings("ignore::atrisk.EmptyRiskSetWarning")
def test_accepts_cluster_and_weight_type(tmp_path):
    path = tmp_path / "cgd.csv"
    read_reference_dataset("cgd").to_csv(path, index=False)
    options = "--cluster", "id", "--weights", "age", "--weight-type", "sampling"
    output = run_json_command("curve", path, RECURRENT_FORMULA, *options)
    assert output["estimator"] == "Mean cumulative function"
    assert output["weight_type"] == "sampling"
