"""Tests of the command line when its standard streams are closed."""

import os
import subprocess
import sys

import pandas as pd
import pytest

from tests.support.input_files import NULL_FORMULA, simulate_cohort


@pytest.mark.parametrize("redirection", ["", ">&- 2>&-"])
def test_output_file_is_written_when_stdout_is_closed(tmp_path, redirection):
    cohort = simulate_cohort()
    cohort.to_csv(tmp_path / "a.csv", index=False)
    pipe_read_fd, pipe_write_fd = os.pipe()
    os.close(pipe_read_fd)
    command = [sys.executable, "-m", "atrisk", "curve", "a.csv", NULL_FORMULA, "--csv", "curve.csv"]
    shell_prefix = ["sh", "-c", f'exec "$@" {redirection}', "sh"]
    subprocess.run(
        [*shell_prefix, *command], stdout=pipe_write_fd, stderr=pipe_write_fd, cwd=tmp_path
    )
    os.close(pipe_write_fd)
    assert len(pd.read_csv(tmp_path / "curve.csv")) > 50
