"""The `atrisk curve` command."""

from typing import Annotated

import typer

import atrisk as ar
from atrisk.cli.curve_options import CurveAnalysisOptions
from atrisk.cli.model_options import CensoringOptions, LandmarkOption, TruncationOptions
from atrisk.cli.options import (
    FileArgument,
    FormulaArgument,
    OptionalText,
    TauOption,
    declare_column,
    declare_option,
)
from atrisk.cli.reading_options import ReadingOptions
from atrisk.cli.registration import register_command
from atrisk.core.result import ResultBase

app = typer.Typer()


@register_command(
    app,
    "curve",
    'atrisk curve eyes.csv "Surv(time, event) ~ treated" --plot eyes.png',
    'atrisk curve eyes.csv "Surv(time, event) ~ treated" --contrast rmst --times 48',
)
def run_curve(
    file: FileArgument,
    formula: FormulaArgument,
    sampling_options: TruncationOptions,
    cluster: Annotated[OptionalText, declare_column("Subject or cluster identifiers.")] = None,
    robust: Annotated[
        bool | None, declare_option("Use robust standard errors and a robust log-rank test.")
    ] = None,
    cause: Annotated[OptionalText, declare_column("Event types, for competing risks.")] = None,
    landmark: LandmarkOption = None,
    tau: TauOption = None,
    censoring_copula: Annotated[
        OptionalText, declare_option("Copula for --tau: frank, clayton or gumbel.", "FAMILY")
    ] = None,
    administrative: Annotated[
        OptionalText, declare_column("Administrative censoring indicator, for --tau.")
    ] = None,
    conf_type: Annotated[
        OptionalText,
        declare_option("Interval scale: log-log (default), log, plain, logit or arcsin.", "SCALE"),
    ] = None,
    *,
    analysis_options: CurveAnalysisOptions,
    reading_options: ReadingOptions,
) -> ResultBase:
    """Estimate Kaplan-Meier or other nonparametric curves by group.

    The response selects the estimator, for survival or recurrent events. Groups are compared by
    the log-rank test or, with --cause, by Gray's test.
    """
    censoring_options = CensoringOptions(
        censoring_copula=censoring_copula, administrative=administrative
    )
    keywords = sampling_options.to_keywords() | censoring_options.to_keywords()
    keywords |= {"cluster": cluster, "robust": robust, "cause": cause, "tau": tau}
    if landmark is not None:
        keywords["landmark"] = landmark
    if conf_type is not None:
        keywords["conf_type"] = conf_type
    curve = ar.curve(formula, reading_options.build_source(file), **keywords)
    return analysis_options.analyse_curve(curve)
