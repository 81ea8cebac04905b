"""Hints for error messages, formatted so that the user can paste them into code or a shell."""

import json
import shlex
from collections.abc import Iterable

DATE_UNIT_HINT = "For dates, state the unit, as in days(start, end) or years(birth, end)."
MAX_SUGGESTED_CODES = 5  # more distinct invalid values than this are unlikely to be missing codes


def format_option(name: str, value: str | int | bool | list[str]) -> str:
    """Return the hint text for setting the `Source` option `name` to `value`.

    It shows both the Python call and the equivalent command-line option.
    """
    flag_name = name.replace("_", "-")
    if isinstance(value, bool):
        python_literal = str(value)
        cli_argument = f"--{flag_name}" if value else f"--no-{flag_name}"
    else:
        python_literal = json.dumps(value, ensure_ascii=False)
        value_text = (
            ",".join(map(_quote_csv_field, value)) if isinstance(value, list) else str(value)
        )
        flag_value_delimiter = "=" if value_text.startswith("-") else " "
        cli_argument = f"--{flag_name}{flag_value_delimiter}{shlex.quote(value_text)}"
    return f"ar.Source(data, {name}={python_literal}), or {cli_argument} in a terminal"


def format_missing_hint(values: Iterable[object], missing_codes: Iterable[object]) -> str:
    """Return an error hint that suggests declaring `values` as missing-value codes.

    The suggested option also lists `missing_codes`, which the user has already declared.
    """
    codes = list(dict.fromkeys(map(str, [*missing_codes, *values])))
    return f"If they stand for missing values, use {format_option('missing', codes)}."


def format_category_hint(name: object) -> str:
    """Return a hint to read the column `name` as a factor with its labels unchanged."""
    return (
        f"If each value is a category, write the term as C({format_column_name(name)}), or use "
        f"{format_option('categorical', [str(name)])}."
    )


def format_column_name(name: object) -> str:
    """Format the column `name` for a formula, in backticks unless it is an identifier."""
    return str(name) if str(name).replace(".", "_").isidentifier() else f"`{name}`"


def format_literal(value: object) -> str:
    """Format the label or number `value` as a formula literal."""
    if not isinstance(value, str):
        return str(value)
    return repr(value) if '"' in value or "\\" in value else f'"{value}"'


def _quote_csv_field(field: str) -> str:
    """Quote `field` by CSV rules if it contains a comma or a double quote."""
    if "," not in field and '"' not in field:
        return field
    return '"' + field.replace('"', '""') + '"'
