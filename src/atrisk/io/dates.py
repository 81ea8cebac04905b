"""Conversion of dates to days since 1970, and elapsed time between two date columns.

A date with a time zone is represented as a complex number. The real part is its local time and the
imaginary part is its UTC offset, both in days. `compute_elapsed_time` needs both parts to exclude
daylight saving shifts in each row.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from atrisk.core.row_violations import RowViolation, raise_for_violations
from atrisk.errors import DataError, ModelError
from atrisk.io.hints import MAX_SUGGESTED_CODES, format_missing_hint, format_option

DAYS_PER_UNIT = {"days": 1.0, "weeks": 7.0, "months": 365.25 / 12, "years": 365.25}

_ROUNDING_STEPS_PER_DAY = 86_400 * 10**5  # rounding makes equal durations tie exactly
_MAX_DAYLIGHT_SAVING_DAYS = 1.001 / 24
# The range excludes sentinel dates such as 9999-12-31.
_MIN_EPOCH_DAY, _MAX_EPOCH_DAY = np.array(["1678-01-01", "2262-01-01"], "M8[D]").astype(float)
_TIMESTAMP_PATTERN = re.compile(
    r"(?is)^(?P<date>.*?)(?:[ T:,]+(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<meridiem>[ap]m)?"
    r" ?(?P<zone>Z|UTC|(?P<sign>[+-])(?P<zone_hour>\d\d)(?::?(?P<zone_minute>\d\d))?)?)?$"
)
_YEAR_LAST_PATTERN = r"\d\d? \d\d? \d{4}"
_UNAMBIGUOUS_FORMATS = ["%Y %m %d", "%d %b %Y", "%b %d %Y"]
_YEAR_LAST_FORMATS = {"dmy": "%d %m %Y", "mdy": "%m %d %Y"}


def compute_elapsed_time(unit: str, *endpoints: Any) -> Any:
    """Return the time between two dates in `unit`: "days", "weeks", "months" or "years".

    `endpoints` are the start and the end. Each is a column of days since 1970, from
    `convert_to_days`, or a date literal such as "2020-12-31".
    """
    endpoint_days = [
        _parse_date_literal(value) if isinstance(value, str) else value for value in endpoints
    ]
    if len(endpoint_days) != 2 or any(
        np.ndim(value) == 0 and np.isnan(value) for value in endpoint_days
    ):
        raise ModelError(
            f'{unit}() takes two columns of dates, or one and a date such as "2020-12-31".'
        )
    start, end = map(np.asarray, endpoint_days)
    duration = end.real - start.real
    if np.iscomplexobj(start) and np.iscomplexobj(end):
        utc_offset_change = end.imag - start.imag
        is_time_zone_change = np.abs(utc_offset_change) > _MAX_DAYLIGHT_SAVING_DAYS
        duration -= np.where(is_time_zone_change, utc_offset_change, 0)
    duration = (
        np.round(duration * _ROUNDING_STEPS_PER_DAY) / _ROUNDING_STEPS_PER_DAY / DAYS_PER_UNIT[unit]
    )
    row_index = next((value.index for value in endpoint_days if isinstance(value, pd.Series)), None)
    return duration if row_index is None else pd.Series(duration, row_index)


def convert_to_days(
    column: pd.Series, order: str | None, row_labels: pd.Index, missing_codes: Sequence[object]
) -> pd.Series:
    """Convert `column`, of datetimes or stripped text, to days since 1970.

    `order` is "dmy" or "mdy", or None to infer the field order from the values. An error for an
    invalid date identifies rows by `row_labels`, and suggests adding it to `missing_codes`.
    """
    value_indices, unique_values = pd.factorize(column)
    distinct_dates = pd.Series(unique_values)

    def raise_for_invalid_dates(value_mask: Any, description: str, hint: str) -> None:
        if np.any(value_mask):
            row_mask = np.append(value_mask, False)[value_indices]
            violation = RowViolation(row_mask, f"have {description} in {column.name!r}", hint)
            raise_for_violations(
                [violation], {str(column.name): column.astype(str).to_numpy()}, row_labels
            )

    description = "something other than a date"
    if column.dtype.kind == "M":
        days_since_epoch = _count_days_since_epoch(distinct_dates.dt.tz_localize(None))
        if distinct_dates.dt.tz is not None:
            utc_days = _count_days_since_epoch(distinct_dates.dt.tz_convert(None))
            days_since_epoch = days_since_epoch + 1j * (days_since_epoch - utc_days)
    else:
        dates, times_of_day = _split_timestamps(distinct_dates)
        is_year_last = dates.str.fullmatch(_YEAR_LAST_PATTERN).to_numpy(bool)
        days_since_epoch = _parse_dates(dates.mask(is_year_last), _UNAMBIGUOUS_FORMATS)
        if is_year_last.any():
            raise_for_invalid_dates(
                _is_in_date_range(days_since_epoch),
                "an inconsistent date format",
                "A spreadsheet may have swapped the day and month of some dates. Write all dates "
                "as 2020-12-31.",
            )
            order = order or _infer_field_order(dates[is_year_last], distinct_dates, column.name)
            days_since_epoch = _parse_dates(dates, [_YEAR_LAST_FORMATS[order]])
            description += f" in the order {order}"
        days_since_epoch = days_since_epoch + times_of_day
    is_invalid = ~_is_in_date_range(days_since_epoch)
    hint = (
        "Write dates with the year in full, as in 2020-12-31, and leave an unknown date empty. "
        "Columns that are already numbers can be subtracted: Surv(exit - start, event)."
    )
    if is_invalid.sum() <= MAX_SUGGESTED_CODES and not is_invalid.all():
        hint += f" {format_missing_hint(distinct_dates[is_invalid].astype(str), missing_codes)}"
    raise_for_invalid_dates(is_invalid, description, hint)
    return pd.Series(
        np.append(days_since_epoch, np.nan)[value_indices], column.index, name=column.name
    )


def _is_in_date_range(days: np.ndarray) -> np.ndarray:
    """Return a mask of the `days` since 1970 that are in the years 1678 to 2261, and not NaN."""
    return np.asarray((days.real >= _MIN_EPOCH_DAY) & (days.real < _MAX_EPOCH_DAY))


def _count_days_since_epoch(timestamps: pd.Series) -> np.ndarray:
    return np.asarray((timestamps.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "D"))


def _split_timestamps(text: pd.Series) -> tuple[pd.Series, np.ndarray]:
    """Split the timestamps in `text` into a tuple of dates and times of day.

    Each date is text with space-separated fields, such as "2020 12 31". Each time of day is a
    fraction of a day.
    """
    dates = text.astype(str)
    times_of_day: np.ndarray = np.zeros(len(text))
    if dates.str.contains(":", regex=False).any():
        timestamp_fields = dates.str.extract(_TIMESTAMP_PATTERN)
        dates = timestamp_fields["date"]
        times_of_day = _compute_time_of_day(timestamp_fields)
    dates = dates.str.replace(r"^(\d{4})(\d\d)(\d\d)(?:\.0)?$", r"\1 \2 \3", regex=True)
    dates = dates.str.replace(r"([A-Za-z]{3})[A-Za-z]*", r" \1 ", regex=True)  # abbreviate months
    return dates.str.replace(r"[-/., ]+", " ", regex=True).str.strip(), times_of_day


def _compute_time_of_day(fields: pd.DataFrame) -> np.ndarray:
    """Return each timestamp's time of day as a fraction of a day.

    `fields` has a text column for each group of `_TIMESTAMP_PATTERN`, such as hour and minute. If
    any row has a time zone, the result is complex, with UTC offsets in days as the imaginary part.
    """
    numeric_fields = fields[["hour", "minute", "second", "zone_hour", "zone_minute"]].astype(float)
    hour, minute, second, zone_hour, zone_minute = np.nan_to_num(numeric_fields).T
    meridiem = fields["meridiem"].str.lower()
    hour = np.where(meridiem.notna(), hour % 12 + 12 * (meridiem == "pm"), hour)
    times_of_day = (3600 * hour + 60 * minute + second) / 86_400
    if not fields["zone"].notna().any():
        return times_of_day
    offset_signs = np.where(fields["sign"] == "-", -1, 1)
    utc_offsets = offset_signs * (zone_hour + zone_minute / 60) / 24
    return times_of_day + 1j * utc_offsets


def _parse_dates(dates: pd.Series, formats: Sequence[str]) -> np.ndarray:
    """Parse `dates` to days since 1970 with the first of `formats` that matches, or else to NaN."""
    days = np.full(len(dates), np.nan)
    for date_format in formats:
        is_unparsed = np.isnan(days) & dates.str.contains(" ", regex=False).to_numpy(bool)
        timestamps = pd.to_datetime(dates[is_unparsed], format=date_format, errors="coerce")
        days[is_unparsed] = _count_days_since_epoch(timestamps)
    return days


def _parse_date_literal(text: str) -> Any:
    """Parse `text` to days since 1970, or to NaN if it is not an unambiguous date."""
    dates, times_of_day = _split_timestamps(pd.Series([text.strip()]))
    days = _parse_dates(dates, _UNAMBIGUOUS_FORMATS) + times_of_day
    return days[0] if _is_in_date_range(days)[0] else np.nan


def _infer_field_order(dates: pd.Series, original_text: pd.Series, column_name: object) -> str:
    """Return "dmy" or "mdy", according to which field of `dates`, like "31 12 2020", exceeds 12.

    If that is ambiguous, raise a DataError that names `column_name` and quotes a date from
    `original_text`, the same dates as the user wrote them.
    """
    first_field, second_field, _ = dates.str.split(" ", expand=True).astype(int).to_numpy().T
    is_day_first = (first_field > 12).any()
    is_day_second = (second_field > 12).any()
    is_order_ambiguous = first_field != second_field
    if is_day_first == is_day_second and is_order_ambiguous.any():
        ambiguous_date = original_text[dates.index[is_order_ambiguous][0]]
        raise DataError(
            f"In {column_name!r}, a date such as {ambiguous_date!r} could have the day first or "
            f"the month first. For the day first, use {format_option('dates', 'dmy')}. For the "
            f"month first, use {format_option('dates', 'mdy')}."
        )
    return "mdy" if is_day_second else "dmy"
