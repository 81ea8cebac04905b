"""The progress line of long calls."""

import io
import sys
import time

from atrisk.progress import report_status, show_progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_shows_outermost_title_and_latest_status(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    deadline = time.monotonic() + 60
    with show_progress("Outer", delay_seconds=0), show_progress("Inner", delay_seconds=0):
        report_status("iteration 3")
        while "iteration 3" not in terminal.getvalue() and time.monotonic() < deadline:
            time.sleep(0.05)
    assert "Outer" in terminal.getvalue()
    assert "iteration 3" in terminal.getvalue()
    assert "Inner" not in terminal.getvalue()


def test_short_call_shows_nothing(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with show_progress("Fitting", delay_seconds=60):
        report_status("iteration 1")
    assert not terminal.getvalue()


def test_shows_nothing_outside_a_terminal(capsys):
    with show_progress("Fitting", delay_seconds=0):
        report_status("iteration 1")
    assert not capsys.readouterr().err
