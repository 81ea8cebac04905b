"""Tests of the conversion of labels to factor levels."""

import pandas as pd
import polars as pl
import pytest

import atrisk as ar
from atrisk.io.column_types import ColumnType
from atrisk.io.table import Table
from tests.support.input_files import EYES_FORMULA, assert_same_fit, fit_cox, format_csv


def test_merges_case_variants_of_words_but_not_genotypes(eyes, tmp_path):
    mixed_case_data = eyes.assign(
        treated=eyes.treated.mask(eyes.index < 9, eyes.treated.str.upper())
    )
    (path := tmp_path / "eyes.csv").write_text(format_csv(mixed_case_data))
    assert_same_fit(fit := fit_cox(path), fit_cox(eyes))
    assert "'YES'" in fit.summary()
    assert Table(path, ["treated"]).read_column("treated", ColumnType.CATEGORY).nunique() == 4
    assert_same_fit(fit_cox(mixed_case_data), fit)
    path.write_text(format_csv(eyes.replace({"treated": {"yes": "AB", "no": "Ab"}})))
    with pytest.raises(ar.DataError, match="'AB', 'Ab'"):
        fit_cox(path)
    with pytest.raises(ar.DataError, match="'AA', 'Aa'"):
        fit_cox(eyes.replace({"treated": {"yes": "AA", "no": "Aa"}}))


@pytest.mark.parametrize(
    ("build_column", "message_pattern"),
    [
        (
            lambda frame: (frame.id % 40).astype(str).mask(frame.index % 3 > 0, "not done"),
            "risk='not done'",
        ),
        (lambda frame: "$" + frame.risk.astype(str), "plain number"),
        (
            lambda frame: frame.type.mask(frame.index < 9, frame.type + "\u200b"),
            "case, spacing or formatting",
        ),
        (
            lambda frame: frame.type.mask(frame.index < 9, frame.type.str.upper()).astype(
                "category"
            ),
            "in case",
        ),
    ],
)
def test_rejects_spurious_factor_levels(eyes, build_column, message_pattern):
    with pytest.raises(ar.DataError, match=message_pattern):
        fit_cox(eyes.assign(risk=build_column))


def test_preserves_category_order_and_drops_unused_levels(eyes):
    categorical_data = eyes.assign(treated=pd.Categorical(eyes.treated, ["yes", "never", "no"]))
    assert list(ar.fit(EYES_FORMULA, categorical_data).coef.index) == ["treated[T.no]", "risk"]


@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.from_pandas, "category"])
@pytest.mark.parametrize(
    "levels",
    [
        ["null", "present", "partial"],
        ["NA", "EU", "AS"],
        ["AB", "Ab", "ab"],
        ["Cre", "CRE", "cre"],
        ["250", "250.0", "250.00"],
        [2**53, 2**53 + 1, 2**53 + 2],
    ],
)
def test_preserves_labels_in_data_frame(cohort, levels, frame_type):
    data = cohort.assign(group=levels * 40)
    data = data.astype({"group": frame_type}) if frame_type == "category" else frame_type(data)
    fit = fit_cox(data, "Surv(time, event) ~ C(group)")
    assert (fit.n, len(fit.coef)) == (120, 2)


@pytest.mark.parametrize("levels", [["1.1", "1.10", "2"], ["01", "1", "2"], ["--", "+-", "++"]])
def test_preserves_labels_of_declared_factor_in_file(cohort, tmp_path, levels):
    cohort.assign(group=levels * 40).to_csv(path := tmp_path / "a.csv", index=False)
    fit = fit_cox(path, "Surv(time, event) ~ C(group)")
    assert (fit.n, len(fit.coef)) == (120, 2)
