"""Categories and hive partitions on Dask, and the sockets of the cluster that atrisk starts."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import psutil
import pytest

import atrisk as ar
from atrisk.distributed.local_cluster import get_local_client

FORMULA = "Surv(time, event) ~ site + arm + year + ward"


@pytest.fixture
def cohort():
    rng = np.random.default_rng(0)
    row_count = 600
    return pd.DataFrame(
        {
            "time": rng.exponential(size=row_count),
            "event": rng.binomial(1, 0.7, row_count),
            "site": pd.Categorical(np.repeat([1, 2, 10], 200)),
            "arm": pd.Categorical.from_codes(np.arange(row_count) % 2, ["placebo", "drug"]),
            "year": rng.choice([1, 2, 5], row_count),
            "ward": rng.choice(["NA", "EU"], row_count),
        }
    )


def assert_same_fit(source, frame, formula=FORMULA):
    actual, expected = (ar.fit(formula, data, dist="exponential") for data in (source, frame))
    assert actual.n == expected.n
    pd.testing.assert_series_equal(actual.coef, expected.coef, atol=1e-7)


@pytest.mark.parametrize("partition_columns", [["site"], ["year", "ward"]])
def test_hive_partitions_keep_column_types(cohort, tmp_path, partition_columns):
    cohort.to_parquet(tmp_path, partition_cols=partition_columns)
    assert_same_fit(tmp_path, cohort)


@pytest.mark.slow
def test_hive_partitions_keep_text_codes_and_nulls(cohort, tmp_path):
    cohort["ward"] = cohort["ward"].map({"NA": "01", "EU": "1"}).mask(cohort.index < 5)
    cohort.to_parquet(tmp_path, partition_cols=["ward"])
    assert_same_fit(tmp_path, cohort, "Surv(time, event) ~ C(ward) + year")


@pytest.mark.slow
@pytest.mark.parametrize("partition_column", ["year", "arm"])
def test_reads_hive_partitions_written_by_polars(cohort, tmp_path, partition_column):
    frame = pl.from_pandas(cohort.astype({"site": int, "arm": str}))
    frame = frame.cast({"arm": pl.Enum(["placebo", "drug"])})
    frame.write_parquet(tmp_path, partition_by=partition_column)
    assert_same_fit(tmp_path, frame)


@pytest.mark.slow
def test_parquet_files_keep_categories(cohort, tmp_path):
    for start in (0, 200, 400):
        cohort[start : start + 200].to_parquet(tmp_path / f"{start}.parquet")
    for source in (tmp_path, tmp_path / "*.parquet", sorted(tmp_path.iterdir())):
        assert_same_fit(source, cohort)


def test_unifies_categories_that_differ_between_partitions(cohort):
    frame = dd.from_pandas(cohort.astype({"site": int}), 3).astype({"site": "category"})
    assert_same_fit(frame, cohort)


def test_local_cluster_listens_on_no_socket():
    def get_listening_addresses():
        connections = psutil.Process().net_connections("inet")
        return {entry.laddr for entry in connections if entry.status == psutil.CONN_LISTEN}

    addresses_before = get_listening_addresses()
    with get_local_client.__wrapped__() as client, client.cluster:
        assert client.submit(abs, -2).result() == 2
        assert get_listening_addresses() <= addresses_before
