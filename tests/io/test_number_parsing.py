"""Tests of the conversion of text to numbers."""

import numpy as np
import pytest

import atrisk as ar
from atrisk.io.column_types import ColumnType
from atrisk.io.table import Table
from tests.support.input_files import fit_cox


@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ","), ("\t", ".")])
def test_parses_floats_without_rounding_error(tmp_path, separator, mark):
    times = np.sort(np.random.default_rng(0).lognormal(-10, 15, 1500))
    rows = [f"{np.format_float_positional(time).replace('.', mark)}{separator}1" for time in times]
    (path := tmp_path / "times.csv").write_text("\n".join([f"time{separator}event", *rows]))
    assert (Table(path, ["time"]).read_column("time", ColumnType.NUMBER) == times).all()


def test_reports_invalid_number_after_sampled_rows(tmp_path):
    (path := tmp_path / "data.csv").write_text("time,event\n" + "1.5,1\n" * 5000 + "1_0,1\n")
    with pytest.raises(ar.DataError, match="row 5002: time='1_0'"):
        ar.fit("Surv(time, event) ~ 1", path)


def test_rejects_ambiguous_point_in_file_with_decimal_commas(tmp_path):
    (path := tmp_path / "a.csv").write_text('time,event,dose\n980,1,"0,5"\n1.250,1,"1,5"\n')
    with pytest.raises(ar.DataError, match="decimals or thousands"):
        ar.curve("Surv(time, event) ~ 1", path)


@pytest.mark.parametrize(
    "levels",
    [
        ["<=20", "20-50", ">50"],
        ["<65", "≥65"],
        ["0", "1-3", "4+"],
        ["0", "1", "2", "3+"],
        ["< 18.5", "18.5 - <25", ">= 25"],
        ["<1%", "1\N{EN DASH}49%", "≥50%"],
        [f"{age}-{age + 4}" for age in range(20, 80, 5)],
    ],
)
def test_reads_range_labels_as_factor(cohort, levels):
    data = cohort.assign(band=np.resize(levels, 120))
    assert Table(data, ["band"]).read_column("band", ColumnType.INFERRED).nunique() == len(levels)


@pytest.mark.parametrize("values", [["<0.5", "0.7", "1.2"], ["<1", *"12345678"]])
def test_rejects_detection_limits_in_numeric_column(cohort, values):
    with pytest.raises(ar.DataError, match="plain number"):
        fit_cox(cohort.assign(marker=np.resize(values, 120)), "Surv(time, event) ~ marker")
