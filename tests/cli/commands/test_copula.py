"""The `atrisk copula` command."""

from pathlib import Path

import pandas as pd
import pytest

import atrisk as ar
from tests.support.command_line import run_command, run_json_command


@pytest.mark.slow
def test_writes_json_csv_report_and_plot(example_directory):
    run_command("example", "feedback", "cohort.csv")
    options = "--csv", "nodes.csv", "--report", "copula.html", "--plot", "tree.png"
    output = run_json_command("copula", "cohort.csv", "L0,L1", *options)
    expected = ar.fit_copula("cohort.csv", ["L0", "L1"])
    assert output["nodes"][0]["tau"] == pytest.approx(expected.table.tau.iloc[0])
    assert pd.read_csv("nodes.csv").node.tolist() == ["L0, L1"]
    assert "Clayton copula" in Path("copula.html").read_text(encoding="utf-8")
    assert Path("tree.png").read_bytes().startswith(b"\x89PNG")
