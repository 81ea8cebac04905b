"""The commands that test, compare and tabulate effects."""

import pytest

import atrisk as ar
from tests.support.command_line import FULL_FORMULA, run_command, run_cox_command, run_json_command

COX_ARGUMENTS = "eyes.csv", FULL_FORMULA, "--dist", "cox"


def test_anova_and_contrast_equal_methods(example_directory):
    fit = ar.fit(FULL_FORMULA, "eyes.csv", dist="cox")
    output = run_json_command("anova", *COX_ARGUMENTS, "--test", "lr")
    assert output["terms"] == fit.anova("lr").reset_index().to_dict("records")
    settings = "--set", "risk=12", "--versus", "risk=6", "--times", "24"
    output = run_json_command("contrast", *COX_ARGUMENTS, *settings)
    expected = fit.contrast({"risk": 12}, {"risk": 6}, times=24).estimate.tolist()
    assert [row["estimate"] for row in output["contrasts"]] == pytest.approx(expected)


def test_table_of_saved_model_has_labels_in_every_output(example_directory):
    assert run_cox_command("--save", "model.json").exit_code == 0
    options = "--label", "treated=yes: Laser", "--per", "risk=3"
    outputs = "--table", "table.md", "--plot", "forest.svg", "--report", "report.html"
    invocation = run_command("table", "model.json", *options, *outputs)
    file_texts = [(example_directory / name).read_text() for name in outputs[1::2]]
    for text in (invocation.stdout, *file_texts):
        assert "Laser" in text
        assert "risk, per 3" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("anova", "model.json", "--dist", "cox"), "--dist needs a data file and a formula"),
        (("table", *COX_ARGUMENTS, "--table", "table.docx"), "Unknown table format"),
        (("pool", FULL_FORMULA, "eyes.csv", "eyes.csv", "--csv", "eyes.csv"), "would overwrite"),
    ],
)
def test_invalid_options_fail(example_directory, arguments, message):
    invocation = run_command(*arguments)
    assert invocation.exit_code != 0
    assert message in invocation.stderr
