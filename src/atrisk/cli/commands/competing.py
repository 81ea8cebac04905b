"""The `atrisk competing` command."""

from typing import Annotated

import typer

import atrisk as ar
from atrisk.cli.model_options import CauseOptions, CompetingRisksOptions
from atrisk.cli.options import (
    FileArgument,
    FormulaArgument,
    declare_column,
    declare_flag,
)
from atrisk.cli.output import ModelOutput
from atrisk.cli.reading_options import ReadingOptions
from atrisk.cli.registration import register_command
from atrisk.core.result import ResultBase

app = typer.Typer()


@register_command(
    app,
    "competing",
    'atrisk competing trial.csv "Surv(time, status != 0) ~ drug" --cause status --dist cox',
    'atrisk competing trial.csv "Surv(time, status != 0) ~ drug" --cause status --model fine_gray',
    output_class=ModelOutput,
)
def run_competing(
    file: FileArgument,
    formula: FormulaArgument,
    cause: Annotated[str, declare_column("Event type of each row.")],
    model_options: CompetingRisksOptions,
    cause_options: CauseOptions,
    check: Annotated[
        bool, declare_flag("check", "Print the model checks instead of the estimates.")
    ] = False,
    *,
    reading_options: ReadingOptions,
) -> ResultBase:
    """Fit cause-specific hazard or Fine-Gray regressions for competing risks."""
    keywords = model_options.to_keywords() | cause_options.to_keywords()
    fit = ar.competing(formula, reading_options.build_source(file), cause=cause, **keywords)
    return fit.check() if check else fit
