"""Detection of the header row of a text file or worksheet, below any titles and blank rows."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from atrisk.io.source import Source

HEADER_SEARCH_ROW_COUNT = 200


class Header(NamedTuple):
    """A candidate header row, with the features that rank it.

    Attributes:
        match_count: The number of expected column names in the row.
        has_typical_width: Whether the row has the same number of cells as most sampled rows.
        is_mostly_named: Whether more than half of the row's cells are non-empty.
        row_number: The row's number, counted from 1, or 0 for a file without a header.
        names: The column names, padded with "" to the width of the widest sampled row below.
        cell_count: The number of cells before padding.
    """

    match_count: int
    has_typical_width: bool
    is_mostly_named: bool
    row_number: int
    names: Sequence[str]
    cell_count: int

    @property
    def width(self) -> int:
        """The number of columns, including unnamed ones."""
        return len(self.names)

    @property
    def score(self) -> tuple[int, bool, bool]:
        """A sort key that is greatest for the candidate row most likely to be the header."""
        return self.match_count, self.has_typical_width, self.is_mostly_named


def find_header(
    rows: Iterable[Sequence[str]], expected_names: set[str], source: Source
) -> Header | None:
    """Return the header that `source` declares, or else the most likely header among `rows`.

    Rows are ranked first by how many of the case-folded column names in `expected_names` they
    contain. Return None if every candidate row is empty.
    """
    skipped_rows = source.skipped_rows
    numbered_rows = (
        (row_number, row)
        for row_number, row in enumerate(rows, 1)
        if row_number >= (source.header_row or 0)
        and row_number not in skipped_rows
        and any(cell.strip() for cell in row)
    )
    sampled_rows = dict(islice(numbered_rows, HEADER_SEARCH_ROW_COUNT))
    candidate_rows = sampled_rows
    if source.header_row:
        declared_header_row = sampled_rows.get(source.header_row)
        candidate_rows = (
            {source.header_row: source.column_names or declared_header_row}
            if declared_header_row
            else {}
        )
    elif source.column_names and sampled_rows:
        candidate_rows = {0: source.column_names}
    if not candidate_rows:
        return None
    row_counts_by_width = Counter(map(len, sampled_rows.values()))

    def build_header(row_number: int, row: Sequence[str]) -> Header:
        names = [re.sub(r"\s+", " ", str(cell)).strip() for cell in row]
        return Header(
            match_count=len(expected_names.intersection(map(str.casefold, names))),
            has_typical_width=len(row) > 1
            and row_counts_by_width[len(row)] > row_counts_by_width.total() / 2,
            is_mostly_named=2 * sum(map(bool, names)) > len(row),
            row_number=row_number,
            names=names,
            cell_count=len(row),
        )

    headers = (build_header(row_number, row) for row_number, row in candidate_rows.items())
    header = max(headers, key=lambda candidate: candidate.score)
    data_row_widths = [
        len(row) for row_number, row in sampled_rows.items() if row_number > header.row_number
    ]
    blank_column_names = [""] * (max(data_row_widths, default=0) - header.width)
    return header._replace(names=[*header.names, *blank_column_names])


def format_missing_header_message(path: object, source: Source) -> str:
    """Return the error message for the file at `path`, in which `find_header` found no header."""
    if source.header_row:
        return f"header_row={source.header_row} is empty in {path}. Rows are counted from 1."
    return f"{path} is empty{' after skip_rows' if source.skip_rows else ''}."


def normalize_column_name(name: str) -> str:
    """Return `name` stripped and case-folded, for case-insensitive comparison."""
    return name.strip().casefold()


def is_nonempty(cells: pd.Series | pd.DataFrame) -> np.ndarray:
    """Return a boolean mask of the `cells` that are neither missing nor an empty string."""
    return (cells.notna() & (cells != "")).to_numpy(bool)
