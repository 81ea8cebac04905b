"""Nonparametric curves with sampling weights, frequency weights and clusters."""

import pickle

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from tests.support.nonparametric_curves import (
    ESTIMATORS,
    POOLED_FORMULA,
    add_weights_and_entry_times,
    build_curve,
    simulate_clustered_rows,
)

pytestmark = pytest.mark.filterwarnings("ignore::atrisk.EmptyRiskSetWarning")


def predict_all_kinds(curve):
    """Return all of `curve`'s predictions that have standard errors, at two times.

    Each kind is predicted unconditionally and conditional on survival to time 0.5.
    """
    kinds = ["risk"] if hasattr(curve, "causes") else ["survival", "cumhaz", "rmst"]
    return pd.concat(
        curve.predict(kind, times=[1, 1.5], given=given) for kind in kinds for given in (0, 0.5)
    )


# From survival 3.8-12: survfit(..., robust=TRUE), with the same weights= and cluster=.
@pytest.mark.parametrize(
    ("options", "survival_errors", "cumhaz_errors"),
    [
        ({"weights": "weight"}, [0.019087003, 0.025679294], [0.022571995, 0.040719907]),
        ({"cluster": "id"}, [0.018467762, 0.027759437], [0.021628769, 0.043418612]),
        (
            {"weights": "weight", "cluster": "id", "entry": "entry"},
            [0.033480128, 0.033159681],
            [0.044939066, 0.059874054],
        ),
    ],
)
def test_robust_standard_errors_match_r(eyes, options, survival_errors, cumhaz_errors):
    curve = ar.curve(POOLED_FORMULA, add_weights_and_entry_times(eyes), **options)
    for kind, expected in [("survival", survival_errors), ("cumhaz", cumhaz_errors)]:
        actual = curve.predict(kind, times=[10, 40])["std.error"]
        np.testing.assert_allclose(actual, expected, rtol=1e-7)


def test_robust_aalen_johansen_matches_r(eyes):
    data = add_weights_and_entry_times(eyes)
    curve = ar.curve(f"{POOLED_FORMULA} + cluster(id)", data, weights="weight", cause="type")
    expected = [
        [0.066855052, 0.160711776, 0.090849906, 0.211635754],
        [0.01416488, 0.022007567, 0.015101947, 0.025901834],
    ]
    actual = curve.predict(times=[10, 40])[["estimate", "std.error"]]
    np.testing.assert_allclose(actual.T, expected, rtol=1e-7)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_standard_errors_match_finite_difference_jackknife(estimator):
    data = simulate_clustered_rows()

    def predict_reweighted(weight_factors):
        reweighted_data = data.assign(weight=data.weight * weight_factors)
        return predict_all_kinds(
            build_curve(estimator, reweighted_data, weights="weight", cluster="id")
        )

    step_size = 1e-3
    weight_perturbations = [step_size * (data.id == cluster_id) for cluster_id in range(12)]
    prediction_differences = [
        predict_reweighted(1 + perturbation).estimate
        - predict_reweighted(1 - perturbation).estimate
        for perturbation in weight_perturbations
    ]
    expected = np.linalg.norm(prediction_differences, axis=0) / (2 * step_size)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(predict_reweighted(1)["std.error"], expected, rtol=1e-4)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_results_are_invariant_to_scale_of_sampling_weights(estimator):
    data = simulate_clustered_rows(200)
    small_weight_curve, large_weight_curve = (
        build_curve(estimator, data.assign(weight=scale * data.weight), "arm", weights="weight")
        for scale in (1e-7, 1e5)
    )
    pd.testing.assert_frame_equal(small_weight_curve.tidy(), large_weight_curve.tidy(), rtol=1e-6)
    pd.testing.assert_frame_equal(
        predict_all_kinds(small_weight_curve), predict_all_kinds(large_weight_curve), rtol=1e-6
    )
    assert small_weight_curve.summary().sections[1:] == large_weight_curve.summary().sections[1:]


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_tidy_matches_prediction_at_single_time(estimator):
    curve = build_curve(estimator, simulate_clustered_rows(300), weights="weight", cluster="id")
    row = curve.tidy().iloc[3]
    assert curve.predict(times=row.time)["std.error"][0] == pytest.approx(row["std.error"])


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_pickle_round_trip_preserves_curve(estimator):
    curve = build_curve(estimator, simulate_clustered_rows(), "arm", weights="weight", cluster="id")
    expected = curve.tidy()
    restored_curve = pickle.loads(pickle.dumps(curve))
    pd.testing.assert_frame_equal(restored_curve.tidy(), expected)
    assert str(restored_curve) == str(curve)


