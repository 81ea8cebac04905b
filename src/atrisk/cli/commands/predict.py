"""The `atrisk predict` command."""

import inspect
from pathlib import Path
from typing import Annotated

import typer

import atrisk as ar
from atrisk.cli.options import (
    ConfidenceLevelOption,
    CovariateValuesOption,
    OptionalText,
    declare_column,
    declare_flag,
    declare_option,
)
from atrisk.cli.output import TableOutput
from atrisk.cli.parsing import (
    parse_assignments,
    parse_covariate_values,
    parse_number_or_text,
    split_commas,
)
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
from atrisk.errors import ModelError

app = typer.Typer()


@register_command(
    app,
    "predict",
    "atrisk predict model.json eyes.csv --times 12,24 --csv survival.csv",
    "atrisk predict model.json --set treated=yes --set risk=10 --kind median",
    "atrisk predict model.json eyes.csv --times 24 --at treated=no,yes --contrast ratio",
    "atrisk predict model.json episodes.csv --path --id id --times 12,24",
    output_class=TableOutput,
)
def run_predict(
    model: Annotated[Path, typer.Argument(help="Model file written by atrisk fit --save.")],
    file: Annotated[Path | None, typer.Argument(help="Data file of rows to predict for.")] = None,
    kind: KindOption = None,
    times: TimesOption = None,
    p: ProbabilitiesOption = None,
    given: GivenOption = "0",
    effect: EffectOption = None,
    level: ConfidenceLevelOption = 0.95,
    row_assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            help="Covariate value of a single row, in place of a file. Repeatable.",
            metavar="NAME=VALUE",
            show_default=False,
        ),
    ] = None,
    average: Annotated[
        bool, declare_flag("average", "Average the predictions over the rows.")
    ] = False,
    at: CovariateValuesOption = None,
    contrast: Annotated[
        OptionalText,
        declare_option("Contrast between the --at values: difference or ratio.", "NAME"),
    ] = None,
    sampled: Annotated[
        bool | None, declare_option("Treat the averaged rows as a random sample.")
    ] = None,
    path: Annotated[
        bool, declare_flag("path", "Read the rows as a path of time-varying covariates.")
    ] = False,
    start: Annotated[OptionalText, declare_column("Start times of the rows of a --path.")] = None,
    id: Annotated[OptionalText, declare_column("Identifiers of several paths.")] = None,
    *,
    reading_options: ReadingOptions,
) -> ResultBase:
    """Predict for new rows from a saved model."""
    if file and row_assignments:
        raise ModelError("Give a file or --set, not both. To vary a column, use --at.")
    fit = ar.load(model)
    data = (
        reading_options.build_source(file) if file else parse_assignments(row_assignments) or None
    )
    optional_keywords = {
        "kind": kind,
        "times": parse_times(times),
        "p": split_commas(p),
        "effect": effect,
    }
    keywords = {name: value for name, value in optional_keywords.items() if value is not None}
    keywords |= {"given": parse_number_or_text(given), "level": level}
    for name in keywords.keys() - inspect.signature(fit.predict).parameters.keys():
        raise ModelError(f"The predictions of a {type(fit).__name__} take no --{name}. Omit it.")
    is_averaged = average or at or contrast or sampled is not None
    if path:
        if is_averaged or p or keywords.pop("given") or not (file and times):
            raise ModelError(
                "--path needs a file and --times, and takes no --given, --p, --at or --average."
            )
        if not isinstance(fit, ar.Fit | ar.CompetingFit):
            raise ModelError(f"The predictions of a {type(fit).__name__} take no --path.")
        source = reading_options.build_source(file)
        predictions = fit.predict_path(source, start=start, id=id, **keywords)
    elif start or id:
        raise ModelError("--start and --id apply only to a path of covariates. Add --path.")
    elif is_averaged:
        predictions = fit.standardise(
            data, at=parse_covariate_values(at), contrast=contrast, sampled=sampled, **keywords
        )
    else:
        predictions = fit.predict(data, **keywords)
    return TableResult("predictions", predictions)
