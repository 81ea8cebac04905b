"""The `atrisk fit` command."""

import typer

import atrisk as ar
from atrisk.cli.model_options import CensoringOptions, RegressionOptions
from atrisk.cli.options import FileArgument, FormulaArgument, TauOption
from atrisk.cli.output import ModelOutput
from atrisk.cli.reading_options import ReadingOptions
from atrisk.cli.registration import register_command
from atrisk.core.result import ResultBase

app = typer.Typer()


@register_command(
    app,
    "fit",
    'atrisk fit eyes.csv "Surv(time, event) ~ treated" --dist cox --report eyes.html',
    'atrisk fit eyes.csv "Surv(time, event) ~ treated + (1 | id)" --frailty gamma',
    'atrisk fit eyes.csv "Surv(time, event) ~ treated" --copula clayton --cluster id',
    'atrisk fit eyes.csv "Surv(time, event) ~ treated + (1 | id) + (1 | risk)" --dist cox',
    'atrisk fit visits.csv "Interval(lower, upper) ~ arm" --dist cox',
    'atrisk fit trial.xlsx "Surv(months(start, end), died) ~ arm" --dates dmy',
    'atrisk fit parquet_directory "Surv(time, event) ~ age" --dist spline',
    output_class=ModelOutput,
)
def run_fit(
    file: FileArgument,
    formula: FormulaArgument,
    model_options: RegressionOptions,
    censoring_options: CensoringOptions,
    tau: TauOption = None,
    *,
    reading_options: ReadingOptions,
) -> ResultBase:
    """Fit a parametric or Cox survival regression."""
    source = reading_options.build_source(file)
    keywords = model_options.to_keywords() | censoring_options.to_keywords()
    return ar.fit(formula, source, tau=tau, **keywords)
