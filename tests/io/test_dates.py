"""Tests of date parsing and elapsed time."""

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

import atrisk as ar
from tests.support.input_files import FILE_WRITERS, assert_same_fit, fit_cox, format_csv

DAYS_FORMULA = "Surv(days(start, end), event) ~ 1"


def get_event_times(data):
    return ar.curve(DAYS_FORMULA, data).tidy()["time"].tolist()


@pytest.mark.parametrize(
    "date_format",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y %I:%M %p", "%d.%m.%Y", "%d%b%Y", "%B %d, %Y", "%Y%m%d"],
)
def test_parses_text_date_formats(dated_eyes, tmp_path, date_format):
    (path := tmp_path / "eyes.csv").write_text(format_csv(dated_eyes, date_format=date_format))
    expected = ar.curve("Surv(time, event) ~ 1", dated_eyes).tidy()
    pd.testing.assert_frame_equal(ar.curve(DAYS_FORMULA, path).tidy(), expected)


def test_reads_native_datetime_columns(dated_eyes, tmp_path):
    expected = ar.curve("Surv(time, event) ~ 1", dated_eyes).tidy()
    sources = [
        dated_eyes,
        pl.from_pandas(dated_eyes),
        dated_eyes.assign(end=dated_eyes.end.dt.tz_localize("UTC")),
    ]
    for name in ("plain.xlsx", "data.dta", "data.sav", "data.xpt"):
        FILE_WRITERS[name](dated_eyes, tmp_path / name)
        sources.append(tmp_path / name)
    for source in sources:
        pd.testing.assert_frame_equal(ar.curve(DAYS_FORMULA, source).tidy(), expected)


def test_computes_age_as_time_scale_and_as_covariate(dated_eyes):
    ages = {
        name: (dated_eyes[name] - dated_eyes.born).dt.days / 365.25 for name in ("start", "end")
    }
    precomputed_data = dated_eyes.assign(**ages)
    fit = fit_cox(dated_eyes, "Surv(years(born, end), event) ~ treated", entry="years(born, start)")
    assert_same_fit(fit, fit_cox(precomputed_data, "Surv(end, event) ~ treated", entry="start"))
    fit = fit_cox(dated_eyes, 'Surv(weeks("2001-01-01", end), event) ~ years(born, start)')
    assert_same_fit(fit, fit_cox(precomputed_data, "Surv(time + id, event) ~ start"))


def test_requires_dates_option_for_ambiguous_field_order():
    data = {"start": ["01/02/2020"], "end": ["03/04/2020"], "event": [1]}
    with pytest.raises(ar.DataError, match=r'dates="dmy".*--dates dmy'):
        ar.curve(DAYS_FORMULA, data)
    for order, days in (("dmy", 29 + 31 + 2), ("mdy", 31 + 29 + 2)):
        assert ar.curve(DAYS_FORMULA, ar.Source(data, dates=order)).tidy().time[0] == days
    data["end"] = ["02/03/2020"]
    for order, days in (("dmy", 30), ("mdy", 32)):
        assert ar.curve(DAYS_FORMULA, ar.Source(data, dates=order)).tidy().time[0] == days


@pytest.mark.parametrize(
    ("end_dates", "message_pattern"),
    [
        (["13/04/2020", "04/13/2020"], "day first or the month first"),
        (["13/04/2020", "2020-05-04"], "inconsistent date format in 'end'.\n  row 1"),
        (["13/04/2020", "31/04/2020"], "row 1: end='31/04/2020'"),
        (["13/04/20", "14/04/20"], "year in full"),
        (["2020-04-13", "9999-12-31"], "row 1: end='9999-12-31'"),
        ([43900, 43901], "already numbers"),
        (["2020-04-13", "2019-04-13"], "negative time"),
    ],
)
def test_rejects_invalid_or_ambiguous_dates(end_dates, message_pattern):
    with pytest.raises(ar.DataError, match=message_pattern):
        ar.curve(DAYS_FORMULA, pd.DataFrame({"start": "2020-01-01", "end": end_dates, "event": 1}))


@pytest.mark.parametrize("response", ["start, end", "end - start"])
def test_rejects_dates_without_time_unit(dated_eyes, response):
    with pytest.raises(ar.DataError, match=r"days\(start, end\)"):
        ar.curve(f"Surv({response}, event) ~ 1", dated_eyes)


def test_days_ignore_daylight_saving(tmp_path):
    start = pd.to_datetime(["2021-03-01", "2021-10-20"])
    dates = {"start": start, "end": start + pd.Timedelta(days=30)}
    data = pd.DataFrame(
        {name: column.tz_localize("America/New_York") for name, column in dates.items()}
    )
    data["event"] = 1
    data.to_csv(path := tmp_path / "a.csv")
    for source in (data, path, pl.from_pandas(data), data.assign(start=start)):
        assert get_event_times(source) == [30]
    curve = ar.curve("Surv(days('2021-03-01', end), event) ~ 1", data[:1])
    assert curve.tidy()["time"].tolist() == [30]


def test_days_between_time_zones_are_elapsed_time():
    data = {"start": ["2021-01-01T06:00:00+06:00"], "end": ["2021-01-02T00:00:00Z"], "event": [1]}
    assert get_event_times(data) == [1]


def test_accepts_time_zone_aware_dates_in_covariate(cohort):
    age = np.arange(120) % 50 * 10
    birth_date = pd.Timestamp("2000-01-01") + pd.to_timedelta(age, "D")
    data = cohort.assign(age=age, born=birth_date.tz_localize("Europe/Paris"))
    actual = fit_cox(data, "Surv(time, event) ~ days('2000-01-01', born)")
    expected = fit_cox(data, "Surv(time, event) ~ age")
    np.testing.assert_allclose(actual.coef, expected.coef)
    predictions = (fit.predict(data[:3], times=1)["estimate"] for fit in (actual, expected))
    np.testing.assert_allclose(*predictions)


@pytest.mark.parametrize(
    ("extension", "display_format", "stored_dates", "expected_days"),
    [
        ("dta", "%tdDD/NN/CCYY", [21000, 21100], 100),
        ("dta", "%dDmCY", [21000, 21100], 100),
        ("dta", "%-td", [21000, 21100], 100),
        ("dta", "%tcCCYY-NN-DD_HH:MM", [0, 36 * 3.6e6], 1.5),
        ("dta", "%tw", [51, 53], 16),
        ("dta", "%tmCCYY-NN", [1, 3], 60),
        ("dta", "%tq", [0, 1], 91),
        ("dta", "%ty", [2020, 2021], 366),
        ("xpt", "WORDDATE18.", [21000, 21100], 100),
        ("xpt", "MONYY7.", [21000, 21100], 100),
        ("xpt", "YEAR4.", [21000, 21100], 100),
        ("xpt", "DTDATE9.", [1.8e9, 1.8e9 + 86400], 1),
        ("sav", "MOYR8", [1.38e10, 1.38e10 + 86400], 1),
    ],
)
def test_reads_stata_sas_and_spss_date_formats(
    tmp_path, extension, display_format, stored_dates, expected_days
):
    data = pd.DataFrame(
        {"start": stored_dates[0], "end": [stored_dates[1], np.nan], "event": 1}, dtype=float
    )
    write_file = getattr(pyreadstat, f"write_{extension.replace('xpt', 'xport')}")
    display_formats = dict.fromkeys(["start", "end"], display_format)
    write_file(data, path := tmp_path / f"a.{extension}", variable_format=display_formats)
    assert get_event_times(path) == [expected_days]
