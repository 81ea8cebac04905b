"""The `atrisk copula` command."""

import json
from typing import Annotated, Any

import typer

import atrisk as ar
from atrisk.cli.options import (
    COPULA_NAMES,
    FileArgument,
    OptionalText,
    declare_option,
)
from atrisk.cli.parsing import (
    split_commas,
)
from atrisk.cli.reading_options import ReadingOptions
from atrisk.cli.registration import register_command
from atrisk.core.result import ResultBase
from atrisk.errors import ModelError

app = typer.Typer()


@register_command(
    app, "copula", "atrisk copula cohort.csv L0,L1,L2 --copula clayton,frank --tree learn"
)
def run_copula(
    file: FileArgument,
    columns: Annotated[str, typer.Argument(help="Columns to model, as in a,b,c.")],
    reading_options: ReadingOptions,
    events: Annotated[
        OptionalText, declare_option("Event indicators, for censored times.", "COLUMNS")
    ] = None,
    copula: Annotated[
        str, declare_option(f"Copula family, or several to select from: {COPULA_NAMES}.", "FAMILY")
    ] = "clayton",
    tree: Annotated[
        OptionalText,
        declare_option('Nesting structure: learn, or JSON such as [["a", "b"], "c"].', "TREE"),
    ] = None,
    survival: Annotated[
        bool | None, declare_option("Apply the copula to the survival functions.")
    ] = None,
    points: Annotated[
        int | None, declare_option("Number of exponential components of a mixture.", "N")
    ] = None,
) -> ResultBase:
    """Fit a copula to the ranks of several columns."""
    nesting_structure = _parse_tree(tree)
    return ar.fit_copula(
        reading_options.build_source(file),
        split_commas(columns),
        survival=survival,
        points=points,
        events=split_commas(events),
        copula=split_commas(copula),
        tree=nesting_structure,
    )


def _parse_tree(text: str | None) -> Any:
    """Decode the `text` of `--tree` as JSON, unless it is None or "learn"."""
    if text is None or text == "learn":
        return text
    try:
        return json.loads(text)
    except ValueError:
        raise ModelError('--tree is learn, or JSON such as \'[["a", "b"], "c"]\'.') from None
