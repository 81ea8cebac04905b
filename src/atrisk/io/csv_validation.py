"""Checks for delimited text whose cells are misaligned by a lost separator or unmatched quote."""

import io
import re
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from atrisk.errors import DataError, format_items
from atrisk.io.csv_layout import CsvLayout, iterate_rows
from atrisk.io.headers import is_nonempty
from atrisk.io.hints import format_option


def validate_row_widths(
    body: pd.DataFrame, row_widths: np.ndarray, layout: CsvLayout, path: Path, pad_short_rows: bool
) -> None:
    """Raise a DataError if a data row of the CSV file `path` has too many or too few cells.

    `body` holds the parsed rows below the header in `layout`, and `row_widths` each row's number of
    cells. Rows with too few are allowed if `pad_short_rows` is true.
    """
    named_column_count = layout.named_column_count
    for index in range(named_column_count, layout.header.width):
        has_unnamed_cell = body[index].fillna("").str.strip() != ""
        if has_unnamed_cell.any():
            raise DataError(
                f"Row {has_unnamed_cell.idxmax()} of {path} has more cells than the header has "
                "names. Name every column, and quote any cell that contains the separator."
            )
    if not len(body):
        return
    # Trailing separators are valid only if most other rows also have them.
    typical_cell_count = max(np.bincount(row_widths).argmax(), named_column_count)
    has_last_cell = is_nonempty(body[named_column_count - 1])
    is_space_separated = layout.separator == " "
    may_have_shifted_cells = ~has_last_cell & (
        is_space_separated | (row_widths < typical_cell_count)
    )
    is_short_row = (row_widths < named_column_count) | may_have_shifted_cells
    if is_short_row.any() and not pad_short_rows:
        row_numbers = body.index[is_short_row].tolist()
        raise DataError(
            f"Row {row_numbers[0]} of {path} has fewer cells than the header has names, so its "
            "values may be in the wrong columns (short rows: "
            f"{format_items(row_numbers, max_count=5)}). Check for a missing separator or a "
            "truncated file. If only trailing empty cells were omitted, use "
            f"{format_option('pad_short_rows', True)}."
        )
    is_long_row = has_last_cell & (row_widths > max(typical_cell_count, layout.header.cell_count))
    if is_long_row.any() and not is_space_separated:
        raise DataError(
            f"Row {body.index[is_long_row][0]} of {path} has more cells than the other rows, so "
            "its values may be in the wrong columns. Check for a decimal comma or an unquoted "
            "separator."
        )


def validate_quotes(cells: pd.DataFrame, content: bytes, layout: CsvLayout, path: Path) -> None:
    """Raise a DataError if an unmatched quote merges several rows of the CSV `path` into one cell.

    `cells` holds the data rows parsed from `content` with `layout`. A data or header cell is
    invalid if a line after its first has as many separators as a complete row.
    """
    header_name_count = sum(map(bool, layout.header.names))
    embedded_row_pattern = rf"\n(?:[^\n]*?{re.escape(layout.separator)}){{{header_name_count - 1}}}"
    text_cells = cells.select_dtypes(exclude=["number", "bool"])
    columns = [column for _, column in text_cells.items()]
    if header_row := layout.header.row_number:
        rows = iterate_rows(io.BytesIO(content), layout.separator)
        header_cells = next(islice(rows, header_row - 1, None))
        columns.insert(0, pd.Series(header_cells, [header_row] * len(header_cells)))
    for column in columns:
        text = column.dropna().astype(str)
        multiline_text = text[text.str.contains("\n", regex=False)]
        has_embedded_row = multiline_text.str.contains(embedded_row_pattern)
        if has_embedded_row.any():
            raise DataError(
                f"An unmatched quote in row {has_embedded_row.idxmax()} of {path} merges the "
                "following rows into one cell. Remove it, or save the file from a spreadsheet."
            )
