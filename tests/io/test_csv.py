"""Tests of the reader for delimited text."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from atrisk.io.column_types import ColumnType
from atrisk.io.table import Table
from tests.support.input_files import (
    CSV_VARIANTS,
    EYES_FORMULA,
    NULL_FORMULA,
    assert_same_fit,
    fit_cox,
    format_csv,
    get_data_summary,
)


@pytest.mark.parametrize("csv_variant_name", CSV_VARIANTS)
def test_csv_variant_gives_same_fit_as_data_frame(eyes, tmp_path, csv_variant_name):
    (path := tmp_path / "eyes.csv").write_bytes(CSV_VARIANTS[csv_variant_name](eyes))
    assert_same_fit(ar.fit(EYES_FORMULA, path), ar.fit(EYES_FORMULA, eyes))


@pytest.mark.parametrize("label", ["Genève", "España", "Größe", "Tromsø", "µg/L"])
def test_detects_windows_1252_in_mostly_ascii_file(eyes, tmp_path, label):
    content = format_csv(eyes.replace("yes", label)).encode("cp1252")
    (path := tmp_path / "eyes.csv").write_bytes(content)
    assert set(Table(path, ["treated"]).read_column("treated", ColumnType.INFERRED)) == {
        "no",
        label,
    }


def test_detects_windows_1252_event_labels(eyes, tmp_path):
    data = eyes.assign(statut=eyes.event.map({0: "censuré", 1: "décédé"}))
    (path := tmp_path / "eyes.csv").write_bytes(format_csv(data, sep=";").encode("cp1252"))
    fit = ar.fit('Surv(time, statut == "décédé") ~ treated + risk', path)
    assert_same_fit(fit, ar.fit(EYES_FORMULA, eyes))


@pytest.mark.parametrize(
    ("encoding", "label"), [("cp1251", "лазер"), ("shift_jis", "治療"), ("mac_roman", "opéré")]
)
def test_reads_declared_encoding(eyes, tmp_path, encoding, label):
    (path := tmp_path / "eyes.csv").write_bytes(
        format_csv(eyes.replace("yes", label)).encode(encoding)
    )
    assert fit_cox(ar.Source(path, encoding=encoding)).coef.index[0] == f"treated[T.{label}]"


@pytest.mark.parametrize(
    ("content", "message_pattern"),
    [
        ('time,event\n"1,250",1\n980,0\n', "row 2: time='1,250'\n.*thousands"),
        ("time;event\n980;0\n1.250;1\n", "decimals or thousands"),
        ("Title\n\ntime,event\n3,1\n\n4 days,0\n", "row 6: time='4 days'"),
        ("time,event\n01/02/2020,1\n", r"days\(start, end\)"),
        ("time,event\n1,1\n2,5,1\n3,0\n", "Row 3 of .* has more cells"),
        ('time,event\n1,1\n"2,1\n3,0\n', "unmatched quote"),
        ('time,event,note\n1,1,"lost\n2,1,\n3,0,"moved\n4,1,\n', "unmatched quote in row 2"),
        ("time,event,age\n1.0,5,1,7\n2.0,3,0,8\n", "Row 2 of .* has more cells"),
        ("time,event,age\n1.5,1,7.5\nNA,NA\n2.5,0,8.5\n", "Row 3 of .* has fewer cells"),
        ("time event age\n1.5 1 50\nNA NA\n", "Row 3 of .* has fewer cells"),
        ("time event age\n1 1 50\n2  60\n", "Row 3 of .* has fewer cells"),
        ("time\tevent\tdose\n980\t0\t0.5\n1.010\t1\t0.5\n", "decimals or thousands"),
        ("time,event,time\n1,1,2\n", "2 columns named 'time'"),
        ("time,event\n", "no rows"),
        ("", "empty"),
        ("PK\x03\x04\x00\x00\x01", "not a text file"),
    ],
)
def test_rejects_malformed_csv(tmp_path, content, message_pattern):
    (path := tmp_path / "data.csv").write_text(content)
    with pytest.raises(ar.DataError, match=message_pattern):
        ar.fit("Surv(time, event) ~ 1", path)


@pytest.mark.parametrize(
    ("shifted_row", "has_note_column"),
    [("5,1,7", True), ("5,1,60", False), ("5,1,60,5,7,", True)],
    ids=["missing cell", "missing cell among full rows", "decimal comma"],
)
def test_rejects_shifted_row_with_trailing_empty_cell(tmp_path, shifted_row, has_note_column):
    header = "time,event,age,dose,note" if has_note_column else "time,event,age,dose"
    row_ending = "," if has_note_column else ""
    rows = [f"{time},1,{50 + time % 3},2{row_ending}" for time in range(1, 9)]
    lines = ["Title", header, *rows[:2], shifted_row, *rows[2:]]
    (path := tmp_path / "a.csv").write_text("\n".join(lines))
    with pytest.raises(ar.DataError, match=r"Row 5 of .* has (fewer|more) cells"):
        fit_cox(path, "Surv(time, event) ~ age")


def test_pad_short_rows_accepts_omitted_trailing_cells(eyes, tmp_path):
    content = format_csv(eyes.assign(note=np.where(eyes.index % 3, "", "moved"))).replace(
        ",\n", "\n"
    )
    (path := tmp_path / "eyes.csv").write_text(content + "\nSource: registry, 2020\n")
    with pytest.raises(ar.DataError, match=r"Row 3 of .* fewer cells.*pad_short_rows=True"):
        fit_cox(path)
    assert_same_fit(fit_cox(ar.Source(path, pad_short_rows=True)), fit_cox(eyes))


@pytest.mark.parametrize("row_ending", ["", ","])
@pytest.mark.parametrize(
    ("short_row_indices", "removed_cell_count"),
    [(range(5, 35), 1), ([5], 4), ([120], 3), ([120], 5)],
)
def test_rejects_short_rows(cohort, tmp_path, short_row_indices, removed_cell_count, row_ending):
    data = cohort.assign(ward=3, bed=1)
    data.insert(0, "id", [f"P{index}" for index in data.index])
    rows = [list(data), *data.astype(str).to_numpy().tolist()]
    for index in short_row_indices:
        del rows[index][1 : 1 + removed_cell_count]
    (path := tmp_path / "a.csv").write_text("\n".join(",".join(row) + row_ending for row in rows))
    with pytest.raises(ar.DataError, match=f"Row {short_row_indices[0] + 1} of .* fewer cells"):
        ar.curve(NULL_FORMULA, path)


@pytest.mark.parametrize("note", ["Source: registry", "\nTotal,120", "(120 rows)", "# end", "```"])
def test_ignores_footnotes(cohort, tmp_path, note):
    (path := tmp_path / "a.csv").write_text(cohort.to_csv(index=False) + note)
    data_summary = get_data_summary(NULL_FORMULA, path)
    assert (data_summary.total_weight, data_summary.dropped_count) == (120, 0)


def test_keeps_row_of_missing_codes_and_skips_empty_rows(tmp_path):
    (path := tmp_path / "data.csv").write_text("risk,note\n9.5,x\nNA,\n,\n\n11,\n")
    assert Table(path, ["risk"]).row_labels.tolist() == [2, 3, 6]


def test_reads_multiline_header(eyes, tmp_path):
    text = format_csv(eyes.assign(note="seen")).replace(",note", ', "last\nnote"')
    (path := tmp_path / "eyes.csv").write_text(text)
    assert_same_fit(ar.fit(EYES_FORMULA, path), ar.fit(EYES_FORMULA, eyes))


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_preserves_text_of_cluster_identifiers(eyes, tmp_path, separator):
    # The identifiers 1.1 and 1.10 would be equal as numbers.
    cluster_indices = pd.factorize(eyes.id)[0]
    data = eyes.assign(id=[f"{index // 20}.{index % 20}" for index in cluster_indices])
    (path := tmp_path / "eyes.csv").write_text(format_csv(data, sep=separator))
    fit = ar.fit(EYES_FORMULA, path, dist="cox", cluster="id")
    pd.testing.assert_series_equal(fit.se, ar.fit(EYES_FORMULA, eyes, dist="cox", cluster="id").se)
