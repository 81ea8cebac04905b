"""Reader for delimited text files, which may contain titles, comments and footnotes."""

import csv
import io
import re
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from atrisk.errors import DataError
from atrisk.io.contents import TableContents
from atrisk.io.csv_layout import CsvLayout, detect_layout, iterate_rows, parse_data_rows
from atrisk.io.csv_validation import validate_quotes, validate_row_widths
from atrisk.io.headers import is_nonempty
from atrisk.io.hints import format_option
from atrisk.io.missing_codes import DEFAULT_MISSING_CODES
from atrisk.io.number_parsing import (
    DECIMAL_SAMPLE_ROW_COUNT,
    DecimalMarks,
    find_decimal_marks,
    infer_decimal_marks,
)
from atrisk.io.source import Source

# A mostly ASCII file has too few other bytes to identify a single-byte encoding. Unrestricted
# detection reads "Genève" in Windows-1252 as "Genčve" in Windows-1250.
_DETECTED_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def read_delimited_text(
    file_bytes: bytes, path: Path, expected_names: set[str], source: Source
) -> TableContents:
    """Parse `file_bytes`, read from `path`, into numeric or text columns indexed by row number.

    The separator and header row are detected by searching for the column names `expected_names`,
    unless the user's reading options in `source` specify them.
    """
    content = _convert_to_utf8(file_bytes, path, source.encoding)
    skipped_rows = source.skipped_rows
    if isinstance(skipped_rows, range) and skipped_rows:
        content = _clear_leading_lines(content, len(skipped_rows))
    try:
        layout = detect_layout(content, path, expected_names, source)
        if isinstance(skipped_rows, frozenset):
            content = _clear_rows(content, layout.separator, skipped_rows)
        sample_rows = parse_data_rows(content, layout, dtype=str, nrows=DECIMAL_SAMPLE_ROW_COUNT)
        decimal_marks = infer_decimal_marks(sample_rows, layout.separator, source.decimal)
        conversion_options = _build_conversion_options(sample_rows, layout, decimal_marks, source)
        cells = parse_data_rows(content, layout, **conversion_options)
        row_widths = _count_row_cells(cells, content, layout)
    except (csv.Error, pd.errors.ParserError) as error:
        parser_error_text = str(error).strip().split("error: ")[-1]
        raise DataError(
            f"Cannot parse {path} as one table ({parser_error_text}). Check for an unmatched "
            "quote, or for a separator inside an unquoted cell."
        ) from None
    has_multiline_cells = content.count(b"\n") > layout.header.row_number + len(cells)
    if has_multiline_cells:
        validate_quotes(cells, content, layout, path)
    is_data_row = (row_widths > 0) & ~_find_comment_rows(cells, row_widths, layout)
    data_rows = cells if is_data_row.all() else cells[is_data_row]
    if _has_row_names(data_rows, content, layout):
        header = layout.header._replace(names=["", *layout.header.names[:-1]])
        layout = layout._replace(header=header)
    validate_row_widths(data_rows, row_widths[is_data_row], layout, path, source.pad_short_rows)
    text_readers = {
        name: partial(_read_column_text, content, layout, index, data_rows[index])
        for index, name in enumerate(layout.header.names)
    }
    data_rows = data_rows.set_axis(list(layout.header.names), axis=1)
    return TableContents(data_rows, decimal_marks, text_readers=text_readers, is_text=True)


def _convert_to_utf8(file_bytes: bytes, path: Path, encoding: str | None) -> bytes:
    """Transcode `file_bytes` from `encoding`, detected if None, to UTF-8 with LF line endings."""
    import charset_normalizer

    text: str | None
    try:
        if encoding:
            text = file_bytes.decode(encoding)
        else:
            encoding_match = charset_normalizer.from_bytes(
                file_bytes, cp_isolation=_DETECTED_ENCODINGS, threshold=1
            ).best()
            text = None if encoding_match is None else str(encoding_match)
    except UnicodeError:
        text = None
    if text is None or "\0" in text:
        raise DataError(
            f"{path} is not a text file in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. Name its "
            f"encoding, as in {format_option('encoding', 'cp1251')}. A workbook, or a Parquet, "
            "SAS, Stata or SPSS file, needs its standard extension, such as .xlsx."
        )
    return text.removeprefix("\ufeff").encode().replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _clear_leading_lines(content: bytes, line_count: int) -> bytes:
    """Return `content` with its first `line_count` lines blanked. They need not be valid CSV."""
    *leading_lines, remaining_content = (content + b"\n").split(b"\n", line_count)
    return b"\n" * len(leading_lines) + remaining_content.removesuffix(b"\n")


def _clear_rows(content: bytes, separator: str, row_numbers: frozenset[int]) -> bytes:
    """Return the CSV `content`, delimited by `separator`, with the rows `row_numbers` blanked.

    Rows are numbered from 1. Blanking instead of deleting preserves the other rows' numbers.
    """
    stream = io.BytesIO(content)
    rows = islice(iterate_rows(stream, separator), max(row_numbers, default=0))
    content_chunks = []
    byte_offset = 0
    for row_number, _ in enumerate(rows, 1):
        content_chunks.append(
            b"\n" if row_number in row_numbers else content[byte_offset : stream.tell()]
        )
        byte_offset = stream.tell()
    return b"".join([*content_chunks, content[byte_offset:]])


