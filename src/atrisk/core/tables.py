"""Formatting of numbers and tables as plain text, HTML, CSV and JSON-compatible values."""

from __future__ import annotations

import csv
import html
import itertools
import math
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

_MIN_PRINTED_P_VALUE = 1e-4
_MAX_RATIO_DIGITS = 6
# Where a spreadsheet's separator is a semicolon or a tab, a cell can also begin after one.
_SPREADSHEET_FORMULA_START = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+@-])")


class TableRow(str):
    """One formatted line of a text table, which also stores its cell strings for HTML output."""

    cells: Sequence[str] = ()
    is_header = False


class Summary(str):
    """A string that displays without quotes at a prompt, and with HTML tables in a notebook."""

    sections: Sequence[Sequence[str]] = ()  # each a list of lines

    def __repr__(self) -> str:
        return str(self)

    @staticmethod
    def from_sections(sections: Iterable[Sequence[str]]) -> Summary:
        """Join the non-empty `sections`, each a list of lines, with blank lines between them."""
        nonempty_sections = [lines for lines in sections if lines]
        section_texts = ("\n".join(map(escape_nonprintable, lines)) for lines in nonempty_sections)
        summary = Summary("\n\n".join(section_texts))
        summary.sections = nonempty_sections
        return summary

    def _repr_html_(self) -> str:
        html_blocks = []
        for section in self.sections or [self.splitlines()]:
            for is_table, line_group in itertools.groupby(
                section, lambda x: isinstance(x, TableRow)
            ):
                lines: list[Any] = list(line_group)
                html_blocks.append(
                    _render_html_table(lines) if is_table else _render_html_text(lines)
                )
        # Without these classes, notebooks typeset the text between two dollar signs as TeX.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(html_blocks)}</div>'


def _render_html_text(lines: Sequence[str]) -> str:
    return f"<p>{'<br>'.join(html.escape(escape_nonprintable(line)) for line in lines)}</p>\n"


def _render_html_row(row: TableRow) -> str:
    row_label, *values = map(html.escape, row.cells)
    tag = "th" if row.is_header else "td"
    value_cells = "".join(f"<{tag}>{value}</{tag}>" for value in values)
    return f'<tr><th style="text-align: left">{row_label}</th>{value_cells}</tr>\n'


def _render_html_table(rows: Sequence[TableRow]) -> str:
    header, *body_rows = map(_render_html_row, rows)
    markup = f"<table><thead>{header}</thead><tbody>{''.join(body_rows)}</tbody></table>"
    return f'<div style="overflow-x: auto">{markup}</div>\n'


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """Return the text lines of a table with the column names `header` and the cells `rows`.

    The first column is aligned to the left, and the others to the right.
    """
    escaped_rows = [[escape_nonprintable(cell) for cell in row] for row in (header, *rows)]
    label_width, *value_widths = (
        max(map(len, column)) for column in zip(*escaped_rows, strict=True)
    )
    lines: list[str] = []
    for row_label, *values in escaped_rows:
        padded_values = map(str.rjust, values, value_widths, strict=True)
        line = TableRow("  ".join([row_label.ljust(label_width), *padded_values]))
        line.cells = [row_label, *values]
        line.is_header = not lines
        lines.append(line)
    return lines


def format_data_frame(frame: pd.DataFrame) -> list[str]:
    """Return `frame` as text lines without its index, or a placeholder sentence if it is empty."""
    if frame.empty:
        return ["Nothing to report."]
    columns = [_format_column(column) for _, column in frame.items()]
    return format_table(list(map(str, frame)), zip(*columns, strict=True))


def _format_column(column: pd.Series) -> list[str]:
    """Format each value of `column`, without decimals if all values are integers."""
    if column.dtype.kind != "f":
        return [str(value) for value in column]
    if (column % 1 == 0).all():
        return [f"{value:.0f}" for value in column]
    return format_numbers(*column)


def format_csv(frame: pd.DataFrame) -> str:
    """Return `frame` as CSV without its index, escaping spreadsheet formulas."""
    escaped_frame = frame.astype(object).map(_escape_formula).rename(columns=_escape_formula)
    return escaped_frame.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")


def _escape_formula(cell: Any) -> Any:
    """Insert an apostrophe before any text in `cell` that a spreadsheet would run as a formula."""
    return _SPREADSHEET_FORMULA_START.sub(r"\1'", cell) if isinstance(cell, str) else cell


def format_numbers(*values: float) -> list[str]:
    """Format each of `values` with four significant digits, or as "-" if it is NaN."""
    return ["-" if math.isnan(value) else f"{value:#.4g}".rstrip(".") for value in values]


def format_interval(lower: float, upper: float) -> str:
    """Format the bounds `lower` and `upper`, as in "0.5000 to 2.000"."""
    return " to ".join(format_numbers(lower, upper))


def format_ratio_with_interval(row_type: str, ratios: Iterable[float], digits: int = 2) -> str:
    """Format an estimate and its two bounds, the `ratios`, as in "0.62 (0.45 to 0.86)".

    They have `digits` decimals, or more if the bounds would otherwise print as equal. A `row_type`
    of "heading" gives no text, and one of "reference" gives "1 (reference)".
    """
    if row_type in ("heading", "reference"):
        return "" if row_type == "heading" else "1 (reference)"
    estimate, lower, upper = ratios
    if math.isnan(estimate):
        return "not estimable"
    while digits < _MAX_RATIO_DIGITS and 0 < upper - lower < 2 * 10.0**-digits:
        digits += 1

    def format_ratio(ratio: float) -> str:
        if ratio in (0, math.inf):
            return "∞" if ratio else "0"
        return f"{ratio:.{digits}f}" if 10.0**-digits <= ratio < 1e5 else f"{ratio:.2g}"

    if math.isnan(lower + upper) or lower == upper:
        return format_ratio(estimate)
    return f"{format_ratio(estimate)} ({format_ratio(lower)} to {format_ratio(upper)})"


def format_p_value(p: float) -> str:
    """Format the p-value `p` for a table cell, as in "0.0312" or "<0.0001"."""
    return f"<{_MIN_PRINTED_P_VALUE}" if p < _MIN_PRINTED_P_VALUE else f"{p:.4f}"


def format_p_value_clause(p: float) -> str:
    """Format the p-value `p` for a sentence, as in "p = 0.0312" or "p < 0.0001"."""
    return f"p < {_MIN_PRINTED_P_VALUE}" if p < _MIN_PRINTED_P_VALUE else f"p = {format_p_value(p)}"


def replace_nonfinite_with_none(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with None for missing and infinite values, which JSON cannot represent."""
    is_json_representable = frame.notna() & ~frame.isin([math.inf, -math.inf])
    return frame.astype(object).where(is_json_representable, None)


def escape_nonprintable(text: str) -> str:
    """Escape the non-printable characters of `text`, so that data cannot control a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
