"""Data-driven selection of history and pooling."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import atrisk as ar
from tests.support.causal_cohorts import STATIC_REGIMES
from tests.support.person_period_processes import (
    LAGGED_CONFOUNDING,
    PersonPeriodProcess,
    build_study_from_visits,
    simulate_null_study,
)


@pytest.mark.slow
def test_noise_covariates_do_not_bias_ipw():
    noise_names = [f"L{index}" for index in range(4)]
    studies = [
        simulate_null_study(seed, 600, 24, 0.5, 0.03, 0.01, 0.01, noise_names) for seed in range(6)
    ]
    estimates = [ar.ipw(study, {"always": 1}).estimate["always"] for study in studies]
    assert np.mean(estimates) == pytest.approx(1 - 0.99**24, abs=0.04)


def test_selects_lagged_confounder_and_drops_noise():
    process = replace(LAGGED_CONFOUNDING, subject_count=6000, confounding=1.0)
    study = process.simulate_study(0)
    result = ar.ltmle(study, STATIC_REGIMES)
    treatment_summary, _, outcome_summary = result.to_dict()["models"]
    assert "pooled over visits, by previous treatment" in treatment_summary
    assert "lag(L, 3)" in treatment_summary
    assert "lag(L, 1 to 3)" in outcome_summary
    assert "noise0" not in treatment_summary
    assert treatment_summary in result.summary()
    assert (abs(result.estimate - process.compute_truth(100_000)) < 2.5 * result.se).all()


def test_visits_with_different_coefficients_are_not_pooled():
    # The effect of L on treatment alternates in sign, so a pooled model would miss it.
    rng = np.random.default_rng(0)
    subject_count = 1500
    visit_frames = []
    for time in range(13):
        covariate = rng.normal(size=subject_count)
        is_treated = rng.random(subject_count) < expit(2 + 1.5 * (-1) ** time * covariate)
        outcome = rng.normal(size=subject_count) if time == 12 else np.nan
        columns = {
            "id": np.arange(subject_count),
            "time": time,
            "L": covariate,
            "A": 1 * is_treated,
        }
        visit_frames.append(pd.DataFrame(columns | {"C": 0, "Y": outcome}))
    result = ar.ipw(
        build_study_from_visits(visit_frames, ["L"], (), False), {"always": 1}, variance="ic"
    )
    assert (
        result.balance()["weighted"].abs().mean()
        < 0.08
        < result.balance()["unweighted"].abs().min()
    )


def test_treatment_model_is_stratified_by_previous_treatment():
    result = ar.ipw(
        PersonPeriodProcess(20_000, 3, confounding=1.0).simulate_study(0), STATIC_REGIMES
    )
    assert "by previous treatment" in result.summary()


@pytest.mark.slow
def test_sixty_visits_with_few_events_converge():
    process = PersonPeriodProcess(1000, 60, risk=0.1, autocorrelation=0.9, noise_count=1)
    result = ar.ltmle(process.simulate_study(0), STATIC_REGIMES)
    assert (abs(result.estimate - process.compute_truth(40_000)) < 2.5 * result.se).all()
    assert result.variance["always"] == "hc3"


def test_pooled_model_detects_visit_with_deterministic_treatment():
    data = replace(LAGGED_CONFOUNDING, noise_count=0).simulate_data(0)
    data["W"] = 1.0 * (data["W"] > 0)
    data["A"] = data["A"].mask((data["month"] == 18) & (data["W"] == 1), 0)
    result = ar.ipw(replace(LAGGED_CONFOUNDING, noise_count=0).build_study(data), {"always": 1})
    assert "the history rules out the 'A' at month 18" in result.summary()
    assert result.curve()["time"].max() == 18
