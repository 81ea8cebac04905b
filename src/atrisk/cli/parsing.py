"""Parsers for the text of option values: numbers, lists and assignments."""

import math
import re
from typing import Any

from atrisk.errors import ModelError

_EXAMPLES_BY_SEPARATOR = {
    "=": "treated=yes",
    "~": "shape ~ sex",
    ":": '"sex: Sex" or "sex=f: Female"',
}


def parse_number_or_text(text: str) -> float | str:
    """Return `text` as a float if it is a number, and otherwise without surrounding whitespace."""
    try:
        return float(text)
    except ValueError:
        return text.strip()


def split_commas(text: str | None) -> Any:
    """Return the stripped comma-separated items of `text`, or `text` if it is None or empty.

    The items stay strings, which the Python API converts and validates.
    """
    return text and [item.strip() for item in text.split(",")]


def parse_assignments(assignments: list[str] | None, separator: str = "=") -> dict[str, str]:
    """Parse `assignments` such as "treated=yes" into a dictionary from name to value.

    Each is split at its first `separator`.
    """
    values_by_name: dict[str, str] = {}
    for assignment in assignments or []:
        name, matched_separator, value = (part.strip() for part in assignment.partition(separator))
        if not (name and matched_separator):
            example_assignment = _EXAMPLES_BY_SEPARATOR[separator]
            raise ModelError(
                f"Write {assignment!r} as NAME{separator}VALUE, as in {example_assignment}."
            )
        if name in values_by_name:
            raise ModelError(f"{name!r} is given twice. Give it once.")
        values_by_name[name] = value
    return values_by_name


def parse_covariate_values(assignments: list[str] | None) -> dict[str, list[float | str]]:
    """Parse the NAME=LIST `assignments` of `--at`, and return a list of values by covariate."""
    return {
        name: [_parse_canonical_number(item) for item in split_commas(text) or [text]]
        for name, text in parse_assignments(assignments).items()
    }


def _parse_canonical_number(text: str) -> float | str:
    """Return `text` as an int or float that prints as `text`, or unchanged if none exists.

    The values appear in the output, where "9" must be a number but "09" must keep its zero.
    """
    number = parse_number_or_text(text)
    if isinstance(number, float) and math.isfinite(number):
        for parsed_number in (int(number), number):
            if str(parsed_number) == text:
                return parsed_number
    return text


def parse_plot_options(assignments: list[str] | None) -> dict[str, object]:
    """Parse the NAME=VALUE `assignments` of `--plot-option` into keyword arguments of a plot.

    A value is true, false, a number, text, or a comma-separated list of those.
    """
    options: dict[str, object] = {}
    for name, text in parse_assignments(assignments).items():
        items = [
            {"true": True, "false": False}.get(item.casefold(), _parse_canonical_number(item))
            for item in split_outside_brackets(text)
        ]
        options[name.replace("-", "_")] = items[0] if len(items) == 1 else items
    return options


def split_outside_brackets(text: str) -> list[str]:
    """Return the stripped items of `text` between commas that no brackets or quotes enclose."""
    segments = [""]
    depth = 0
    for token in re.findall(r""""[^"]*"|'[^']*'|`[^`]*`|.""", text, re.DOTALL):
        depth += (token in ("(", "[")) - (token in (")", "]"))
        if token == "," and not depth:
            segments.append("")
        else:
            segments[-1] += token
    return [segment.strip() for segment in segments]
