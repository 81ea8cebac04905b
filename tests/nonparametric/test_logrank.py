"""The log-rank test, with model-based and robust variances."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from tests.support.nonparametric_curves import (
    POOLED_FORMULA,
    add_weights_and_entry_times,
    build_curve,
    simulate_clustered_rows,
)
from tests.support.reference import R_SURVIVAL_RESULTS, read_reference_dataset

pytestmark = pytest.mark.filterwarnings("ignore::atrisk.EmptyRiskSetWarning")


@pytest.mark.parametrize(
    ("reference_key", "formula_terms"),
    [("logrank", "ecog"), ("logrank_strata", "ecog + strata(sex)")],
)
def test_statistic_matches_r(lung, reference_key, formula_terms):
    logrank = ar.curve(f"Surv(time, event) ~ {formula_terms}", lung).logrank()
    assert logrank.statistic == pytest.approx(R_SURVIVAL_RESULTS[reference_key])
    assert logrank.df == 3


def test_statistic_with_delayed_entry_matches_r():
    curve = ar.curve(
        "Surv(time, event) ~ sex", read_reference_dataset("channing")[::3], entry="entry"
    )
    assert curve.logrank().statistic == pytest.approx(R_SURVIVAL_RESULTS["logrank_entry"])


def test_rejects_single_group(lung):
    with pytest.raises(ar.ModelError, match="compares groups"):
        ar.curve(POOLED_FORMULA, lung).logrank()


@pytest.mark.parametrize("estimator", ["kaplan_meier", "turnbull"])
def test_statistic_is_invariant_to_duplicating_rows_within_clusters(estimator):
    data = simulate_clustered_rows(200).assign(id=lambda frame: frame.index)
    original_test, duplicated_row_test = (
        build_curve(estimator, frame, "arm + strata(site)", cluster="id").logrank()
        for frame in (data, pd.concat([data] * 3))
    )
    assert duplicated_row_test.statistic == pytest.approx(original_test.statistic)


@pytest.mark.parametrize("estimator", ["kaplan_meier", "turnbull"])
def test_robust_statistic_approximates_model_based_statistic_in_large_sample(estimator):
    data = simulate_clustered_rows(4000).assign(group=lambda frame: frame.id % 3)
    model_based_test, robust_test = (
        build_curve(estimator, data, "group + strata(site)", robust=is_robust).logrank()
        for is_robust in (False, True)
    )
    assert robust_test.statistic == pytest.approx(model_based_test.statistic, rel=0.1)
    assert robust_test.df == 2


@pytest.mark.parametrize("estimator", ["kaplan_meier", "turnbull"])
def test_small_group_with_no_events_is_not_significant(estimator):
    # 10 of 100 rows have an event in one group, and 0 of 10 in the other: Fisher's p is 0.6.
    event = np.arange(110) < 10
    data = {"time": 1, "event": event, "entry": 0, "arm": np.arange(110) >= 100}
    data |= {"lower": 1 - event, "upper": np.where(event, 1, np.inf)}
    assert build_curve(estimator, pd.DataFrame(data), "arm", robust=True).logrank().p_value > 0.2


def test_robust_statistic_approximates_r_robust_score_test(eyes):
    # coxph(..., cluster=id, ties="breslow")$rscore, which has no small-sample corrections.
    data = add_weights_and_entry_times(eyes)
    formula = "Surv(time, event) ~ treated + strata(type)"
    logrank = ar.curve(formula, data, weights="weight", cluster="id").logrank()
    assert logrank.statistic == pytest.approx(26.190133, rel=0.05)


@pytest.mark.slow
def test_weighted_logrank_has_nominal_size():
    rng = np.random.default_rng(0)
    p_values = []
    for _ in range(600):
        time = rng.exponential(size=100)
        data = {"time": time.clip(0, 2), "event": time < 2, "arm": np.arange(100) % 2}
        data["weight"] = rng.lognormal(size=100)
        curve = ar.curve("Surv(time, event) ~ arm", data, weights="weight")
        p_values.append(curve.logrank().p_value)
    assert 0.03 < np.mean(np.array(p_values) < 0.05) < 0.07
