"""Declarations of options, and the arguments and options that several commands share."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

OptionalText = str | None
COPULA_NAMES = (
    "clayton, frank, gumbel, joe, amh, bb1, bb3, bb6, bb7, inverse_gaussian, power_variance or "
    "mixture"
)


def declare_option(help_text: str, metavar: str | None = None) -> Any:
    """Return a Typer option named after its parameter, whose help omits the default value."""
    return typer.Option(help=help_text, metavar=metavar, show_default=False)


def declare_flag(name: str, help_text: str) -> Any:
    """Return the Boolean Typer option `--name`, which has no `--no-name` form."""
    return typer.Option(f"--{name}", help=help_text)


def declare_column(help_text: str) -> Any:
    """Return a Typer option whose value is a column name."""
    return declare_option(help_text, "COLUMN")


@dataclass
class OptionGroup:
    """Base class of dataclasses whose annotated fields become options of a command."""

    def to_keywords(self) -> dict[str, Any]:
        """Return the options that differ from their defaults, as Python keyword arguments."""
        return {
            field.name: value
            for field in dataclasses.fields(self)
            if (value := getattr(self, field.name)) != field.default
        }


FileArgument = Annotated[
    Path,
    typer.Argument(help="Data file: CSV or other text, Excel, Parquet, SAS, Stata or SPSS."),
]
FormulaArgument = Annotated[
    str,
    typer.Argument(
        help='Model formula, as in "Surv(time, event) ~ terms". The response can also be '
        "Surv(start, stop, event) or Interval(lower, upper). To compute a time from dates, write "
        "days(start, end), or likewise weeks, months or years."
    ),
]
CovariateValuesOption = Annotated[
    list[str] | None,
    declare_option("Standardise with this covariate set to each value. Repeatable.", "NAME=LIST"),
]
ConfidenceLevelOption = Annotated[
    float, declare_option("Confidence level of the intervals (default 0.95).", "LEVEL")
]
TauOption = Annotated[
    float | None,
    declare_option("Assumed Kendall's tau between the event and dropout times.", "TAU"),
]
