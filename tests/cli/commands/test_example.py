"""The `atrisk example` command."""

import pandas as pd

from tests.support.command_line import run_command


def test_does_not_overwrite_existing_file(example_directory):
    assert "already exists" in run_command("example", "pbc", "eyes.csv").stderr
    assert "treated" in pd.read_csv("eyes.csv")
