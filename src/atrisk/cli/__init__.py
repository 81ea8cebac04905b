"""The `atrisk` command line."""

from typing import Annotated

import typer

import atrisk as ar
from atrisk.cli.commands import (
    check,
    competing,
    copula,
    curve,
    demo,
    effects,
    episodes,
    example,
    fit,
    fitted,
    ltmle,
    predict,
    reliability,
    sensitivity,
    validate,
)

app = typer.Typer(
    help="Survival analysis: regression, nonparametric curves and longitudinal causal inference.",
    epilog="Start with: atrisk demo. For a command's options and examples: atrisk fit --help.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
# `atrisk --help` lists the commands in this order.
for command_module in (
    demo,
    example,
    fit,
    curve,
    copula,
    predict,
    fitted,
    effects,
    check,
    validate,
    sensitivity,
    competing,
    reliability,
    ltmle,
    episodes,
):
    app.add_typer(command_module.app)


@app.callback(invoke_without_command=True)
def handle_global_options(
    version: Annotated[bool, typer.Option("--version", help="Print the version and exit.")] = False,
) -> None:
    """Print the package version and exit, if `version` is set."""
    if version:
        typer.echo(f"atrisk {ar.__version__}")
        raise typer.Exit
