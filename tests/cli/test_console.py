"""Error messages and progress bars on standard error."""

import contextlib
import os
import subprocess
import sys

import pytest

import atrisk as ar
from tests.support.command_line import (
    FULL_FORMULA,
    RETINOPATHY_PATH,
    run_command,
)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.csv", FULL_FORMULA], "DataError: Cannot read absent.csv"),
        ([RETINOPATHY_PATH, FULL_FORMULA, "--dist", "weibul"], "ModelError: Unknown dist"),
    ],
)
def test_prints_errors_to_stderr(arguments, message):
    invocation = run_command("fit", *arguments, "--json")
    assert (invocation.exit_code, invocation.stdout) == (1, "")
    assert invocation.stderr.startswith(message)


def test_prints_unexpected_error_without_traceback(monkeypatch):
    monkeypatch.setattr(ar, "fit", lambda *_, **__: 1 / 0)
    invocation = run_command("fit", RETINOPATHY_PATH, FULL_FORMULA)
    assert invocation.exit_code == 1
    expected = "ZeroDivisionError: division by zero\nThis error is unexpected."
    assert invocation.stderr.startswith(expected)


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_shows_progress_only_in_a_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    arguments = "fit", RETINOPATHY_PATH, FULL_FORMULA, "--dist", "cox", "--json"
    command = [sys.executable, "-m", "atrisk", *arguments]
    piped_process = subprocess.run(command, capture_output=True, check=True)
    assert piped_process.stderr == b""
    controller_fd, terminal_fd = os.openpty()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal_fd) as process:
        os.close(terminal_fd)
        terminal_output = b""
        with contextlib.suppress(OSError):  # Linux raises EIO once the terminal has closed
            while chunk := os.read(controller_fd, 4096):
                terminal_output += chunk
        assert process.stdout.read() == piped_process.stdout
    os.close(controller_fd)
    assert b"Working" in terminal_output
