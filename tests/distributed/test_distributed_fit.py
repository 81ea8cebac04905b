"""Fits to partitioned data on Dask, compared with fits to the same data in memory."""

import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from atrisk.distributed import partitions, pilot
from atrisk.distributed.dataset import DistributedDataset
from tests.support.random_effect_data import simulate_random_effect_data

LOOPBACK_OPTIONS = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture(autouse=True)
def _use_small_chunks(monkeypatch):
    monkeypatch.setattr(pilot, "_PILOT_ROWS", 300)
    monkeypatch.setattr(partitions, "_CHUNK_ROWS", 400)


@pytest.fixture
def data():
    """Simulated clustered data, sorted so that clusters span partitions.

    The first partition has no events, and only the last has site "c".
    """
    rows = simulate_random_effect_data(0, 500, max_entry_time=0.05)
    rows = rows.sort_values("event", ignore_index=True)
    rows["site"] = np.where(rows.index > len(rows) - 150, "c", np.where(rows["id"] % 2, "a", "b"))
    rows.loc[rows.index[-40::8], "event"] = 0
    rows.loc[[5, 700], "x"] = np.nan
    return rows.assign(event=rows["event"] + 1, w=1.0 + rows["id"] % 3)


def assert_same_fit(actual, expected):
    assert (actual.census, actual.n_params) == (expected.census, expected.n_params)
    assert actual.loglik == pytest.approx(expected.loglik, abs=1e-8)
    np.testing.assert_allclose(actual.estimates, expected.estimates, rtol=1e-8, atol=1e-8)
    np.testing.assert_allclose(actual.covariance, expected.covariance, rtol=1e-8, atol=1e-8)


def build_slow_test_case(*arguments):
    return pytest.param(*arguments, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("x + site", {"entry": "entry", "cluster": "id"}),
        build_slow_test_case(
            "x + site + (1 | id)", {"frailty": "gamma", "scale": "ph", "weights": "w"}
        ),
        build_slow_test_case("x * site + I(x > 1)", {"dist": "spline"}),
        build_slow_test_case(
            "x + strata(site)", {"copula": "clayton", "cluster": "id", "dependence": "~ w"}
        ),
        build_slow_test_case("x + site + (1 | id)", {}),
    ],
)
def test_partitioned_fit_equals_in_memory_fit(data, terms, options):
    formula = f"Surv(time, event) ~ {terms}"
    actual, expected = (
        ar.fit(formula, frame, **options) for frame in (dd.from_pandas(data, 5), data)
    )
    assert_same_fit(actual, expected)
    pd.testing.assert_frame_equal(*(fit.predict(data[-2:], times=1) for fit in (actual, expected)))
    assert actual.contributions()["loglik"].sum() == pytest.approx(actual.loglik)


def test_parquet_fit_saves_and_reports_but_rejects_row_diagnostics(data, tmp_path):
    for index, start in enumerate(range(0, len(data), 700)):
        data[start : start + 700].to_parquet(tmp_path / f"{index}.parquet")
    data[:3].assign(site="").to_parquet(tmp_path / "incomplete.parquet")
    formula = "Surv(time, event) ~ x + site"
    all_rows = pd.concat([data, data[:3].assign(site="")])
    for files in (tmp_path, tmp_path / "*.parquet", sorted(tmp_path.iterdir())):
        assert_same_fit(fit := ar.fit(formula, files), ar.fit(formula, all_rows))
    assert "5 more left out for missing values in x (2), site (3)" in fit.summary()
    with pytest.raises(ar.ModelError, match="rows in memory"):
        fit.residuals()
    assert all("rows in memory" in finding for finding in fit.check().table["finding"][1:])
    fit.save(tmp_path / "fit.json")
    assert ar.load(tmp_path / "fit.json").coef.equals(fit.coef)
    fit.report(tmp_path / "fit.html")
    assert f"{fit.n:,} rows" in (tmp_path / "fit.html").read_text()


