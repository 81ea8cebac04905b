"""The commands `anova`, `contrast`, `table`, `subgroups` and `pool`, which report effects."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import atrisk as ar
from atrisk.cli.message_syntax import format_option_name
from atrisk.cli.model_options import CauseOptions, CensoringOptions, RegressionOptions
from atrisk.cli.options import (
    ConfidenceLevelOption,
    FileArgument,
    FormulaArgument,
    OptionalText,
    TauOption,
    declare_column,
    declare_flag,
    declare_option,
)
from atrisk.cli.output import TableOutput
from atrisk.cli.parsing import (
    parse_assignments,
    parse_number_or_text,
    split_commas,
    split_outside_brackets,
)
from atrisk.cli.publication import LabelOptions, PublicationOutput, PublicationResult
from atrisk.cli.reading_options import ReadingOptions
from atrisk.cli.registration import register_command
from atrisk.cli.results import TableResult
from atrisk.core.result import ResultBase
from atrisk.errors import ModelError

app = typer.Typer()

DataOrModelArgument = Annotated[
    Path, typer.Argument(help="Data file or, without a formula, a model file from --save.")
]
OptionalFormulaArgument = Annotated[
    OptionalText, typer.Argument(help='Model formula, as in "Surv(time, event) ~ terms".')
]
CauseOption = Annotated[OptionalText, declare_column("Event types, for competing risks.")]
TestOption = Annotated[
    str, declare_option("Test: wald (default), or lr for likelihood ratio.", "NAME")
]
IncrementsOption = Annotated[
    list[str] | None,
    declare_option("Increment of a numeric term's ratio, as in age=10. Repeatable.", "NAME=N"),
]
EffectTimesOption = Annotated[
    OptionalText, declare_option("Times at which to show a time-varying term: 12,24.", "LIST")
]


def _collect_fit_keywords(
    model_options: RegressionOptions, censoring_options: CensoringOptions, tau: float | None
) -> dict[str, Any]:
    """Return the keyword arguments of `atrisk.fit` that the options give."""
    keywords = model_options.to_keywords() | censoring_options.to_keywords()
    return keywords if tau is None else keywords | {"tau": tau}


def _fit_or_load(
    file: Path,
    formula: str | None,
    reading_options: ReadingOptions,
    fit_keywords: dict[str, Any],
    cause: str | None,
) -> ar.Fit | ar.CompetingFit:
    """Fit `formula` to `file` with `fit_keywords`, or load the model `file` if there is none.

    With a `cause` column, the fit is a competing risks regression.
    """
    keywords = fit_keywords if cause is None else fit_keywords | {"cause": cause}
    if formula is None:
        for name in keywords | reading_options.to_keywords():
            raise ModelError(f"{format_option_name(name)} needs a data file and a formula.")
        fit = ar.load(file)
        if not isinstance(fit, ar.Fit | ar.CompetingFit):
            raise ModelError(
                f"{file} holds a {type(fit).__name__}. Give a file from atrisk fit --save."
            )
        return fit
    fit_model: Callable[..., ar.Fit | ar.CompetingFit] = ar.fit if cause is None else ar.competing
    for name in sorted(keywords.keys() - inspect.signature(fit_model).parameters.keys()):
        relation = "needs" if cause is None else "cannot be combined with"
        raise ModelError(f"{format_option_name(name)} {relation} --cause.")
    return fit_model(formula, reading_options.build_source(file), **keywords)


def _parse_increments(assignments: list[str] | None) -> dict[str, Any]:
    """Return the increments of `--per` by term, from its NAME=N `assignments`."""
    return {
        name: parse_number_or_text(text) for name, text in parse_assignments(assignments).items()
    }


@register_command(
    app,
    "anova",
    'atrisk anova eyes.csv "Surv(time, event) ~ treated * type" --dist cox --test lr',
    output_class=TableOutput,
)
def run_anova(
    file: DataOrModelArgument,
    formula: OptionalFormulaArgument = None,
    test: TestOption = "wald",
    sequential: Annotated[
        bool, declare_flag("sequential", "Test each term after only those before it.")
    ] = False,
    *,
    model_options: RegressionOptions,
    censoring_options: CensoringOptions,
    tau: TauOption = None,
    cause: CauseOption = None,
    cause_options: CauseOptions,
    reading_options: ReadingOptions,
) -> ResultBase:
    """Test each term of a regression."""
    fit_keywords = _collect_fit_keywords(model_options, censoring_options, tau)
    fit_keywords |= cause_options.to_keywords()
    fit = _fit_or_load(file, formula, reading_options, fit_keywords, cause)
    return TableResult("terms", fit.anova(test, sequential=sequential).reset_index())


@register_command(
    app,
    "contrast",
    "atrisk contrast model.json --set treated=yes --versus treated=no",
    'atrisk contrast eyes.csv "Surv(time, event) ~ risk" --set risk=12 --versus risk=6 --times 24',
    output_class=TableOutput,
)
def run_contrast(
    file: DataOrModelArgument,
    formula: OptionalFormulaArgument = None,
    *,
    compared_values: Annotated[
        list[str],
        typer.Option("--set", help="Covariate value to compare. Repeatable.", metavar="NAME=VALUE"),
    ],
    versus: Annotated[
        list[str], declare_option("Reference value of a covariate. Repeatable.", "NAME=VALUE")
    ],
    times: Annotated[
        OptionalText, declare_option("Times at which to compare curves, as in 12,24.", "LIST")
    ] = None,
    kind: Annotated[
        OptionalText,
        declare_option("Compare only the ratio, survival, risk, rmst, cumhaz or mcf.", "NAME"),
    ] = None,
    given: Annotated[float, declare_option("Condition on survival to this time.", "TIME")] = 0.0,
    effect: Annotated[
        str,
        declare_option("Handling of random effects: marginal (default) or conditional.", "NAME"),
    ] = "marginal",
    level: ConfidenceLevelOption = 0.95,
    model_options: RegressionOptions,
    censoring_options: CensoringOptions,
    tau: TauOption = None,
    cause: CauseOption = None,
    cause_options: CauseOptions,
    reading_options: ReadingOptions,
) -> ResultBase:
    """Compare two covariate settings by their hazard or time ratio and survival."""
    fit_keywords = _collect_fit_keywords(model_options, censoring_options, tau)
    fit_keywords |= cause_options.to_keywords()
    fit = _fit_or_load(file, formula, reading_options, fit_keywords, cause)
    contrast_keywords: dict[str, Any] = {"kind": kind, "given": given, "level": level}
    if effect != "marginal":
        if isinstance(fit, ar.CompetingFit):
            raise ModelError("The contrasts of competing risks take no --effect. Omit it.")
        contrast_keywords["effect"] = effect
    settings = parse_assignments(compared_values), parse_assignments(versus)
    contrasts = fit.contrast(*settings, split_commas(times), **contrast_keywords)
    return TableResult("contrasts", contrasts)


@register_command(
    app,
    "table",
    'atrisk table eyes.csv "Surv(time, event) ~ treated + risk" --dist cox --table eyes.tex',
    'atrisk table model.json --label "treated=yes: Laser" --per risk=3 --plot forest.pdf',
    output_class=PublicationOutput,
)
def run_table(
    file: DataOrModelArgument,
    formula: OptionalFormulaArgument = None,
    per: IncrementsOption = None,
    times: EffectTimesOption = None,
    level: ConfidenceLevelOption = 0.95,
    *,
    label_options: LabelOptions,
    model_options: RegressionOptions,
    censoring_options: CensoringOptions,
    tau: TauOption = None,
    cause: CauseOption = None,
    cause_options: CauseOptions,
    reading_options: ReadingOptions,
) -> ResultBase:
    """Tabulate a regression's hazard or time ratios for a paper."""
    fit_keywords = _collect_fit_keywords(model_options, censoring_options, tau)
    fit_keywords |= cause_options.to_keywords()
    fit = _fit_or_load(file, formula, reading_options, fit_keywords, cause)
    labels = label_options.parse_labels()
    increments = _parse_increments(per)
    publication_table = fit.table(
        labels, per=increments, times=split_commas(times), level=level, digits=label_options.digits
    )
    options = {"labels": labels, "per": increments, "level": level}
    return PublicationResult(fit, publication_table, options, True, split_commas(times))


