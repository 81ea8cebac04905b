"""The estimators against hand derivations and simulated true values."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import atrisk as ar
from tests.support.causal_cohorts import (
    GOOD_OVERLAP,
    STATIC_REGIMES,
    SURVIVAL_OUTCOME,
    CohortProcess,
    expand_counts,
    run_all_estimators,
)
from tests.support.person_period_processes import simulate_skewed_dose


def test_point_treatment_matches_direct_standardisation():
    # Treated, the risk is 2/4 if W = 0 and 9/12 if W = 1, and the strata hold 24 and 16 people:
    # 0.6 * 0.5 + 0.4 * 0.75 = 0.6. Untreated: 0.6 * 5/20 + 0.4 * 1/4 = 0.25.
    subject_counts = {(0, 1, 1): 2, (0, 1, 0): 2, (1, 1, 1): 9, (1, 1, 0): 3}
    subject_counts |= {(0, 0, 1): 5, (0, 0, 0): 15, (1, 0, 1): 1, (1, 0, 0): 3}
    study = ar.Study(expand_counts("WAY", subject_counts), baseline="W", treatment="A", outcome="Y")
    results = run_all_estimators(study, STATIC_REGIMES, outcome_model="~ W * A")
    results.append(
        ar.gcomp(study, STATIC_REGIMES, method="monte_carlo", outcome_model="W * A", draws=1)
    )
    for result in results:
        assert list(result.estimate) == pytest.approx([0.6, 0.25])
        assert result.contrast("always", "never", "ratio").estimate == pytest.approx(2.4)
        assert result.contrast("always", "never", "odds_ratio").estimate == pytest.approx(4.5)


def test_competing_risks_match_aalen_johansen():
    # Of 10, 2 have the event and 2 the competing one. Of the other 6, 2 are censored, then 1 has
    # each. The cumulative incidence is 2/10 + (6/10)(1/4) = 0.35.
    history_counts = {(0, 0, 1): 2, (0, 1, 0): 2, (0, 0, 0, 1): 2}
    history_counts |= {(0, 0, 0, 0, 0, 1): 1, (0, 0, 0, 0, 1, 0): 1, (0, 0, 0, 0, 0, 0): 2}
    counts = {
        (treatment, *history): count
        for treatment in (0, 1)
        for history, count in history_counts.items()
    }
    data = expand_counts("ACDYcdy", counts)
    study = ar.Study(data, treatment="A", censoring=[*"Cc"], competing=[*"Dd"], outcome=[*"Yy"])
    results = run_all_estimators(study, {"treated": 1})
    for result in [*results, ar.gcomp(study, {"treated": 1}, method="monte_carlo", draws=1)]:
        assert list(result.curve()["risk"]) == pytest.approx([0.2, 0.35])
    with pytest.raises(ar.ModelError, match="1 - risk is not survival"):
        results[0].curve("survival")


@pytest.mark.parametrize("outcome", ["binary", "continuous", "competing"])
def test_estimates_match_truth_in_large_sample(outcome):
    process = CohortProcess(outcome=outcome)
    study = process.simulate_study(0, 20_000)
    true_means = process.compute_truth(400_000)
    simulated_result = ar.gcomp(study, STATIC_REGIMES, method="monte_carlo", replicates=10)
    results = run_all_estimators(study, STATIC_REGIMES)
    for result in [*results, simulated_result]:
        assert (abs(result.estimate - true_means) < 3 * results[0].se).all()
    natural_course = simulated_result.natural_course()
    assert len(natural_course) == 3 + 2 * 2 + (3 if outcome == "competing" else 1)
    assert list(natural_course["simulated"]) == pytest.approx(
        list(natural_course["observed"]), abs=0.03, rel=0.002
    )


def test_dose_shift_replaces_only_the_current_dose():
    # A1 = 0.5 A0 + e and Y = A0 + 2 A1 + e. Raising each dose by 0.4 in sequence raises A1 by
    # 0.2 + 0.4, so Y by 0.4 + 1.2 = 1.6. Shifting both observed doses at once would give 1.2.
    rng = np.random.default_rng(0)
    subject_count = 20_000
    data = pd.DataFrame({"W": rng.normal(size=subject_count)})
    data["A0"] = 0.5 * data["W"] + rng.normal(size=subject_count)
    data["A1"] = 0.5 * data["A0"] + rng.normal(size=subject_count)
    data["C"] = 1 * (rng.random(subject_count) < expit(0.5 * data["A1"] - 2))
    data["Y"] = (data["A0"] + 2 * data["A1"] + rng.normal(size=subject_count)).where(data["C"] == 0)
    study = ar.Study(data, baseline="W", treatment=["A0", "A1"], censoring=[None, "C"], outcome="Y")
    regimes = {"shifted": "A{t} + 0.4", "natural": lambda history, visit: history[f"A{visit}"]}
    results = run_all_estimators(study, regimes)
    results.append(ar.gcomp(study, regimes, method="monte_carlo", replicates=10))
    results.append(ar.ltmle(study, regimes, outcome_model="1"))  # the ratios alone suffice
    for result in results:
        assert result.contrast("shifted", "natural").estimate == pytest.approx(1.6, abs=0.07)
    for rule, message in [(1.0, "a continuous dose"), ("A{t} + 50", "outside the doses seen")]:
        with pytest.raises(ar.AtriskError, match=message):
            ar.ltmle(study, {"invalid": rule})


def simulate_three_arm_study(subject_count, treatment_labels):
    """Return a study and each subject's arm, 0, 1 or 2. The mean outcome is the arm plus W."""
    rng = np.random.default_rng(0)
    confounder = rng.normal(size=subject_count)
    probabilities = softmax(np.outer(confounder, [0, 0.5, -0.5]), axis=1)
    arm = (rng.random((subject_count, 1)) > probabilities.cumsum(axis=1)).sum(axis=1)
    data = pd.DataFrame(
        {
            "W": confounder,
            "A": np.array(treatment_labels)[arm],
            "Y": arm + confounder + rng.normal(size=subject_count),
        }
    )
    return ar.Study(data, baseline="W", treatment="A", outcome="Y"), arm


