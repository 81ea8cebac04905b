"""The common return type of the file and data frame readers."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import pandas as pd

from atrisk.io.number_parsing import DEFAULT_DECIMAL_MARKS, DecimalMarks


class TableContents(NamedTuple):
    """The cells of a table before type conversion, with the metadata that conversion needs.

    Attributes:
        cells: The data, indexed by the row labels that error messages show.
        decimal_marks: The interpretation of "." and "," in numeric text.
        value_labels: The Stata or SPSS value labels, keyed by column name and then by code.
        text_readers: Functions that return the original text of a column, keyed by column name.
            Parsing as numbers would merge identifiers such as 7 and 007, or 1.1 and 1.10.
        date_units: The units of numeric columns that are dates only inside `days()`, such as
            Stata's %ty, keyed by column name.
        is_text: Whether the source is a text file or workbook, with missing values as text codes.
    """

    cells: pd.DataFrame
    decimal_marks: DecimalMarks = DEFAULT_DECIMAL_MARKS
    value_labels: Mapping[str, Mapping[Any, str]] = MappingProxyType({})
    text_readers: Mapping[str, Callable[[], pd.Series]] = MappingProxyType({})
    date_units: Mapping[str, str] = MappingProxyType({})
    is_text: bool = False
