"""The rewriting of Python keyword arguments in a message as command-line options."""

import ast
import re
import shlex
from collections.abc import Mapping

_COMMANDS_BY_METHOD = {
    **{name: name for name in ("anova", "check", "contrast", "sensitivity", "subgroups", "table")},
    "standardise": "predict --at",
}
# The options that have one assignment, as in "shape=2; age=0.1", for each key of a dictionary.
_ASSIGNMENT_OPTION_NAMES = "time_varying", "fixed"
_TOKEN_PATTERN = re.compile(
    r"""
    (?<![\w.])(?P<method>\w+)\(\)
    | \w\((?:[^()]|\([^()]*\))*\)  # a call or formula term, whose arguments are not options
    | (?<!\w)'[^'\n]*' | (?<!\w)"[^"\n]*"  # quoted text, which may be the user's
    | (?<![\w.-])(?P<name>[a-z_]+)=
      (?:(?P<value>"[^"]*"|'[^']*'|\[[^\[\]]*\]|\{[^{}]*\}|True|False|\d+(?:\.\d+)?)(?!\w)
      |(?=[\s,.;:)]|$))
    """,
    re.VERBOSE,
)


def to_command_syntax(message: str, is_flag_by_option: Mapping[str, bool]) -> str:
    """Return `message` with `times=[12, 24]` as `--times 12,24`, and `check()` as `atrisk check`.

    `is_flag_by_option` holds the keyword names of the running command's options, and whether each
    is a flag. Other keywords, those that `message` also gives as options, and indented lines,
    which list rows of the data, are unchanged.
    """

    def rewrite_token(match: re.Match[str]) -> str:
        if command := _COMMANDS_BY_METHOD.get(match["method"]):
            return f"atrisk {command}"
        name = match["name"]
        if name not in is_flag_by_option or format_option_name(name) in message:
            return match[0]
        if match["value"] is None:
            return format_option_name(name)
        try:
            value = ast.literal_eval(match["value"])
        except ValueError, SyntaxError:
            return match[0]
        return _format_option(name, value, is_flag_by_option[name]) or match[0]

    return "\n".join(
        line if line.startswith(" ") else _TOKEN_PATTERN.sub(rewrite_token, line)
        for line in message.split("\n")
    )


def format_option_name(name: str) -> str:
    """Return the command-line option for the keyword `name`, as in "--weight-type"."""
    return f"--{name.replace('_', '-')}"


def _format_option(name: str, value: object, is_flag: bool) -> str | None:
    """Return the option for the keyword `name` with `value`, or None if it has no direct form."""
    option_name = format_option_name(name)
    if is_flag:
        if value is False and name == "robust":
            return "--no-robust"
        return option_name if value is True else None
    if isinstance(value, dict):
        if name not in _ASSIGNMENT_OPTION_NAMES:
            return None
        value = "; ".join(f"{key}={_format_value(item)}" for key, item in value.items())
    elif name == "cure" and value is True:
        value = "~ 1"
    elif name == "knots" and isinstance(value, list) and len(value) == 1:
        value = f"{value[0]},"  # without the comma it is a number of knots
    return f"{option_name} {shlex.quote(_format_value(value))}"


def _format_value(value: object) -> str:
    """Return `value` as the text of an option, with the items of a list separated by commas."""
    if isinstance(value, list):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
