"""The sorted and sparse partial likelihoods equal the general one."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from atrisk.formula import model_matrix
from atrisk.models.cox import estimation
from atrisk.models.cox.partial_likelihood import PartialLikelihood
from atrisk.models.cox.sorted_likelihood import SortedPartialLikelihood
from atrisk.models.cox.sparse_likelihood import SparsePartialLikelihood
from atrisk.numerics import threads


def simulate_sites(row_count, site_count, decimals=12, seed=0):
    """Return right-censored rows with a factor "site", and times rounded to `decimals` places."""
    rng = np.random.default_rng(seed)
    site_codes = rng.integers(site_count, size=row_count)
    x = rng.normal(size=row_count)
    time = 0.1 + rng.exponential(size=row_count) / np.exp(0.5 * x + np.sin(site_codes) / 2)
    columns = {
        "time": time.round(decimals),
        "event": rng.uniform(size=row_count) < 0.7,
        "entry": time * rng.uniform(0, 0.4, row_count),
        "x": x,
        "year": rng.integers(2000, 2010, row_count),
        "arm": rng.integers(2, size=row_count),
        "count": rng.integers(1, 4, row_count),
        "site": [f"s{code}" for code in site_codes],
    }
    return pd.DataFrame(columns)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("decimals", [1, 3, 12])
def test_sorted_likelihood_equals_general_one_across_chunks(monkeypatch, ties, decimals):
    monkeypatch.setattr(threads, "MIN_THREADED_ELEMENT_COUNT", 1)
    data = simulate_sites(20_000, 3, decimals)
    data["time"] *= 1 + 1e-13 * (data.index % 7)  # still tied
    formula = "Surv(time, event) ~ x + site + offset(arm)"
    fit = ar.fit(formula, data, dist="cox", ties=ties, weights="count")
    state = fit.get_training_state()
    likelihood = state.problem.objective
    general_likelihood = PartialLikelihood(
        state.dataset, state.designs["linear"].matrix[1:], ties.capitalize()
    )
    assert isinstance(likelihood, SortedPartialLikelihood)
    point = np.array([0.3, -0.2, 0.1])
    for actual, expected in zip(likelihood(point), general_likelihood(point), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-9)


@pytest.mark.parametrize("options", [{}, {"entry": "entry"}])
def test_subsampled_optimisation_reaches_the_maximum(monkeypatch, options):
    data = simulate_sites(20_000, 3, decimals=3)
    arguments = "Surv(time, event) ~ exp(x) + site", data
    expected_table = ar.fit(*arguments, dist="cox", **options).tidy()
    monkeypatch.setattr(estimation, "_SUBSAMPLE_SIZE", 2_000)
    table = ar.fit(*arguments, dist="cox", **options).tidy()
    pd.testing.assert_frame_equal(table, expected_table, rtol=1e-4)  # the subsample tolerance


@pytest.mark.parametrize(
    ("terms", "decimals", "options"),
    [
        ("x + site + year", 12, {}),
        ("x * arm + C(site)", 1, {"weights": "count"}),
        ("site + x + strata(year)", 2, {"entry": "entry", "robust": True}),
        ("site + offset(8 * x) + strata(arm)", 2, {"entry": "entry", "ties": "breslow"}),
    ],
)
def test_sparse_fit_equals_dense_fit(monkeypatch, terms, decimals, options):
    data = simulate_sites(1_500, 40, decimals)
    data["event"] &= data.site != "s7"
    formula = f"Surv(time, event) ~ {terms}"
    dense_fit = ar.fit(formula, data, dist="cox", **options)
    dense_predictions = dense_fit.predict(data[:40], times=1)
    monkeypatch.setattr(model_matrix, "MIN_SPARSE_ELEMENT_COUNT", 1)
    fit = ar.fit(formula, data, dist="cox", **options)
    assert isinstance(fit.get_training_state().problem.objective, SparsePartialLikelihood)
    assert fit.loglik == pytest.approx(dense_fit.loglik, abs=1e-6)
    pd.testing.assert_frame_equal(fit.tidy(), dense_fit.tidy(), rtol=1e-5, atol=1e-6)
    pd.testing.assert_frame_equal(fit.predict(data[:40], times=1), dense_predictions, atol=1e-6)


def test_sparse_columns_work_in_other_models_and_methods(monkeypatch):
    data = simulate_sites(1_000, 35)
    formula = "Surv(time, event) ~ x + site"

    def compute_tables():
        fit = ar.fit(formula, data, dist="cox")
        return [
            fit.check().table,
            fit.anova(test="lr"),
            fit.residuals("schoenfeld"),
            fit.contrast({"x": 1}, {"x": 0}, times=1),
            ar.fit(formula, data).predict(data[:5], times=1),
        ]

    dense_tables = compute_tables()
    monkeypatch.setattr(model_matrix, "MIN_SPARSE_ELEMENT_COUNT", 1)
    for table, dense_table in zip(compute_tables(), dense_tables, strict=True):
        pd.testing.assert_frame_equal(table, dense_table, atol=1e-6)


def test_summary_of_many_levels_needs_no_dense_matrix():
    data = simulate_sites(30_000, 200, decimals=2)
    tracemalloc.start()
    ar.fit("Surv(time, event) ~ x + site", data, dist="cox", entry="entry").summary()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 30_000 * 200 * 8 / 2
