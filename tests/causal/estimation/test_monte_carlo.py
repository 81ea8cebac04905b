"""The Monte Carlo g-formula."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from tests.support.causal_cohorts import STATIC_REGIMES
from tests.support.person_period_processes import LAGGED_CONFOUNDING, PersonPeriodProcess


def test_natural_course_detects_misspecified_model():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"A0": rng.integers(2, size=4000), "L1": rng.normal(size=4000)})
    data["L1"] += 3 * data["A0"]
    data = data.assign(A1=rng.integers(2, size=4000), Y=data["L1"] * data["A0"])
    study = ar.Study(data, covariates=[[], ["L1"]], treatment=["A0", "A1"], outcome="Y")
    options = {"outcome_model": [None, "L1 * A0"], "variance": "ic"}
    correct_model_row = ar.ltmle(study, STATIC_REGIMES, **options).natural_course().iloc[-1]
    misspecified_model_row = (
        ar.ltmle(study, STATIC_REGIMES, covariate_model="1", **options).natural_course().iloc[-1]
    )
    assert correct_model_row["simulated"] == pytest.approx(correct_model_row["observed"], abs=0.1)
    assert misspecified_model_row["simulated"] < misspecified_model_row["observed"] - 0.4


@pytest.mark.parametrize("value_count", [2, 3, 15])
def test_simulated_integer_covariate_stays_integer(value_count):
    # Y is A1, so the mean under "treat if the score is 2" is the proportion who score 2.
    rng = np.random.default_rng(0)
    subject_count = 1800
    data = pd.DataFrame(
        {
            "A0": np.arange(subject_count) // (subject_count // 2),
            "L1": 1 + np.arange(subject_count) % value_count,
        }
    )
    data = data.assign(A1=rng.integers(2, size=subject_count), Y=lambda frame: frame["A1"])
    study = ar.Study(data, covariates=[[], ["L1"]], treatment=["A0", "A1"], outcome="Y")
    regimes = {"two": [1, "L1 == 2"], "between": [1, "L1 > 1 & L1 < 3"]}
    result = ar.gcomp(study, regimes, method="monte_carlo", draws=8000, replicates=10)
    assert list(result.estimate) == pytest.approx([1 / value_count] * 2, abs=0.02)
    if value_count < 10:
        assert result.factors()["loglik"][1] == pytest.approx(-subject_count * np.log(value_count))


@pytest.mark.slow
def test_pooled_simulation_recovers_true_risks():
    study = LAGGED_CONFOUNDING.simulate_study(1)
    result = ar.gcomp(study, STATIC_REGIMES, method="monte_carlo", draws=4000, replicates=10)
    assert list(result.estimate) == pytest.approx(
        list(LAGGED_CONFOUNDING.compute_truth(50_000)), abs=0.04
    )
    assert "Outcome model: pooled over visits" in result.summary()
    natural_course = result.natural_course().query("variable.str.contains('^[AY]')")
    assert list(natural_course["simulated"]) == pytest.approx(
        list(natural_course["observed"]), abs=0.02
    )


def test_rejects_too_many_draws_before_simulating():
    study = PersonPeriodProcess(200, 30).simulate_study(0)
    with pytest.raises(ar.ModelError, match="Pass at most draws="):
        ar.gcomp(study, STATIC_REGIMES, method="monte_carlo", draws=10**6)
