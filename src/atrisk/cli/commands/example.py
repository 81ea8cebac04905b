"""The `atrisk example` command."""

from pathlib import Path
from typing import Annotated

import typer

import atrisk as ar
from atrisk.cli.console import print_to_stderr, report_errors
from atrisk.errors import DataError
from atrisk.io.atomic_write import write_atomically

app = typer.Typer()


@app.command("example", epilog="Example: atrisk example retinopathy eyes.csv")
def write_example(
    name: Annotated[
        str,
        typer.Argument(
            help="Data set: retinopathy, veteran, gbsg, rotterdam, myeloma, "
            "mgus, heart, cracks, motors, pbc or feedback."
        ),
    ],
    file: Annotated[Path, typer.Argument(help="CSV file to write, which must not exist.")],
) -> None:
    """Write an example data set to a file, and describe it."""
    with report_errors():
        if file.expanduser().exists():
            raise DataError(f"{file} already exists. Name a new file.")
        write_atomically(file, ar.datasets.load(name).to_csv(index=False).encode())
        print_to_stderr(ar.datasets.describe(name))
