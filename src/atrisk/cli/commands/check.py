"""The `atrisk check` command."""

from typing import Annotated

import typer

import atrisk as ar
from atrisk.cli.model_options import CensoringOptions, RegressionOptions
from atrisk.cli.options import FileArgument, FormulaArgument, TauOption, declare_option
from atrisk.cli.reading_options import ReadingOptions
from atrisk.cli.registration import register_command
from atrisk.core.result import ResultBase

app = typer.Typer()


@register_command(
    app,
    "check",
    'atrisk check eyes.csv "Surv(time, event) ~ treated" --dist cox --report eyes.html',
)
def run_check(
    file: FileArgument,
    formula: FormulaArgument,
    model_options: RegressionOptions,
    censoring_options: CensoringOptions,
    tau: TauOption = None,
    alpha: Annotated[
        float, declare_option("Significance level of the tests (default 0.05).", "P")
    ] = 0.05,
    tiny: Annotated[
        float, declare_option("Flag a selection probability below this (default 0.001).", "P")
    ] = 1e-3,
    influence: Annotated[
        float,
        declare_option(
            "Flag a change in an estimate of over N standard errors (default 0.5).", "N"
        ),
    ] = 0.5,
    *,
    reading_options: ReadingOptions,
) -> ResultBase:
    """Fit a regression, and test its assumptions."""
    source = reading_options.build_source(file)
    keywords = model_options.to_keywords() | censoring_options.to_keywords()
    fit = ar.fit(formula, source, tau=tau, **keywords)
    return fit.check(alpha=alpha, tiny=tiny, influence=influence)
