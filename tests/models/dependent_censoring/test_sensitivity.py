"""Sensitivity analysis over Kendall's tau between event and dropout."""

import json

import jax
import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from atrisk.nonparametric.censoring_families import _solve_for_theta
from tests.support.dependent_censoring import (
    EVENT_LOG_HAZARD_RATIO,
    JOINT_FIT_OPTIONS,
    simulate_dropout_trial,
)
from tests.support.reference import ESTIMATE_AND_INTERVAL_COLUMNS

FORMULA = "Surv(time, event) ~ x"


@pytest.fixture(scope="module")
def data():
    return simulate_dropout_trial(0, 2000, max_entry_time=0.4)


def test_finds_tipping_point_without_recompiling(data):
    # The offset removes the true effect, which leaves only the bias of assuming independence.
    formula = f"{FORMULA} + offset(shift)"
    offset_data = data.assign(shift=EVENT_LOG_HAZARD_RATIO * data.x)
    _solve_for_theta.cache_clear()  # a memoised theta would leave its solver uncompiled
    warmup_fit = ar.fit(formula, offset_data, tau=0.3, **JOINT_FIT_OPTIONS)
    warmup_fit.standardise(offset_data[:5], times=1)
    compilation_events = []

    def record_compilation(event, *_, **__):
        if "jaxpr_to_mlir" in event:
            compilation_events.append(event)

    times = [0.5, 1]
    jax.monitoring.register_event_duration_secs_listener(record_compilation)
    result = ar.sensitivity(formula, offset_data, taus=[0.2, 0.5], times=times, **JOINT_FIT_OPTIONS)
    jax.monitoring.unregister_event_duration_listener(record_compilation)
    assert not compilation_events
    assert result.table["tau"].tolist() == [0, 0.2, 0.5]

    ((term, tau, conclusion_before, conclusion_after),) = result.tipping.to_numpy()
    assert (term, conclusion_before, conclusion_after) == (
        "x",
        "above 0",
        "not distinguishable from 0",
    )
    tipping_point_fit = ar.fit(formula, offset_data, tau=tau, **JOINT_FIT_OPTIONS)
    assert tipping_point_fit.confint().iloc[0, 0] == pytest.approx(0, abs=1e-3)
    assert f"at a tau of {tau:.2f}" in result.summary()

    fixed_tau_fit = ar.fit(FORMULA, data, tau=0.5, **JOINT_FIT_OPTIONS)
    expected = fixed_tau_fit.standardise(data, times=times, given=data.entry.min())
    np.testing.assert_allclose(
        result.curves.query("tau == 0.5")[ESTIMATE_AND_INTERVAL_COLUMNS],
        expected[ESTIMATE_AND_INTERVAL_COLUMNS],
        1e-5,
    )
    assert result.curves.query("time == 1")["estimate"].is_monotonic_decreasing
    assert len(json.loads(json.dumps(result.to_dict()))["curves"]) == 6


def test_ignores_factor_level_present_only_in_dropped_rows(data):
    complete_data = data.assign(x=np.where(data.x > data.x.mean(), "high", "low"))
    # The row labels of the incomplete rows are duplicates.
    data_with_incomplete_rows = pd.concat(
        [complete_data[:3].assign(x="other", time=np.nan), complete_data]
    )
    actual, expected = (
        ar.sensitivity(FORMULA, frame, taus=[0], times=1, **JOINT_FIT_OPTIONS).curves
        for frame in (data_with_incomplete_rows, complete_data)
    )
    pd.testing.assert_frame_equal(actual, expected)
