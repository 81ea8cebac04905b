"""Readers for SAS, Stata and SPSS files, including their value labels and dates."""

import mmap
import re
from pathlib import Path

import numpy as np
import pandas as pd

from atrisk.errors import DataError
from atrisk.io.contents import TableContents
from atrisk.io.hints import format_option
from atrisk.io.source import Source

# The format name in the `read_*` functions of pyreadstat, keyed by file extension.
STATISTICAL_FORMATS = {
    ".dta": "dta",
    ".sas7bdat": "sas7bdat",
    ".sav": "sav",
    ".xpt": "xport",
    ".zsav": "sav",
}

# Patterns of display formats, keyed by the unit of the stored number. These are always dates.
_SAS_DATE_PATTERNS = {
    "seconds": r"(DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|NLDATM[A-Z]*|EURDFDT"
    r"|(B|E|IS)8601(D[NTXZ]|LX))[\d.]*",
    "days": r"(DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|JULIAN|MINGUO|NENGO"
    r"|(WEEK|WORD)DAT[EX]|WEEK[UVW]|NLDATE[A-Z]*|EURDF[A-Z]+|(B|E|IS)8601DA)[\d.]*",
}
_DATE_PATTERNS = {
    "dta": {"milliseconds": r"%-?TC.*", "days": r"%-?T?D.*"},
    "sav": {"spss_seconds": r"([AEJS]?DATE|DATETIME|YMDHMS|MOYR|QYR|WKYR)[\d.]*"},
    "sas7bdat": _SAS_DATE_PATTERNS,
    "xport": _SAS_DATE_PATTERNS,
}
# Periods, such as the year 2020, are also useful as numbers, so they are dates only in days().
_SAS_CALENDAR_PERIOD_PATTERNS = {
    "days": r"(DAY|DOWNAME|JULDAY|MONNAME|MONTH|QTRR?|WEEKDAY|YEAR)[\d.]*"
}
_CALENDAR_PERIOD_PATTERNS = {
    "dta": {
        "weeks": r"%-?TW.*",
        "months": r"%-?TM.*",
        "quarters": r"%-?TQ.*",
        "half_years": r"%-?TH.*",
        "years": r"%-?TY.*",
    },
    "sav": {},
    "sas7bdat": _SAS_CALENDAR_PERIOD_PATTERNS,
    "xport": _SAS_CALENDAR_PERIOD_PATTERNS,
}
_MILLISECONDS_PER_UNIT = {
    "milliseconds": 1,
    "seconds": 1000,
    "spss_seconds": 1000,
    "days": 86_400_000,
}
_MONTHS_PER_UNIT = {"months": 1, "quarters": 3, "half_years": 6, "years": 12}
_XPORT_RECORD_SIZE = 80
_XPORT_DATA_HEADER_PATTERN = re.compile(
    rb"HEADER RECORD\*{7}OBS(?:  |V8) {3}HEADER RECORD!{7}([ \d]{15})"
)


def read_statistical_file(path: Path, source: Source) -> TableContents:
    """Read the SAS, Stata or SPSS file at `path` with the options of `source`."""
    import pyreadstat

    file_format = STATISTICAL_FORMATS[path.suffix.lower()]
    reader = getattr(pyreadstat, f"read_{file_format}")
    try:
        frame, metadata = reader(path, encoding=source.encoding, disable_datetime_conversion=True)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise DataError(
            f"Cannot read {path} as a {path.suffix} file: {error}. If it is not corrupt, name "
            f"its encoding, as in {format_option('encoding', 'cp1252')}."
        ) from None
    if file_format == "xport":
        row_size = sum(metadata.variable_storage_width.values())
        _validate_xport_size(path, len(frame), row_size)
    date_units = {}
    for name, display_format in metadata.original_variable_types.items():
        if not display_format or metadata.readstat_variable_types[name] == "string":
            continue
        if unit := _find_date_unit(_DATE_PATTERNS[file_format], display_format):
            frame[name] = convert_numeric_dates(frame[name], unit)
        elif unit := _find_date_unit(_CALENDAR_PERIOD_PATTERNS[file_format], display_format):
            date_units[name] = unit
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    value_labels = metadata.variable_value_labels if source.labels else {}
    return TableContents(frame, value_labels=value_labels, date_units=date_units)


def convert_numeric_dates(column: pd.Series, unit: str) -> pd.Series:
    """Convert SAS, Stata or SPSS dates in `column`, stored as counts of `unit`, to datetimes."""
    units_since_epoch = column.to_numpy(float, na_value=np.nan)
    if unit in _MILLISECONDS_PER_UNIT:
        epoch = np.datetime64("1582-10-14" if unit == "spss_seconds" else "1960-01-01", "ms")
        milliseconds = np.round(units_since_epoch * _MILLISECONDS_PER_UNIT[unit]).clip(-1e17, 1e17)
        dates = epoch + milliseconds.astype("m8[ms]")
    elif unit == "weeks":  # a Stata year has 52 weeks, the last of which has 8 or 9 days
        years = np.datetime64("1960", "Y") + (units_since_epoch // 52).astype("m8[Y]")
        dates = years + (7 * (units_since_epoch % 52)).astype("m8[D]")
    else:
        first_month = np.datetime64("0000-01" if unit == "years" else "1960-01", "M")
        dates = first_month + (units_since_epoch * _MONTHS_PER_UNIT[unit]).astype("m8[M]")
    return pd.Series(dates.astype("M8[ms]"), column.index, name=column.name)


def _find_date_unit(patterns_by_unit: dict[str, str], display_format: str) -> str | None:
    """Return the time unit of a SAS, Stata or SPSS `display_format`, such as %td, or None.

    `patterns_by_unit` maps each unit, such as "days", to a regular expression for its formats.
    """
    for unit, pattern in patterns_by_unit.items():
        if re.fullmatch(pattern, display_format.upper()):
            return unit
    return None


def _validate_xport_size(path: Path, row_count: int, row_size: int) -> None:
    """Raise a DataError if the SAS XPORT file at `path` is truncated, which pyreadstat ignores.

    A complete file has `row_count` rows of `row_size` bytes, space-padded to a multiple of 80
    bytes. Only version 8 stores the number of rows.
    """
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        is_complete = len(content) % _XPORT_RECORD_SIZE == 0
        if header := _XPORT_DATA_HEADER_PATTERN.search(content):
            data_start = header.start() + _XPORT_RECORD_SIZE
            data_end = data_start + row_count * row_size
            padding = content[data_end : data_end + _XPORT_RECORD_SIZE]
            declared_row_count = int(header[1].strip() or 0)
            is_complete &= not padding.strip(b" \0")
            is_complete &= declared_row_count * row_size <= len(content) - data_start
    if not is_complete:
        raise DataError(
            f"{path} is truncated after row {row_count:,}. Copy or export the file again."
        )
