"""JSON and CSV output, and the validation of output paths."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from atrisk.cli.output import format_json
from tests.support.command_line import run_cox_command


def test_json_has_null_for_non_finite_numbers():
    values = {"estimates": (np.float64(0.1), np.float64("nan"), -np.inf), "count": 3}
    assert json.loads(format_json(values)) == {"estimates": [0.1, None, None], "count": 3}


def test_json_escapes_non_ascii_and_control_characters():
    values = {"Hôpital": ["\x1b\x7f\x9b", "\N{GRINNING FACE}"]}
    assert format_json(values) == json.dumps(values, indent=2)


def test_csv_escapes_spreadsheet_formulas_in_labels(example_directory, eyes):
    eyes.rename(columns={"risk": "=1+1", "id": "a;@b"}).to_csv("eyes.csv")
    run_cox_command("--csv", "out.csv", formula="Surv(time, event) ~ treated + `=1+1` + `a;@b`")
    table = pd.read_csv("out.csv")
    assert table.term.tolist() == ["treated[T.yes]", "'=1+1", "a;'@b"]
    assert table.estimate[0] < 0  # a negative number is not escaped


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--csv", "./eyes.csv"], "--csv would overwrite eyes.csv"),
        (["--save", "out", "--report", "out"], "would overwrite out"),
        (["--save", "out", "--report", "absent/eyes.html"], "an existing directory"),
        (["--save", "out", "--plot", "eyes.jpg"], "format '.jpg'"),
        (["--plot-kind", "records"], "Add --plot FILE"),
    ],
)
def test_writes_no_file_if_an_output_option_is_invalid(example_directory, options, message):
    original_content = Path("eyes.csv").read_bytes()
    invocation = run_cox_command(*options)
    assert (invocation.exit_code, invocation.stdout) == (1, "")
    assert message in invocation.stderr
    assert [path.read_bytes() for path in example_directory.iterdir()] == [original_content]
