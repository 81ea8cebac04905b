"""The entry point of `python -m atrisk`."""

from atrisk.cli import app

app(prog_name="atrisk")
