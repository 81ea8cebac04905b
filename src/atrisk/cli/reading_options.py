"""The options that control how a data file is parsed."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import atrisk as ar
from atrisk.cli.options import OptionalText, OptionGroup, declare_flag, declare_option
from atrisk.cli.parsing import split_commas
from atrisk.errors import ModelError

_MAX_SKIPPED_RANGE_LENGTH = 1_000_000


@dataclass
class ReadingOptions(OptionGroup):
    """The keyword arguments of `atrisk.Source`."""

    sheet: Annotated[OptionalText, declare_option("Worksheet to read.", "NAME")] = None
    encoding: Annotated[
        OptionalText,
        declare_option("Text encoding, such as cp1251, if not Unicode or cp1252.", "NAME"),
    ] = None
    dates: Annotated[
        OptionalText, declare_option("Order of dates such as 03/04/2020: dmy or mdy.", "ORDER")
    ] = None
    missing: Annotated[
        OptionalText, declare_option("Additional missing-value codes, as in 999,unknown.", "CODES")
    ] = None
    default_missing: Annotated[
        bool, declare_option("Read NA, NULL and similar codes as missing (default).")
    ] = True
    labels: Annotated[
        bool, declare_option("Use the value labels of a Stata or SPSS file (default).")
    ] = True
    categorical: Annotated[
        OptionalText, declare_option("Columns to read as categorical.", "NAMES")
    ] = None
    separator: Annotated[
        OptionalText, declare_option("Field separator: a character, tab or space.", "CHAR")
    ] = None
    decimal: Annotated[
        OptionalText, declare_option("Decimal mark: a point or a comma.", "MARK")
    ] = None
    header_row: Annotated[
        int | None, declare_option("Row number of the column names, counted from 1.", "N")
    ] = None
    skip_rows: Annotated[
        OptionalText,
        declare_option("Number of leading rows to skip (3), or row numbers (2,3 or 2-2).", "N"),
    ] = None
    column_names: Annotated[
        OptionalText, declare_option("Column names, for a file without a header.", "NAMES")
    ] = None
    pad_short_rows: Annotated[
        bool, declare_flag("pad-short-rows", "Read a row's absent trailing fields as missing.")
    ] = False

    def build_source(self, path: Path) -> ar.Source | Path:
        """Return a `Source` for `path` with these options, or `path` itself if none is set."""
        keywords = self.to_keywords()
        for name in keywords.keys() & {"missing", "categorical", "column_names"}:
            items = next(csv.reader([keywords[name]], skipinitialspace=True), [])
            keywords[name] = [item.strip() for item in items]
        if self.skip_rows is not None:
            keywords["skip_rows"] = _parse_skip_rows(self.skip_rows)
        return ar.Source(path, **keywords) if keywords else path


def _parse_skip_rows(text: str) -> int | list[int]:
    """Parse `text` as a number of rows, or as row numbers and ranges separated by commas."""
    if text.strip().isdecimal():
        return int(text)
    row_numbers: list[int] = []
    for item in split_commas(text.strip(", ")) or [""]:
        range_match = re.fullmatch(r"(\d+)(?:-(\d+))?", item)
        if (
            not range_match
            or not 0
            <= int(range_match[2] or range_match[1]) - int(range_match[1])
            < _MAX_SKIPPED_RANGE_LENGTH
        ):
            raise ModelError(
                "--skip-rows takes a number of rows, or row numbers and ranges of up to "
                f"{_MAX_SKIPPED_RANGE_LENGTH:,} rows, as in 2,5-7, not {text!r}."
            )
        row_numbers.extend(range(int(range_match[1]), int(range_match[2] or range_match[1]) + 1))
    return row_numbers
