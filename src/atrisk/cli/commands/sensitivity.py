"""The `atrisk sensitivity` command."""

from typing import Annotated

import typer

import atrisk as ar
from atrisk.cli.model_options import CensoringOptions, SensitivityModelOptions
from atrisk.cli.options import (
    ConfidenceLevelOption,
    CovariateValuesOption,
    FileArgument,
    FormulaArgument,
    OptionalText,
    declare_option,
)
from atrisk.cli.parsing import parse_covariate_values, split_commas
from atrisk.cli.reading_options import ReadingOptions
from atrisk.cli.registration import register_command
from atrisk.core.result import ResultBase

app = typer.Typer()


@register_command(
    app,
    "sensitivity",
    'atrisk sensitivity trial.csv "Surv(time, event) ~ arm" --administrative ended --taus 0.25,0.5',
)
def run_sensitivity(
    file: FileArgument,
    formula: FormulaArgument,
    model_options: SensitivityModelOptions,
    censoring_options: CensoringOptions,
    taus: Annotated[
        OptionalText,
        declare_option("Values of Kendall's tau between event and dropout times.", "LIST"),
    ] = None,
    times: Annotated[
        OptionalText, declare_option("Times of the survival curves, as in 12,24.", "LIST")
    ] = None,
    at: CovariateValuesOption = None,
    given: Annotated[
        float | None, declare_option("Condition the curves on survival to this time.", "TIME")
    ] = None,
    level: ConfidenceLevelOption = 0.95,
    *,
    reading_options: ReadingOptions,
) -> ResultBase:
    """Show how effects change with informative censoring, at several Kendall's taus."""
    keywords = model_options.to_keywords() | censoring_options.to_keywords()
    keywords |= {
        "taus": split_commas(taus),
        "times": split_commas(times),
        "at": parse_covariate_values(at) or None,
        "given": given,
        "level": level,
    }
    return ar.sensitivity(formula, reading_options.build_source(file), **keywords)
