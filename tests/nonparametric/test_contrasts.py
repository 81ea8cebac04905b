"""Contrasts between curves, pseudo-values, and the scales of confidence intervals."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from tests.support.nonparametric_curves import POOLED_FORMULA, build_curve, simulate_clustered_rows
from tests.support.reference import REFERENCE_DIRECTORY, list_model_cases, read_case_data

VETERAN = pd.read_csv(REFERENCE_DIRECTORY / "models/data/veteran.csv")
MGUS = pd.read_csv(REFERENCE_DIRECTORY / "models/data/mgus2.csv")


@pytest.mark.parametrize("case", list_model_cases("rmst_difference"))
def test_rmst_difference_matches_survfit(case):
    curve = ar.curve(case["model"]["formula"], read_case_data(case))
    table = curve.contrast("rmst", times=case["model"]["tau"])
    expected = [case["expected"][name] for name in ("difference", "difference_se", "p_value")]
    np.testing.assert_allclose(table[["estimate", "std.error", "p.value"]], [expected], rtol=1e-7)


def test_ratio_matches_hand_derivation():
    # Survival at 2 is 1/2 in a and 3/4 in b. Greenwood's variances of its log are 1/4 and 1/12.
    data = {"time": [1, 2, 3, 4, 1, 3, 4, 5], "event": [1] * 8, "arm": list("aaaabbbb")}
    curve = ar.curve("Surv(time, event) ~ arm", data)
    ratio = curve.contrast("survival", times=2, scale="ratio").iloc[0]
    assert (ratio["strata"], ratio["reference"]) == ("arm=b", "arm=a")
    assert ratio["conf.high"] == pytest.approx(1.5 * np.exp(1.959964 / np.sqrt(3)))
    assert curve.contrast("survival", times=2, reference="b")["estimate"][0] == pytest.approx(-0.25)


@pytest.mark.parametrize("scale", ["difference", "ratio"])
@pytest.mark.parametrize(
    ("estimator", "kind"),
    [
        ("kaplan_meier", "survival"),
        ("kaplan_meier", "cumhaz"),
        ("kaplan_meier", "rmst"),
        ("aalen_johansen", "risk"),
        ("aalen_johansen", "rmtl"),
        ("turnbull", "rmst"),
    ],
)
def test_errors_with_shared_clusters_match_finite_differences(estimator, kind, scale):
    data = simulate_clustered_rows(120).assign(arm=np.arange(120) % 2)

    def compute_contrast(weights):
        curve = build_curve(
            estimator, data.assign(weight=weights), "arm", weights="weight", cluster="id"
        )
        return curve.contrast(kind, times=1.5, given=0.25, scale=scale)

    contrast = compute_contrast(data.weight)
    influences = [
        (
            compute_contrast(data.weight * (1 + 1e-4 * (data.id == label))).estimate
            - contrast.estimate
        )
        for label in data.id.unique()
    ]
    expected = np.linalg.norm(influences, axis=0) / 1e-4
    np.testing.assert_allclose(contrast["std.error"], expected, rtol=1e-3)


def test_contrasts_are_within_strata_from_common_start():
    data = VETERAN.assign(entry=np.where(VETERAN.trt == "standard", 0, 0.5))
    table = ar.curve("Surv(time, event) ~ trt + strata(prior)", data, entry="entry").contrast(
        "rmst", times=100
    )
    assert table["reference"].tolist() == ["trt=standard, prior=no", "trt=standard, prior=yes"]
    assert table["given"].tolist() == [0.5, 0.5]


def test_time_lost_matches_survfit():
    curve = ar.curve('Surv(time, cause != "censored") ~ 1', MGUS, cause="cause")
    table = curve.predict("rmtl", times=120)
    expected = [[37.3670114213, 1.18715247822], [4.0891384043, 0.48481116708]]
    np.testing.assert_allclose(table[["estimate", "std.error"]], expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("kind", "time", "expected"),
    [
        ("rmst", 100, [71.891790145, 100.197503572, 82.712775660]),
        ("survival", 200, [-0.0028410595503, 0.4957550144665, 0.2812648954780]),
    ],
)
def test_pseudo_values_match_r(kind, time, expected):
    table = ar.curve(POOLED_FORMULA, VETERAN).pseudo_values(kind, times=time)
    np.testing.assert_allclose(table["pseudo_value"][[0, 9, 13]], expected, rtol=1e-8)


def test_pseudo_values_without_censoring_are_outcomes():
    data = MGUS.query('cause != "censored"').assign(weight=lambda rows: rows.age / 7)
    curve = ar.curve("Surv(time, time > 0) ~ sex", data, cause="cause", weights="weight")
    for kind in ("risk", "rmtl"):
        table = curve.pseudo_values(kind, times=[60, 500])
        rows = data.loc[table["row"]].reset_index()
        outcomes = rows.time <= table.time if kind == "risk" else (table.time - rows.time).clip(0)
        expected = outcomes * (rows.cause == table.cause)
        np.testing.assert_allclose(table["pseudo_value"], expected, atol=1e-8)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [("kaplan_meier", "delayed entry"), ("right_truncated", "independent right censoring")],
)
def test_invalid_pseudo_values_raise(estimator, message):
    with pytest.raises(ar.ModelError, match=message):
        build_curve(estimator, simulate_clustered_rows()).pseudo_values("survival", times=1)


@pytest.mark.parametrize(
    ("conf_type", "lower", "upper", "median_upper"),
    [
        ("log", [0.34250853868, 0.0045900192554], [0.51011694109, 0.070658712309], 105),
        ("plain", [0.33474182896, 0], [0.50124718543, 0.042627148227], 103),
        ("logit", [0.3377744626, 0.0045377879409], [0.50280112046, 0.068711591748], 103),
        ("arcsin", [0.3363019978, 0.0017665877571], [0.50201784533, 0.050722103017], 103),
    ],
)
def test_interval_scales_match_survfit(conf_type, lower, upper, median_upper):
    curve = ar.curve(POOLED_FORMULA, VETERAN, conf_type=conf_type)
    bounds = curve.predict(times=[0, 100, 600])[["conf.low", "conf.high"]].T
    np.testing.assert_allclose(bounds, [[1, *lower], [1, *upper]], rtol=1e-8)
    assert curve.predict("median")[["conf.low", "conf.high"]].to_numpy().tolist() == [
        [52, median_upper]
    ]


def test_log_scale_applies_to_cumulative_incidence():
    curve = ar.curve('Surv(time, cause != "censored") ~ 1', MGUS, cause="cause", conf_type="log")
    table = curve.predict(times=120)
    expected = table.estimate * np.exp(1.959964 * table["std.error"] / table.estimate)
    np.testing.assert_allclose(table["conf.high"], expected)
