"""Fleming-Harrington, trend and pairwise log-rank tests."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from tests.support.nonparametric_curves import simulate_clustered_rows
from tests.support.reference import REFERENCE_DIRECTORY, list_model_cases, read_case_data

VETERAN = pd.read_csv(REFERENCE_DIRECTORY / "models/data/veteran.csv")
CELL_TYPE_FORMULA = "Surv(time, event) ~ celltype"


@pytest.mark.parametrize("case", list_model_cases("weighted_logrank"))
def test_weighted_test_matches_survdiff(case):
    model = case["model"]
    curve = ar.curve(model["formula"], read_case_data(case))
    test = curve.logrank(rho=model["rho"], gamma=model["gamma"])
    expected = [case["expected"][name] for name in ("statistic", "df", "p_value")]
    assert test[1:] == pytest.approx(expected, rel=1e-7)


def test_late_weights_match_hand_derivation():
    # Events alternate a, b, a, b, so the weights 1 - S(t-) are 0, 1/4, 1/2 and 3/4.
    # Score of a: (0 - 1/3) / 4 + (1 - 1/2) / 2 = 1/6. Variance: (2/9) / 16 + (1/4) / 4 = 11/144.
    data = {"time": [1, 2, 3, 4], "event": [1] * 4, "arm": list("abab")}
    test = ar.curve("Surv(time, event) ~ arm", data).logrank(gamma=1)
    assert test.statistic == pytest.approx(4 / 11)


def test_robust_weighted_test_approaches_hypergeometric_test():
    rng = np.random.default_rng(0)
    data = {"time": rng.exponential(size=4000), "event": rng.random(4000) < 0.7}
    data["arm"] = rng.integers(3, size=4000)
    robust_test, classical_test = (
        ar.curve("Surv(time, event) ~ arm", data, robust=robust).logrank(rho=1, gamma=1)
        for robust in (True, False)
    )
    assert robust_test.statistic == pytest.approx(classical_test.statistic, rel=0.05)


def test_early_death_of_only_entrant_does_not_zero_weights():
    data = VETERAN.assign(entry=0.5)
    early_row = data.head(1).assign(entry=0.1, time=0.5)
    tests = [
        ar.curve(CELL_TYPE_FORMULA, rows, entry="entry").logrank(rho=1)
        for rows in (data, pd.concat([early_row, data]))
    ]
    assert tests[1].statistic == pytest.approx(tests[0].statistic)


def test_trend_is_cox_score_test_of_group_scores():
    # Doses 0, 1 and 3 fail in that order. The score is (0 - 4/3) + (1 - 2) = -7/3, and its
    # variance is that of the doses at risk: 14/9 + 1 = 23/9.
    curve = ar.curve(
        "Surv(time, event) ~ dose", {"time": [1, 2, 3], "event": [1] * 3, "dose": [0, 1, 3]}
    )
    assert curve.logrank(trend=[0, 1, 3])[1:3] == pytest.approx((49 / 23, 1))
    assert curve.logrank(trend={3: 3, "dose=1": 1, 0: 0}) == curve.logrank(trend=[0, 1, 3])
    assert curve.logrank(trend=True) == curve.logrank(trend=[5, 6, 7])


@pytest.mark.parametrize("response", ["Surv(time, event)", "Interval(lower, upper)"])
def test_pairwise_tests_equal_stratified_tests_of_subsets(response):
    data = simulate_clustered_rows(150).assign(arm=np.arange(150) % 3, site=np.arange(150) % 2)
    formula = f"{response} ~ arm + strata(site)"
    table = ar.curve(formula, data, entry="entry", cluster="id").pairwise_logrank()
    expected = [
        ar.curve(formula, data[data.arm != omitted_arm], entry="entry", cluster="id").logrank()
        for omitted_arm in (2, 1, 0)
    ]
    assert table["statistic"].tolist() == pytest.approx([test.statistic for test in expected])


def test_adjusted_p_values_follow_their_definitions():
    curve = ar.curve(CELL_TYPE_FORMULA, VETERAN)
    holm, bonferroni, bh = (
        curve.pairwise_logrank(adjust=adjust).sort_values("p.value")
        for adjust in ("holm", "bonferroni", "bh")
    )
    p = holm["p.value"].tolist()
    expected_holm = [min(max(p[j] * (6 - j) for j in range(i + 1)), 1) for i in range(6)]
    expected_bh = [min(p[j] * 6 / (j + 1) for j in range(i, 6)) for i in range(6)]
    np.testing.assert_allclose(holm["adj.p.value"], expected_holm)
    np.testing.assert_allclose(bh["adj.p.value"], expected_bh)
    np.testing.assert_allclose(bonferroni["adj.p.value"], np.minimum(np.multiply(p, 6), 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rho": -1}, "rho takes finite numbers"),
        ({"trend": [1, 2]}, "a finite score for each of the 4 groups"),
        ({"trend": {"adeno": 1, "large": 2}}, "a finite score for each"),
        ({"trend": {"small": 1}}, "trend names no group"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(ar.ModelError, match=message):
        ar.curve(CELL_TYPE_FORMULA, VETERAN).logrank(**options)


def test_turnbull_curve_rejects_weights():
    curve = ar.curve("Interval(lower, upper) ~ I(id > 5)", simulate_clustered_rows())
    with pytest.raises(ar.ModelError, match="need a Kaplan-Meier curve"):
        curve.logrank(rho=1)
