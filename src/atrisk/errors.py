"""The exception classes of atrisk, and helpers that build error messages."""

import difflib
from collections.abc import Iterable, Mapping


class AtriskError(Exception):
    """Base class of the exceptions that atrisk defines."""


class DataError(AtriskError, ValueError):
    """Raised when the data is invalid or ambiguous, or a file cannot be read or written."""


class ModelError(AtriskError, ValueError):
    """Raised when a formula, option or parameter is invalid, or evaluation loses accuracy."""


class ConvergenceError(AtriskError, RuntimeError):
    """Raised when the optimiser does not converge to a maximum of the likelihood."""


class EmptyRiskSetWarning(UserWarning):
    """Issued when an estimated curve spans an interval in which no subject is at risk."""


def format_items(items: Iterable[object], max_count: int = 8) -> str:
    """Join the reprs of up to `max_count` of `items` with commas, and count the omitted items."""
    reprs = [repr(item) for item in items]
    omitted_suffix = f" and {len(reprs) - max_count} more" if len(reprs) > max_count else ""
    return ", ".join(reprs[:max_count]) + omitted_suffix


def format_suggestion(name: object, choices: Iterable[str]) -> str:
    """Return a sentence with the closest match to `name` in `choices`, or else a list of them."""
    choices_by_key = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(str(name).casefold(), choices_by_key, n=1)
    if matches:
        return f"Did you mean {choices_by_key[matches[0]]!r}?"
    return f"Choose from {format_items(choices_by_key.values(), max_count=20)}."


def get_choice[T](option: str, name: object, choices: Mapping[str, T]) -> T:
    """Look up `name` case-insensitively in `choices`, or raise a ModelError that names `option`."""
    key = str(name).casefold()
    if key not in choices:
        raise ModelError(f"Unknown {option} {name!r}. {format_suggestion(name, choices)}")
    return choices[key]


def parse_choice(option: str, value: object, *choices: str) -> str:
    """Return the one of `choices` that equals `value` ignoring case, as `get_choice` does."""
    return get_choice(option, value, {choice: choice for choice in choices})