def test_partitioned_model_comparison_equals_in_memory_comparison(data):
    def fit_with_terms(terms, rows, partition_count=0):
        rows = dd.from_pandas(rows, partition_count) if partition_count else rows
        return ar.fit(f"Surv(time, event) ~ {terms}", rows)

    data = data.dropna()
    reduced_fit = fit_with_terms("x", data[::-1].reset_index(), 2)
    full_fit = fit_with_terms("x + site", data, 5)
    expected = fit_with_terms("x", data), fit_with_terms("x + site", data)
    pd.testing.assert_frame_equal(ar.compare(reduced_fit, full_fit), ar.compare(*expected))
    for pair in ((reduced_fit, full_fit), (expected[0], full_fit)):
        assert ar.lrtest(*pair).statistic == pytest.approx(ar.lrtest(*expected).statistic, 1e-8)
    with pytest.raises(ar.ModelError, match="different records"):
        ar.compare(full_fit, fit_with_terms("x", data.replace(data["time"].max(), 9.0)))
    with pytest.raises(ar.ModelError, match="name every term"):
        ar.lrtest(fit_with_terms("w", data), full_fit)
    with pytest.raises(ar.ModelError, match="not a special case"):
        ar.lrtest(fit_with_terms("x", data.assign(x=data["w"])), full_fit)


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("scale(x)", {}, "depend on all the rows"),
        ("I(x > np.median(x))", {}, "depend on all the rows"),
        ("site + offset(x - np.mean(x))", {}, "depend on all the rows"),
        ("x", {"dist": "cox"}, "in memory"),
        ("sit", {}, "Did you mean 'site'"),
        ("x", {"entry": "late"}, r"end at or before entry.\n  row 1234"),
    ],
)
def test_rejects_unsupported_models_and_invalid_data(data, terms, options, message):
    data["late"] = np.where(data.index == 1234, 99.0, 0.0)
    with pytest.raises(ar.AtriskError, match=message):
        ar.fit(f"Surv(time, event) ~ {terms}", dd.from_pandas(data, 3), **options)


@pytest.mark.slow
def test_fit_is_unchanged_when_one_worker_is_removed(data, monkeypatch):
    formula = "Surv(time, event) ~ x + site + (1 | id)"
    options = {"frailty": "gamma"}
    with distributed.Client(n_workers=2, threads_per_worker=1, **LOOPBACK_OPTIONS) as client:
        worker_counts = []
        map_datasets = DistributedDataset.map_datasets

        def map_and_remove_worker(*arguments):
            worker_counts.append(len(client.nthreads()))
            if len(worker_counts) == 3:
                keys_by_worker = client.has_what()
                worker_with_most_keys = max(
                    keys_by_worker, key=lambda worker: len(keys_by_worker[worker])
                )
                client.sync(
                    client.cluster.scheduler.remove_worker,
                    worker_with_most_keys,
                    stimulus_id="lost",
                )
            return map_datasets(*arguments)

        monkeypatch.setattr(DistributedDataset, "map_datasets", map_and_remove_worker)
        actual = ar.fit(formula, dd.from_pandas(data, 5), **options)
    assert (worker_counts[0], worker_counts[3]) == (2, 1)
    assert_same_fit(actual, ar.fit(formula, data, **options))


@pytest.mark.slow
def test_ltmle_jackknife_runs_on_dask_cluster():
    import joblib

    study = ar.Study(
        ar.datasets.load("feedback"),
        baseline=["W1"],
        covariates=[["L0"]],
        treatment=["A0"],
        censoring=["C1"],
        outcome="Y1",
    )
    options = {"regimes": {"always": 1}, "variance": "jackknife"}
    with distributed.Client(processes=False, **LOOPBACK_OPTIONS) as client:
        with joblib.parallel_config(backend="dask"):
            actual = ar.ltmle(study, n_jobs=-1, **options)
        assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > 0
    assert actual.se["always"] == pytest.approx(ar.ltmle(study, **options).se["always"])
