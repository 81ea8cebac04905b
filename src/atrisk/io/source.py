"""A file path or data frame, together with the options for reading it."""

import dataclasses
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from atrisk.errors import ModelError, get_choice

_TEXT_AND_WORKBOOK_OPTIONS = ("decimal", "header_row", "skip_rows", "column_names")
WORKBOOK_OPTIONS = ("sheet", *_TEXT_AND_WORKBOOK_OPTIONS)
TEXT_FILE_OPTIONS = (*_TEXT_AND_WORKBOOK_OPTIONS, "separator", "pad_short_rows")
_SEPARATOR_ALIASES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """A file or data frame with options for reading it, accepted by every `data` parameter.

    Args:
        data: The path of a file, or a data frame.
        sheet: The name of a workbook's sheet. The default is the sheet with the required columns.
        encoding: The encoding of a text, SAS, Stata or SPSS file, such as "cp1251" or "shift_jis".
        dates: The field order of dates such as 03/04/2020: "dmy" or "mdy".
        missing: Additional missing-value codes for all columns, such as [-99, "unknown"].
        default_missing: If False, NA, NULL and the other default missing codes are read as labels.
        labels: If False, the codes of a Stata or SPSS file are read without their value labels.
        categorical: The names of columns to read as factors, with their labels unchanged.
        separator: The character between the cells of a text file, or "tab" or "space".
        decimal: The decimal mark, "." or ",". The other mark may then separate thousands.
        header_row: The number of the row that holds the column names, counted from 1.
        skip_rows: The number of rows to skip at the top, or a list of row numbers to skip.
        column_names: The names of the columns, for a file without a header. With `header_row`,
            they replace the names in that row.
        pad_short_rows: If True, cells that are absent from the end of a row are read as missing.

    Raises:
        ModelError: If an option has an invalid value, or `header_row` is one of `skip_rows`.
    """

    data: Any
    _: dataclasses.KW_ONLY
    sheet: str | None = None
    encoding: str | None = None
    dates: str | None = None
    missing: Sequence[float | str] = ()
    default_missing: bool = True
    labels: bool = True
    categorical: Sequence[str] = ()
    separator: str | None = None
    decimal: str | None = None
    header_row: int | None = None
    skip_rows: int | Sequence[int] = 0
    column_names: Sequence[str] = ()
    pad_short_rows: bool = False

    def __post_init__(self) -> None:
        for name in ("missing", "categorical", "column_names"):
            option_values = np.array(getattr(self, name), object)  # also accepts a single value
            object.__setattr__(self, name, tuple(np.ravel(option_values)))
        if self.dates is not None:
            date_order = get_choice("order of dates", self.dates, {"dmy": "dmy", "mdy": "mdy"})
            object.__setattr__(self, "dates", date_order)
        try:
            "a".encode(self.encoding or "utf_8")
        except LookupError, TypeError:
            raise ModelError(
                f"Unknown encoding {self.encoding!r}. Use a name such as utf-8, cp1250, cp1251, "
                "mac_roman, shift_jis or gb18030."
            ) from None
        if self.separator is not None:
            separator = _SEPARATOR_ALIASES.get(str(self.separator), str(self.separator))
            if len(separator.encode()) != 1 or separator in '"\r\n':
                raise ModelError(
                    f'separator must be one ASCII character, "tab" or "space", not {separator!r}.'
                )
            object.__setattr__(self, "separator", separator)
        if self.decimal not in (None, ".", ","):
            raise ModelError(f'decimal must be "." or ",", not {self.decimal!r}.')
        self._validate_row_numbers()

    def _validate_row_numbers(self) -> None:
        """Validate `skip_rows` and `header_row`, and store a list of `skip_rows` as a tuple."""
        if np.ndim(self.skip_rows):
            object.__setattr__(self, "skip_rows", tuple(np.ravel(self.skip_rows).tolist()))
        skip_row_values = (
            self.skip_rows if isinstance(self.skip_rows, tuple) else [self.skip_rows or 1]
        )
        if not all(map(_is_row_number, skip_row_values)):
            raise ModelError(
                "skip_rows must be a number of rows, or a list of row numbers counted from 1, "
                f"not {self.skip_rows!r}."
            )
        if self.header_row is None:
            return
        if not _is_row_number(self.header_row):
            raise ModelError(
                f"header_row must be a row number counted from 1, not {self.header_row!r}. For a "
                "file without a header, give column_names."
            )
        if self.header_row in self.skipped_rows:
            raise ModelError(
                f"header_row={self.header_row} is one of skip_rows. Both count from the top of "
                "the file."
            )

    @property
    def skipped_rows(self) -> range | frozenset[int]:
        """The numbers of the rows to skip, counted from 1."""
        if isinstance(self.skip_rows, Sequence):
            return frozenset(self.skip_rows)
        return range(1, (self.skip_rows or 0) + 1)

    def validate_options(self, supported: Sequence[str], description: str) -> None:
        """Check that every layout option that is set applies to the type of data.

        Args:
            supported: The names of the layout options that apply.
            description: The description of the data in the error message, such as "a data frame".

        Raises:
            ModelError: If a layout option outside `supported` is set.
        """
        for name in ("sheet", *TEXT_FILE_OPTIONS):
            if name not in supported and (value := getattr(self, name)):
                raise ModelError(f"{name}={value!r} does not apply to {description}. Remove it.")

    @staticmethod
    def from_data(data: Any) -> Source:
        """Wrap `data` in a `Source` with default options, unless it already is one.

        Args:
            data: The path of a file, a data frame or a `Source`.

        Returns:
            A `Source` that reads `data`.
        """
        return data if isinstance(data, Source) else Source(data)


def _is_row_number(value: object) -> bool:
    """Return whether `value` is an integer of at least 1, and not a bool."""
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1
