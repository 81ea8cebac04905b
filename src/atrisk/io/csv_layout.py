"""Detection of the separator and header of delimited text, and parsing of its rows."""

import csv
import io
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from atrisk.errors import DataError
from atrisk.io.headers import Header, find_header, format_missing_header_message
from atrisk.io.source import Source

# In order of preference. A comma or a space is the most likely to occur inside a cell.
_CANDIDATE_SEPARATORS = "\t;|, "


class CsvLayout(NamedTuple):
    """The cell separator and header row of a delimited text file."""

    separator: str
    header: Header

    @property
    def named_column_count(self) -> int:
        """The number of columns up to and including the last named column."""
        return max(index for index, name in enumerate(self.header.names) if name) + 1


def detect_layout(
    content: bytes, path: Path, expected_names: set[str], source: Source
) -> CsvLayout:
    """Return the separator and header of the UTF-8 `content` that best match `expected_names`.

    `expected_names` are case-folded column names. Options set in `source` override detection, and
    `path` is used in error messages.
    """
    candidate_layouts = []
    for separator in source.separator or _CANDIDATE_SEPARATORS:
        rows = iterate_rows(io.BytesIO(content), separator)
        if header := find_header(rows, expected_names, source):
            candidate_layouts.append(CsvLayout(separator, header))
    if not candidate_layouts:
        raise DataError(format_missing_header_message(path, source))
    return max(candidate_layouts, key=lambda layout: layout.header.score)


def iterate_rows(stream: io.BytesIO, separator: str) -> Iterator[list[str]]:
    """Return an iterator over the rows of the UTF-8 `stream`, split into cells at `separator`."""
    return csv.reader(map(bytes.decode, stream), delimiter=separator, skipinitialspace=True)


def parse_data_rows(content: bytes, layout: CsvLayout, **options: Any) -> pd.DataFrame:
    """Parse the CSV `content` below the header in `layout`, passing `options` to `read_csv`.

    The result has columns numbered from 0, and is indexed by row number in the file.
    """
    stream = io.BytesIO(content)
    skipped_row_count = layout.header.row_number
    # skiprows misparses a quote after padding, so the skipped rows are replaced by blank lines.
    # That also keeps the line numbers correct in the error messages of pandas.
    skipped_rows = islice(iterate_rows(stream, layout.separator), skipped_row_count)
    blank_lines = b"".join(b"\n" for _ in skipped_rows)
    cells = pd.read_csv(
        io.BytesIO(blank_lines + memoryview(content)[stream.tell() :]),
        skiprows=skipped_row_count,
        sep=layout.separator,
        names=range(layout.header.width),
        keep_default_na=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,  # otherwise a column could be numeric in one chunk and text in the next
        **options,
    )
    return cells.set_axis(pd.RangeIndex(len(cells)) + skipped_row_count + 1)