def _build_conversion_options(
    sample_rows: pd.DataFrame, layout: CsvLayout, decimal_marks: DecimalMarks, source: Source
) -> dict[str, Any]:
    """Return the `decimal`, `dtype` and `na_values` options for `pandas.read_csv`.

    A column of `layout` is read as text if a value such as 1.250 could mean 1250, judging by the
    table's `decimal_marks` and the column's cells in `sample_rows`. `source.default_missing`
    determines whether codes such as NA are missing values.
    """
    decimal_mark = "," if decimal_marks.observed == "," else "."
    named_column_count = layout.named_column_count
    numeric_column_indices = {
        index
        for index in range(named_column_count)
        if decimal_mark in decimal_marks.unambiguous
        or decimal_mark in find_decimal_marks(sample_rows[index])
    }
    missing_codes = [""]
    if source.default_missing:  # whether "--" is missing depends on the column's other labels
        missing_codes += [code for code in DEFAULT_MISSING_CODES if code != "--"]
    na_values = dict.fromkeys(range(named_column_count), missing_codes)
    # In the last column, NA stays text to distinguish it from the absent cell of a short row.
    na_values[named_column_count - 1] = [""]
    return {
        "decimal": decimal_mark,
        "dtype": {
            index: str
            for index in range(sample_rows.shape[1])
            if index not in numeric_column_indices
        },
        "na_values": na_values,
    }


def _read_column_text(
    content: bytes, layout: CsvLayout, column_index: int, parsed_column: pd.Series
) -> pd.Series:
    """Return the unconverted text of the column at `column_index` of the CSV `content`.

    `layout` gives the separator and header. The result has the rows and missing values of
    `parsed_column`, which is the same column after type conversion.
    """
    if pd.api.types.infer_dtype(parsed_column) == "string":
        return parsed_column
    try:
        cells = parse_data_rows(content, layout, dtype=str, usecols=[column_index])
    except pd.errors.ParserError:  # usecols requires a row with a cell for each name
        cells = parse_data_rows(content, layout, dtype={column_index: str})
    return cells[column_index].loc[parsed_column.index].mask(parsed_column.isna())


def _count_row_cells(cells: pd.DataFrame, content: bytes, layout: CsvLayout) -> np.ndarray:
    """Return the number of fields in each data row of the CSV `content`, or 0 for an empty row.

    `cells` is `content` parsed with the separator and header in `layout`, with short rows padded. A
    missing-value code such as NA is not empty.
    """
    column_count = layout.header.width
    if layout.named_column_count == column_count and is_nonempty(cells[column_count - 1]).all():
        return np.full(len(cells), column_count)
    rows = iterate_rows(io.BytesIO(content), layout.separator)
    body_rows = islice(rows, layout.header.row_number, None)
    row_widths = pd.Series([len(row) if any(row) else 0 for row in body_rows], dtype=int)
    return row_widths.reindex(range(len(cells)), fill_value=0).to_numpy()


def _find_comment_rows(
    cells: pd.DataFrame, row_widths: np.ndarray, layout: CsvLayout
) -> np.ndarray:
    """Return a mask of the rows of the parsed CSV `cells` that are comments or footnotes.

    Such a row has fewer fields than the header in `layout`; `row_widths` holds each row's field
    count. A comment starts with #, and a footnote is prose below the last complete row.
    """
    comment_mask = np.zeros(len(cells), bool)
    full_row_indices = np.flatnonzero(row_widths >= layout.named_column_count)
    short_row_indices = np.flatnonzero((row_widths > 0) & (row_widths < layout.named_column_count))
    if len(full_row_indices) and len(short_row_indices):
        first_cells = cells[0].iloc[short_row_indices].astype(str)
        is_prose = first_cells.str.contains(r"[A-Za-z]|^\D+$").to_numpy(bool)
        first_column_has_letters = re.search(r"[^\W\d_]", str(cells[0].iloc[full_row_indices[0]]))
        if first_column_has_letters:
            has_space = first_cells.str.strip().str.contains(" ").to_numpy(bool)
            follows_blank_row = row_widths[short_row_indices - 1] == 0
            is_prose = is_prose & (has_space | follows_blank_row)
        is_footnote = is_prose & (short_row_indices > full_row_indices[-1])
        comment_mask[short_row_indices] = (
            first_cells.str.startswith("#").to_numpy(bool) | is_footnote
        )
    return comment_mask


def _has_row_names(data_rows: pd.DataFrame, content: bytes, layout: CsvLayout) -> bool:
    """Return whether the first column holds row numbers with no header, as R's write.table writes.

    `data_rows` are parsed from the CSV `content` with the separator and header in `layout`.
    """
    last_column_index = layout.header.width - 1
    if (
        layout.named_column_count != last_column_index
        or not is_nonempty(data_rows[last_column_index]).all()
    ):
        return False
    first_column_text = _read_column_text(content, layout, 0, data_rows[0]).astype(str)
    return (
        bool(first_column_text.str.fullmatch(r"\d+", na=False).all())
        and first_column_text.is_unique
    )
