"""Fixtures for the tests of the command line."""

import pytest

from tests.support.command_line import run_command


@pytest.fixture
def example_directory(tmp_path, monkeypatch):
    """Change to a temporary working directory that holds the retinopathy data as eyes.csv."""
    monkeypatch.chdir(tmp_path)
    assert run_command("example", "retinopathy", "eyes.csv").exit_code == 0
    return tmp_path
