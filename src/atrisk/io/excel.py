"""Reader for Excel and OpenDocument workbooks, which converts every cell to text without loss."""

from pathlib import Path
from typing import Any

import pandas as pd

from atrisk.errors import DataError, format_items, format_suggestion
from atrisk.io.contents import TableContents
from atrisk.io.headers import (
    HEADER_SEARCH_ROW_COUNT,
    Header,
    find_header,
    format_missing_header_message,
    is_nonempty,
)
from atrisk.io.hints import format_option
from atrisk.io.number_parsing import DECIMAL_SAMPLE_ROW_COUNT, infer_decimal_marks
from atrisk.io.source import Source

WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_MAX_SHEET_ROW_COUNT = 2**20


def read_workbook(path: Path, expected_names: set[str], source: Source) -> TableContents:
    """Read one sheet of the workbook at `path`, with the reading options in `source`.

    Unless `source` names the sheet, it is the one whose header has the most `expected_names`.
    """
    supports_merged_cells = path.suffix.lower() != ".ods"  # not reported for OpenDocument files
    sheets = _load_sheets(path, source.sheet, supports_merged_cells)
    sheet, header = _select_sheet(sheets, expected_names, path, source)
    cells = pd.DataFrame(_read_rows(sheet, source.decimal), dtype=object)
    column_count = cells.shape[1]
    if supports_merged_cells:  # copy the value of a merged cell to each row that it spans
        for (top_row, left_column), (bottom_row, _) in sheet.merged_cell_ranges:
            if header.row_number <= top_row < len(cells) and left_column < column_count:
                cells.iloc[top_row : bottom_row + 1, left_column] = cells.iloc[top_row, left_column]
    if header.width > column_count:
        raise DataError(f"column_names has {header.width} names, for {column_count} columns.")
    cells.index += 1
    data_rows = cells.iloc[header.row_number :].set_axis(list(header.names), axis=1)
    skipped_rows = source.skipped_rows
    is_row_included = [row_number not in skipped_rows for row_number in data_rows.index]
    data_rows = data_rows[is_nonempty(data_rows).any(axis=1) & is_row_included]
    decimal_marks = infer_decimal_marks(data_rows[:DECIMAL_SAMPLE_ROW_COUNT], ",", source.decimal)
    return TableContents(data_rows, decimal_marks, is_text=True)


def _load_sheets(path: Path, sheet_name: str | None, load_merged_cells: bool) -> list[Any]:
    """Load the sheet `sheet_name` of the workbook at `path`, or all visible sheets if None."""
    import python_calamine as calamine

    sheet_options: dict[str, Any] = {"load_merged_cells": load_merged_cells}
    try:
        with calamine.CalamineWorkbook.from_path(path) as workbook:
            if sheet_name is not None and sheet_name not in workbook.sheet_names:
                suggestion = format_suggestion(sheet_name, workbook.sheet_names)
                raise DataError(f"{path} has no sheet {sheet_name!r}. {suggestion}")
            visible_sheet_names = [
                metadata.name
                for metadata in workbook.sheets_metadata
                if metadata.visible == calamine.SheetVisibleEnum.Visible
            ]
            selected_sheet_names = [sheet_name] if sheet_name else visible_sheet_names
            return [
                workbook.get_sheet_by_name(name, **sheet_options) for name in selected_sheet_names
            ]
    except (calamine.CalamineError, OSError) as error:
        raise DataError(
            f"Cannot read {path} as a workbook: {error}. Open it in a spreadsheet and save it "
            "again, without a password. If it is a text file, give it the extension .csv."
        ) from None


def _select_sheet(
    sheets: list[Any], expected_names: set[str], path: Path, source: Source
) -> tuple[Any, Header]:
    """Return the sheet whose header has the most `expected_names`, and that header.

    Raise a DataError if several `sheets` of the workbook at `path` tie. `source` may declare the
    header row.
    """
    row_count = HEADER_SEARCH_ROW_COUNT + (source.header_row or 0) + len(source.skipped_rows)
    sheets_with_headers = [
        (sheet, header)
        for sheet in sheets
        if (header := find_header(_read_rows(sheet, None, row_count), expected_names, source))
    ]
    if not sheets_with_headers:
        raise DataError(format_missing_header_message(path, source))
    max_matched_column_count = max(header.match_count for _, header in sheets_with_headers)
    best_matching_sheets = [
        (sheet, header)
        for sheet, header in sheets_with_headers
        if header.match_count == max_matched_column_count
    ]
    if len(best_matching_sheets) > 1 and max_matched_column_count:
        sheet_names = [sheet.name for sheet, _ in best_matching_sheets]
        raise DataError(
            f"The sheets {format_items(sheet_names)} of {path} all have the required columns. "
            f"Choose one with {format_option('sheet', sheet_names[0])}."
        )
    return best_matching_sheets[0]


def _read_rows(
    sheet: Any, decimal_mark: str | None, row_count: int | None = None
) -> list[list[str]]:
    """Return the first `row_count` rows of `sheet` as text, with `decimal_mark` in numbers."""

    def format_cell(cell: Any) -> str:
        if isinstance(cell, float):
            return repr(cell).removesuffix(".0").replace(".", decimal_mark or ".")
        return str(getattr(cell, "value", cell))  # an error cell has a value such as #DIV/0!

    if row_count is not None:
        row_count = min(row_count, _MAX_SHEET_ROW_COUNT)
    rows = sheet.to_python(skip_empty_area=False, nrows=row_count, preserve_errors=True)
    return [[format_cell(cell) for cell in row] for row in rows]
