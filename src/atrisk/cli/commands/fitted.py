"""The `atrisk fitted` command."""

from pathlib import Path
from typing import Annotated

import typer

import atrisk as ar
from atrisk.cli.model_options import CensoringOptions, RegressionOptions
from atrisk.cli.options import (
    ConfidenceLevelOption,
    FileArgument,
    FormulaArgument,
    TauOption,
)
from atrisk.cli.output import TableOutput
from atrisk.cli.parsing import parse_number_or_text, split_commas
from atrisk.cli.prediction_options import (
    EffectOption,
    GivenOption,
    KindOption,
    ProbabilitiesOption,
    TimesOption,
    parse_times,
)
from atrisk.cli.reading_options import ReadingOptions
from atrisk.cli.registration import register_command
from atrisk.cli.results import TableResult
from atrisk.core.result import ResultBase

app = typer.Typer()


@register_command(
    app,
    "fitted",
    'atrisk fitted eyes.csv "Surv(time, event) ~ treated" --kind cumhaz --times time',
    'atrisk fitted eyes.csv "Surv(time, event) ~ treated + (1 | id)" --effect cluster --times 24',
    output_class=TableOutput,
)
def run_fitted(
    file: FileArgument,
    formula: FormulaArgument,
    model_options: RegressionOptions,
    censoring_options: CensoringOptions,
    tau: TauOption = None,
    kind: KindOption = None,
    times: TimesOption = None,
    p: ProbabilitiesOption = None,
    given: GivenOption = "0",
    effect: EffectOption = None,
    level: ConfidenceLevelOption = 0.95,
    newdata: Annotated[
        Path | None, typer.Option(help="Data file of rows to predict for instead.", metavar="FILE")
    ] = None,
    *,
    reading_options: ReadingOptions,
) -> ResultBase:
    """Fit a regression, and predict for its rows or clusters."""
    keywords = model_options.to_keywords() | censoring_options.to_keywords()
    fit = ar.fit(formula, reading_options.build_source(file), tau=tau, **keywords)
    predictions = fit.predict(
        reading_options.build_source(newdata) if newdata else None,
        kind or "survival",
        times=parse_times(times),
        p=split_commas(p),
        given=parse_number_or_text(given),
        effect=effect or "marginal",
        level=level,
    )
    return TableResult("predictions", predictions)
