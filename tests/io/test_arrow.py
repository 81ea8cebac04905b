"""Tests of the Arrow, Parquet and Feather readers."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.input_files import assert_same_fit, fit_cox


def test_arrow_table_gives_same_fit_as_data_frame(eyes):
    assert_same_fit(fit_cox(pa.Table.from_pandas(eyes)), fit_cox(eyes))


@pytest.mark.parametrize(
    "storage_format", ["arrow", "a.parquet", "a.feather", "no pandas metadata"]
)
def test_preserves_pandas_categories(cohort, tmp_path, storage_format):
    data = cohort.assign(
        site=pd.Categorical([1, 2, 10] * 40),
        arm=pd.Categorical.from_codes([0, 1] * 60, ["placebo", "drug"], ordered=True),
        stage=pd.Categorical(np.repeat(["3", "1", "2"], 40), ["3", "2", "1"]),
        band=pd.cut(cohort["x"], [-9, 0, 9]),
    )
    if storage_format != "arrow":  # Parquet and Feather do not support categories of intervals
        data["band"] = data["band"].cat.rename_categories(str)
    data.loc[0, "site"] = np.nan
    source = pa.Table.from_pandas(data)
    if storage_format == "no pandas metadata":
        pq.write_table(source.replace_schema_metadata(), source := tmp_path / "a.pq")
    elif storage_format != "arrow":
        getattr(data, f"to_{storage_format[2:]}")(source := tmp_path / storage_format)
    formula = "Surv(time, event) ~ site + arm + stage + band"
    pd.testing.assert_series_equal(fit_cox(source, formula).coef, fit_cox(data, formula).coef)


def test_preserves_polars_categories(cohort, tmp_path):
    frame = pl.from_pandas(cohort).with_columns(
        site=pl.Series(["2", "1", "10"] * 40, dtype=pl.Categorical),
        arm=pl.Series(["drug", "placebo"] * 60, dtype=pl.Enum(["placebo", "drug"])),
    )
    frame.write_parquet(tmp_path / "a.parquet")
    frame.write_ipc(tmp_path / "a.arrow")
    for source in (frame, frame.lazy(), tmp_path / "a.parquet", tmp_path / "a.arrow"):
        coefficient_names = list(fit_cox(source, "Surv(time, event) ~ site + arm").coef.index)
        assert coefficient_names == ["site[T.10]", "site[T.2]", "arm[T.drug]"]
