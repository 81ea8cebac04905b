"""The `atrisk validate` command."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

import typer

import atrisk as ar
from atrisk.cli.model_options import CompetingRisksOptions, RegressionOptions
from atrisk.cli.options import (
    ConfidenceLevelOption,
    FileArgument,
    OptionalText,
    declare_column,
    declare_option,
)
from atrisk.cli.parsing import parse_number_or_text, split_commas
from atrisk.cli.reading_options import ReadingOptions
from atrisk.cli.registration import register_command
from atrisk.core.result import ResultBase
from atrisk.errors import ModelError

app = typer.Typer()

_NEW_DATA_OPTIONS = {"entry", "weights", "weight_type", "cluster"}


@register_command(
    app,
    "validate",
    'atrisk validate eyes.csv "Surv(time, event) ~ treated + age" --dist cox --times 12,36',
    'atrisk validate old.csv "Surv(time, event) ~ age" --newdata new.csv --times 5',
    "atrisk validate new.csv --saved model.json --times 5 --report validation.html",
)
def run_validate(
    file: FileArgument,
    times: Annotated[str, declare_option("Prediction horizons, as in 1,5.", "LIST")],
    model_options: RegressionOptions,
    formula: Annotated[
        OptionalText, typer.Argument(help="Formula of the model to fit to FILE, unless --saved.")
    ] = None,
    saved: Annotated[
        Path | None, declare_option("A saved model, to validate on FILE.", "MODEL")
    ] = None,
    newdata: Annotated[Path | None, declare_option("External validation data.", "FILE")] = None,
    response: Annotated[
        OptionalText, declare_option("Outcome in the external data, if it differs.", "TEXT")
    ] = None,
    method: Annotated[
        OptionalText, declare_option("Without external data: cv (default) or bootstrap.", "NAME")
    ] = None,
    folds: Annotated[int | None, declare_option("Number of folds (default 10).", "N")] = None,
    replicates: Annotated[
        int | None, declare_option("Number of bootstrap samples (default 200).", "N")
    ] = None,
    seed: Annotated[int, declare_option("Seed of the resampling (default 0).", "N")] = 0,
    given: Annotated[
        float | None, declare_option("Validate among those event-free at this time.", "TIME")
    ] = None,
    cause: Annotated[OptionalText, declare_column("Event type, under competing risks.")] = None,
    of: Annotated[OptionalText, declare_option("The cause of interest.", "CAUSE")] = None,
    model: Annotated[
        OptionalText, declare_option("With --cause: cause_specific or fine_gray.", "NAME")
    ] = None,
    level: ConfidenceLevelOption = 0.95,
    *,
    reading_options: ReadingOptions,
) -> ResultBase:
    """Measure a model's discrimination, accuracy and calibration."""
    source = reading_options.build_source(file)
    keywords = model_options.to_keywords()
    if model is not None:
        keywords["model"] = model
    options: dict[str, Any] = {"response": response, "given": given, "level": level}
    options |= {"method": method, "folds": folds, "replicates": replicates, "seed": seed}
    new_source = newdata and reading_options.build_source(newdata)
    fit: ar.Fit | ar.CompetingFit
    if saved is not None and formula is None and newdata is None:
        _validate_option_names(keywords, _NEW_DATA_OPTIONS, "--saved")
        fit, new_source = ar.load(saved), source
        options |= keywords
    elif saved is not None or formula is None:
        raise ModelError("Give either a formula, or --saved with the validation data as FILE.")
    elif cause is None:
        _validate_option_names(keywords, set(keywords) - {"model"}, "a fit without --cause")
        fit = ar.fit(formula, source, **keywords)
    else:
        competing_names = {field.name for field in dataclasses.fields(CompetingRisksOptions)}
        _validate_option_names(keywords, competing_names | {"model", "frailty"}, "--cause")
        fit = ar.competing(formula, source, cause=cause, **keywords)
    if isinstance(fit, ar.CompetingFit):
        label = of if of is None or of in fit.fits else parse_number_or_text(of)
        options |= {"of": label, "cause": cause if saved else None}
    elif of is not None or cause is not None:
        raise ModelError("--cause and --of need a competing risks model.")
    return fit.validate(new_source, times=split_commas(times), **options)


def _validate_option_names(keywords: dict[str, Any], allowed_names: set[str], context: str) -> None:
    """Raise ModelError if `keywords` has a name outside `allowed_names`, under `context`."""
    for name in keywords:
        if name not in allowed_names:
            raise ModelError(f"--{name.replace('_', '-')} does not apply to {context}.")