@pytest.mark.parametrize("estimator", ["kaplan_meier", "turnbull"])
@pytest.mark.parametrize("options", [{"robust": True}, {"cluster": "id"}])
def test_robust_frequency_weights_equal_repeated_rows(estimator, options):
    data = simulate_clustered_rows().assign(weight=lambda frame: np.ceil(frame.weight))
    weighted_curve = build_curve(
        estimator, data, "arm", weights="weight", weight_type="frequency", **options
    )
    repeated_row_curve = build_curve(
        estimator, data.loc[data.index.repeat(data.weight)], "arm", **options
    )
    pd.testing.assert_frame_equal(weighted_curve.tidy(), repeated_row_curve.tidy(), rtol=1e-6)
    assert weighted_curve.logrank().statistic == pytest.approx(
        repeated_row_curve.logrank().statistic
    )


def test_weight_type_overrides_default(lung):
    data = lung.assign(weight=4)
    unweighted_predictions = ar.curve(POOLED_FORMULA, data).predict(times=300)
    frequency_weighted_predictions = ar.curve(POOLED_FORMULA, data, weights="weight").predict(
        times=300
    )
    sampling_curve = ar.curve(POOLED_FORMULA, data, weights="weight", weight_type="sampling")
    assert frequency_weighted_predictions["std.error"][0] == pytest.approx(
        unweighted_predictions["std.error"][0] / 2
    )
    pd.testing.assert_frame_equal(sampling_curve.predict(times=300), unweighted_predictions)
    assert "Sampling weights" in sampling_curve.summary()


def test_standard_errors_are_accurate_when_weights_span_many_orders_of_magnitude():
    data = simulate_clustered_rows(2000)
    data["weight"] *= 10.0 ** (-2 * data.time)
    curve = build_curve("kaplan_meier", data, weights="weight")
    table = curve.tidy().dropna()
    expected = [curve.predict(times=time)["std.error"].item() for time in table.time]
    np.testing.assert_allclose(table["std.error"], expected, rtol=1e-7)


@pytest.mark.parametrize(
    "estimator", ["kaplan_meier", "aalen_johansen", "copula_graphic", "turnbull"]
)
def test_group_with_no_events_has_zero_risk(estimator):
    data = simulate_clustered_rows().eval("group = ~event & (arm == 1)")
    curve = build_curve(estimator, data, "group", weights="weight", cluster="id")
    last_row = curve.predict("risk", times=[0.5, 1]).iloc[-1]
    assert last_row[["estimate", "std.error"]].tolist() == [0, 0]
    assert "group=1" in curve.summary()


def test_group_with_one_cluster_has_no_standard_error():
    data = simulate_clustered_rows().assign(group=lambda frame: frame.id == 0)
    table = ar.curve("Surv(time, event) ~ group", data, cluster="id").predict(times=1)
    assert table["std.error"].isna().tolist() == [False, True]


def test_splitting_follow_up_into_start_stop_rows_preserves_curve(lung):
    data = lung.assign(id=lung.index, start=0.0, weight=lung.age / 7)
    follow_up_halves = [data.assign(time=data.time / 2, event=0), data.assign(start=data.time / 2)]
    actual = ar.curve(
        "Surv(start, time, event) ~ sex",
        pd.concat(follow_up_halves),
        weights="weight",
        cluster="id",
    )
    expected = ar.curve("Surv(time, event) ~ sex", data, weights="weight")
    times = [99, 400]
    pd.testing.assert_frame_equal(actual.predict(times=times), expected.predict(times=times))
    assert actual.logrank().statistic == pytest.approx(expected.logrank().statistic)
