"""Cox predictions for many rows use interpolation and bisection, and equal the direct results."""

import functools

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from atrisk.models.cox import rmst_interpolation
from atrisk.models.cox.stratum_batch import StratumBatch

FIT_OPTIONS = {
    "model_based": {},
    "robust": {"weights": "weight", "cluster": "id", "entry": "entry"},
    "frailty": {"frailty": "gamma", "cluster": "id"},
}


def simulate_rows(row_count):
    """Return rows with tied times, two strata and hazard ratios of up to about exp(10)."""
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, row_count))
    cluster = np.arange(row_count) // 4
    event_time = rng.exponential(size=row_count) / np.exp(1.5 * x + cluster % 2)
    time = np.ceil(200 * np.minimum(event_time, 3)) / 200
    columns = {"time": time, "event": event_time < 3, "x": x, "z": z, "id": cluster}
    return pd.DataFrame(columns).assign(
        arm=z > 1, weight=rng.uniform(0.5, 2, row_count), entry=time * (z < -1) / 2
    )


ROWS = simulate_rows(500)


@functools.cache
def get_fit(name):
    return ar.fit("Surv(time, event) ~ x + z + strata(arm)", ROWS, dist="cox", **FIT_OPTIONS[name])


@pytest.mark.parametrize("name", FIT_OPTIONS)
@pytest.mark.parametrize("given", [0, 0.3])
def test_interpolated_rmst_equals_direct_sums(name, given, monkeypatch):
    fit = get_fit(name)

    def compute_tables():
        options = {"times": [0.3, 2], "given": given}
        return fit.predict(ROWS, "rmst", **options), fit.standardise(ROWS, "rmst", **options)

    interpolated_tables = compute_tables()
    monkeypatch.setattr(rmst_interpolation, "_INTERPOLATION_TOLERANCE", -1)  # every check fails
    for actual, expected in zip(interpolated_tables, compute_tables(), strict=True):
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-9, atol=1e-13)


def test_rmst_evaluates_few_curves(monkeypatch):
    curve_counts = []
    differentiate_rmst = StratumBatch.differentiate_rmst

    def count_curves(batch, horizon):
        curve_counts.append(len(batch.relative_risks))
        return differentiate_rmst(batch, horizon)

    monkeypatch.setattr(StratumBatch, "differentiate_rmst", count_curves)
    get_fit("model_based").predict(simulate_rows(20_000), "rmst", times=2)
    assert sum(curve_counts) < 20_000 / 20


@pytest.mark.parametrize("name", FIT_OPTIONS)
def test_quantiles_are_the_first_crossings_of_the_confidence_band(name):
    fit = get_fit(name)
    rows = ROWS.query("~arm").head(150)
    times = np.unique(ROWS.query("~arm and event and time > 0.1").time)
    risks = fit.predict(rows, "risk", times=times, given=0.1)
    for probability in (0.02, 0.5, 0.9):
        quantiles = fit.predict(rows, "quantile", p=probability, given=0.1)
        for quantile_column, risk_column in [
            ("estimate", "estimate"),
            ("conf.low", "conf.high"),
            ("conf.high", "conf.low"),
        ]:
            crossing_times = risks.time.where(risks[risk_column] >= probability)
            expected = crossing_times.groupby(risks.row, sort=False).min()
            np.testing.assert_allclose(quantiles[quantile_column], expected)
