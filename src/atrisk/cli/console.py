"""Errors and warnings on standard error."""

import io
import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import typer

from atrisk.cli.message_syntax import to_command_syntax
from atrisk.core import tables
from atrisk.errors import AtriskError


def print_to_stderr(message: str) -> None:
    """Print `message` with control characters escaped. A closed standard error is ignored."""
    with suppress(OSError):
        typer.echo("\n".join(map(tables.escape_nonprintable, message.split("\n"))), err=True)


@contextmanager
def report_errors(is_flag_by_option: Mapping[str, bool] | None = None) -> Iterator[None]:
    """Print warnings and exceptions without tracebacks. An exception gives exit status 1.

    `is_flag_by_option` describes the command's options for `to_command_syntax`.
    """

    def print_message(title: str, message: object) -> None:
        print_to_stderr(f"{title}: {to_command_syntax(str(message), is_flag_by_option or {})}")

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A label can hold characters that the terminal's encoding lacks.
            stream.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_message("Warning", message)
            yield
    except BrokenPipeError:  # Typer exits silently when the pipe's reader has closed it
        raise
    except Exception as error:
        if os.environ.get("ATRISK_TRACEBACK"):
            raise
        print_message(type(error).__name__, error)
        if not isinstance(error, AtriskError):
            print_to_stderr("This error is unexpected. Set ATRISK_TRACEBACK=1 for a traceback.")
        raise typer.Exit(1) from None
