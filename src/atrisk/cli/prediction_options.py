"""The options that `atrisk predict` and `atrisk fitted` share."""

from typing import Annotated

from atrisk.cli.options import OptionalText, declare_option
from atrisk.cli.parsing import parse_number_or_text, split_commas

_KIND_HELP = (
    "Quantity to predict: survival (default), risk, cumhaz, hazard, rmst, quantile, median, "
    "linear, or the name of a parameter."
)
_EFFECT_HELP = (
    "Handling of random effects: marginal (default), conditional, or in atrisk fitted, cluster."
)

KindOption = Annotated[OptionalText, declare_option(_KIND_HELP, "NAME")]
TimesOption = Annotated[
    OptionalText, declare_option("Prediction times, as in 12,24, or a column of times.", "LIST")
]
ProbabilitiesOption = Annotated[
    OptionalText, declare_option("Probabilities for --kind quantile, as in 0.25,0.5.", "LIST")
]
GivenOption = Annotated[
    str, declare_option("Condition on survival to this time, or column of times.", "TIME")
]
EffectOption = Annotated[OptionalText, declare_option(_EFFECT_HELP, "NAME")]


def parse_times(text: str | None) -> list[str] | str | None:
    """Return the value `text` of --times as a list of times, or as the name of a column."""
    times = split_commas(text)
    if times and len(times) == 1 and isinstance(parse_number_or_text(times[0]), str):
        return times[0]
    return times