def test_estimates_multilevel_treatment():
    study, _ = simulate_three_arm_study(20_000, ["none", "low dose", "high"])
    regimes = {"low": "low dose", "high": "high", "rule": 'ifelse(W > 0, "high", "none")'}
    for result in run_all_estimators(study, regimes):
        assert list(result.estimate) == pytest.approx([1, 2, 1], abs=0.05)


def test_estimates_shift_to_next_treatment_level():
    study, arm = simulate_three_arm_study(20_000, [0, 1, 2])
    for result in run_all_estimators(study, {"shifted": "pmin(A + 1, 2)"}):
        assert result.estimate["shifted"] == pytest.approx(np.minimum(arm + 1, 2).mean(), abs=0.05)
    with pytest.raises(ar.DataError, match=r"to 3\.0, which nobody at risk received"):
        ar.ltmle(study, {"shifted": "A + 1"})


@pytest.mark.parametrize("estimator_name", ["ltmle", "ipw", "sdr", "gcomp"])
def test_estimates_shift_of_skewed_dose(estimator_name):
    data, expected = simulate_skewed_dose(20_000)
    study = ar.Study(data, baseline="W", treatment="A", outcome="Y")
    result = getattr(ar, estimator_name)(study, {"shifted": "A + 0.5", "natural": "A"})
    assert result.contrast("shifted", "natural").estimate == pytest.approx(expected, abs=0.01)


def test_handles_interval_without_censoring_or_events():
    data = SURVIVAL_OUTCOME.simulate_data(0, 1000).query("C1 == 0 and Y1 == 0 and Y3 != 1")
    result = ar.ltmle(
        ar.Study(data, **SURVIVAL_OUTCOME.column_roles), STATIC_REGIMES, variance="ic"
    )
    assert list(result.factors().set_index("factor")["loglik"][["C1", "Y1", "Y3"]]) == [0, 0, 0]
    for _, curve in result.curve().groupby("regime"):
        first_risk, second_risk, third_risk = curve["risk"]
        assert first_risk == 0
        assert second_risk == pytest.approx(third_risk, abs=0.002)


def test_confidence_interval_is_independent_of_other_regimes():
    study = GOOD_OVERLAP.simulate_study(0, 2500)
    joint_results = run_all_estimators(study, {"rare": [1, 0, 1], **STATIC_REGIMES})
    assert list(joint_results[0].variance) == ["jackknife", "sandwich", "sandwich"]
    for name, rule in {"rare": [1, 0, 1], "never": 0}.items():
        for separate_result, joint_result in zip(
            run_all_estimators(study, {name: rule}), joint_results, strict=True
        ):
            assert separate_result.ci[name] == pytest.approx(joint_result.ci[name], abs=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("misspecified_models", "biased_estimator"),
    [
        ({"outcome_model": "~ A{t}"}, "gcomp"),
        ({"treatment_model": "~ 1", "censoring_model": "~ 1"}, "ipw"),
    ],
)
def test_tmle_and_sdr_are_doubly_robust(misspecified_models, biased_estimator):
    """With one set of models misspecified, only IPW or g-computation has a bias over 0.05."""
    true_means = GOOD_OVERLAP.compute_truth()
    estimation_errors = []
    for seed in range(200):
        analysis = ar.Analysis(
            GOOD_OVERLAP.simulate_study(seed, 4000),
            STATIC_REGIMES,
            variance="ic",
            **misspecified_models,
        )
        results = {name: getattr(analysis, name)() for name in ("ltmle", "sdr", biased_estimator)}
        estimation_errors.append(
            {name: np.subtract(*(result.estimate - true_means)) for name, result in results.items()}
        )
    bias = pd.DataFrame(estimation_errors).mean().abs()
    assert bias[["ltmle", "sdr"]].max() < 0.006  # three Monte Carlo errors
    assert bias[biased_estimator] > 0.05
