"""Parsing of `lag(A)` and `lag(A, 2)`, which denote a subject's value at an earlier visit."""

import re

from atrisk.errors import ModelError
from atrisk.formula.scanning import mask_quoted_text

_LAG_CALL_START = re.compile(r"(?<![\w.])lag\s*\(")
_LAG_CALL = re.compile(
    r"lag\s*\(\s*(?:`(?P<quoted_name>[^`]+)`|(?P<name>[^\W\d][\w.]*))\s*"
    r"(?:,\s*(?:[kn]\s*=\s*)?(?P<visit_count>[1-9]\d{0,5})\s*)?\)"
)
_LAG_COLUMN_NAME = re.compile(r"lag\((.+), (\d+)\)")


def quote_lags(text: str) -> str:
    """Return `text` with each call of `lag` replaced by a quoted column name."""
    for call_start in reversed(list(_LAG_CALL_START.finditer(mask_quoted_text(text)))):
        lag_call = _LAG_CALL.match(text, call_start.start())
        if lag_call is None or _LAG_COLUMN_NAME.fullmatch(lag_call["quoted_name"] or ""):
            raise ModelError(
                f"Cannot read the lag in {text!r}. It takes a column and a positive number of "
                "visits, as in lag(A) or lag(A, 2). Transform it outside, as in log(lag(L))."
            )
        quoted_column = (
            f"`lag({lag_call['quoted_name'] or lag_call['name']}, {lag_call['visit_count'] or 1})`"
        )
        text = text[: lag_call.start()] + quoted_column + text[lag_call.end() :]
    return text


def parse_lag(name: str) -> tuple[str, int] | None:
    """Return the column and lag in a `name` such as "lag(A, 2)", or None for any other name."""
    match = _LAG_COLUMN_NAME.fullmatch(name)
    return (match[1], int(match[2])) if match else None