@register_command(
    app,
    "subgroups",
    'atrisk subgroups eyes.csv "Surv(time, event) ~ treated" --treatment treated --by type',
    output_class=PublicationOutput,
)
def run_subgroups(
    file: FileArgument,
    formula: FormulaArgument,
    treatment: Annotated[str, declare_option("The term whose effect is estimated.", "TERM")],
    by: Annotated[
        list[str],
        declare_option("Columns or conditions that define subgroups. Repeatable.", "TEXT"),
    ],
    test: TestOption = "wald",
    level: ConfidenceLevelOption = 0.95,
    *,
    label_options: LabelOptions,
    model_options: RegressionOptions,
    censoring_options: CensoringOptions,
    tau: TauOption = None,
    reading_options: ReadingOptions,
) -> ResultBase:
    """Estimate a treatment's effect in subgroups, with tests of interaction."""
    source = reading_options.build_source(file)
    fit = ar.fit(formula, source, **_collect_fit_keywords(model_options, censoring_options, tau))
    expressions = [expression for text in by for expression in split_outside_brackets(text)]
    subgroups = fit.subgroups(treatment, expressions, source, test=test, level=level)
    labels = label_options.parse_labels()
    publication_table = subgroups.table(labels, digits=label_options.digits)
    return PublicationResult(subgroups, publication_table, {"labels": labels})


@register_command(
    app,
    "pool",
    'atrisk pool "Surv(time, event) ~ treated + risk" imputed_*.csv --dist cox --table pooled.html',
    output_class=PublicationOutput,
)
def run_pool(
    formula: FormulaArgument,
    files: Annotated[list[Path], typer.Argument(help="Data file of each imputation.")],
    per: IncrementsOption = None,
    times: EffectTimesOption = None,
    *,
    label_options: LabelOptions,
    model_options: RegressionOptions,
    censoring_options: CensoringOptions,
    tau: TauOption = None,
    reading_options: ReadingOptions,
) -> ResultBase:
    """Fit a regression to multiply imputed datasets, and pool it by Rubin's rules."""
    if len(files) < 2:
        raise ModelError("Give two or more data files, one for each imputation.")
    fit_keywords = _collect_fit_keywords(model_options, censoring_options, tau)
    pooled_fit = ar.pool(
        [ar.fit(formula, reading_options.build_source(file), **fit_keywords) for file in files]
    )
    labels = label_options.parse_labels()
    increments = _parse_increments(per)
    publication_table = pooled_fit.table(
        labels, per=increments, times=split_commas(times), digits=label_options.digits
    )
    return PublicationResult(
        pooled_fit,
        publication_table,
        {"labels": labels, "per": increments},
        forest_times=split_commas(times),
    )
