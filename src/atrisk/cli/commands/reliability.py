"""The `atrisk reliability` command."""

from dataclasses import dataclass
from typing import Annotated

import typer

import atrisk as ar
from atrisk.cli.model_options import (
    DistributionOptions,
    FixedOption,
    TruncationOptions,
    parse_fixed_values,
)
from atrisk.cli.options import (
    ConfidenceLevelOption,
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


@dataclass
class LifeModelOptions(DistributionOptions, TruncationOptions):
    """The keyword arguments of `atrisk.reliability` that specify the model, except `fixed`."""


@register_command(
    app,
    "reliability",
    'atrisk reliability motors.csv "Surv(hours, failed) ~ arrhenius(celsius)" --at celsius=130',
    'atrisk reliability fans.csv "Surv(hours, failed) ~ 1" --fixed shape=2 --bound lower',
)
def run_reliability(
    file: FileArgument,
    formula: FormulaArgument,
    model_options: LifeModelOptions,
    fixed: FixedOption = None,
    at: Annotated[
        list[str] | None,
        declare_option("Conditions of use: values of a covariate. Repeatable.", "NAME=LIST"),
    ] = None,
    p: Annotated[
        OptionalText, declare_option("Failure probabilities of B lives (default 0.1,0.5).", "LIST")
    ] = None,
    times: Annotated[OptionalText, declare_option("Times of the reliability.", "LIST")] = None,
    level: ConfidenceLevelOption = 0.95,
    bound: Annotated[OptionalText, declare_option("two-sided, lower or upper.", "SIDE")] = None,
    method: Annotated[
        OptionalText, declare_option("Bounds: adjusted (r*), profile or wald.", "NAME")
    ] = None,
    *,
    reading_options: ReadingOptions,
) -> ResultBase:
    """Estimate B lives, mean life and reliability, with bounds that hold for few failures."""
    optional_keywords = {
        "fixed": None if fixed is None else parse_fixed_values(fixed),
        "at": parse_covariate_values(at) or None,
        "p": split_commas(p),
        "times": split_commas(times),
        "bound": bound,
        "method": method,
    }
    keywords = model_options.to_keywords() | {
        name: value for name, value in optional_keywords.items() if value is not None
    }
    return ar.reliability(formula, reading_options.build_source(file), level=level, **keywords)
