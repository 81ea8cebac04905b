"""Standard errors from influence curves and from resampling."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from tests.support.causal_cohorts import (
    COMPETING_RISKS,
    ESTIMATORS,
    GOOD_OVERLAP,
    POOR_OVERLAP,
    STATIC_REGIMES,
)
from tests.support.person_period_processes import PersonPeriodProcess


@pytest.mark.parametrize("estimator", [ar.ltmle, ar.ipw, ar.gcomp])
@pytest.mark.parametrize("options", [{"g_bound": 0.15}, {"stratify": True, "history": 0}])
def test_sandwich_matches_finite_difference_in_weights(estimator, options):
    """The sandwich variance equals (2 d)^2 if there are two clusters.

    Here d is the finite-difference derivative of the estimate in one cluster's weight.
    """
    process = COMPETING_RISKS
    rng = np.random.default_rng(0)
    data = process.simulate_data(0, 900).assign(half=np.arange(900) % 2, w=rng.uniform(0.5, 2, 900))
    data["A1"] *= rng.choice([1, 2], 900, p=[0.8, 0.2])  # a third level

    def estimate_with_perturbed_weights(weight_increment):
        perturbed_data = data.assign(w=data["w"] * (1 + weight_increment * data["half"]))
        study = ar.Study(perturbed_data, **process.column_roles, weights="w", cluster="half")
        return estimator(study, {"high": "L{t} > 0", "never": 0}, variance="sandwich", **options)

    derivative = (
        estimate_with_perturbed_weights(1e-4).estimate
        - estimate_with_perturbed_weights(-1e-4).estimate
    ) / 2e-4
    assert estimate_with_perturbed_weights(0).vcov.to_numpy() == pytest.approx(
        4 * np.outer(derivative, derivative), rel=2e-3
    )


@pytest.mark.parametrize("estimator", [ar.ltmle, ar.ipw])
@pytest.mark.parametrize(
    ("dose", "regime"), [(None, 1), (None, "ifelse(L > 0, 1, A)"), ("skewed", "A + 0.1")]
)
def test_sandwich_differentiates_pooled_models_and_classifiers(estimator, dose, regime):
    """The sandwich variance equals (2 d)^2 if there are two clusters.

    Here d is the finite-difference derivative of the estimate in one cluster's weight.
    """
    process = PersonPeriodProcess(700, 3, dose=dose)
    data = process.simulate_data(0).assign(half=lambda frame: frame["id"] % 2)
    options = {"pooled": True, "history": 0, "variance": "sandwich", "g_bound": 0}
    if dose:
        options["treatment_model"] = "W + L + log(A)"

    def estimate_with_perturbed_weights(weight_increment):
        perturbed_data = data.assign(weight=1 + weight_increment * data["half"])
        study = process.build_study(perturbed_data, weights="weight", cluster="half")
        return estimator(study, {"regime": regime}, **options)

    derivative = (
        estimate_with_perturbed_weights(1e-3).estimate
        - estimate_with_perturbed_weights(-1e-3).estimate
    ) / 2e-3
    assert estimate_with_perturbed_weights(0).se["regime"] == pytest.approx(
        2 * abs(derivative["regime"]), rel=5e-3
    )


def test_jackknife_of_mean_matches_closed_form():
    # Leaving out one of n = 20 moves an arm's mean by (mean - y) / 9. The squares of these sum to
    # 82.5 / 81 for y = 0, ..., 9, and the variance is 19/20 of that.
    data = pd.DataFrame({"A": [0] * 10 + [1] * 10, "Y": [*range(10), *range(10)]})
    result = ar.ltmle(
        ar.Study(data, treatment="A", outcome="Y"), STATIC_REGIMES, variance="jackknife"
    )
    assert result.se["always"] == pytest.approx(np.sqrt(0.95 * 82.5 / 81), rel=1e-4)


@pytest.mark.slow
def test_variance_methods_agree_under_good_overlap():
    study = GOOD_OVERLAP.simulate_study(0, 3000)
    default_result = ar.ltmle(study, STATIC_REGIMES)
    assert list(default_result.variance) == ["sandwich"] * 2
    for variance in ("ic", "jackknife", "bootstrap"):
        standard_errors = ar.ltmle(study, STATIC_REGIMES, variance=variance, replicates=300).se
        assert list(standard_errors) == pytest.approx(list(default_result.se), rel=0.15)


def test_default_standard_error_exceeds_influence_curve_under_poor_overlap():
    study = POOR_OVERLAP.simulate_study(0, 1000)
    default_result = ar.ltmle(study, STATIC_REGIMES)
    ic_result = ar.ltmle(study, STATIC_REGIMES, variance="ic")
    assert list(default_result.variance) == ["jackknife"] * 2
    assert list(default_result.estimate) == list(ic_result.estimate)
    assert (
        default_result.contrast("always", "never").se
        > 1.2 * ic_result.contrast("always", "never").se
    )


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("variance", ["auto", "ic", "bootstrap"])
def test_standard_errors_account_for_weights_and_clusters(estimator, variance):
    """Duplicating a row within its cluster is equivalent to increasing its weight."""
    data = GOOD_OVERLAP.simulate_data(0, 400).assign(id=range(400), copies=[1, 2, 3, 4] * 100)
    duplicated_data = data.loc[data.index.repeat(data["copies"])]

    def compute_standard_errors(data, **sampling_columns):
        study = ar.Study(data, **GOOD_OVERLAP.column_roles, **sampling_columns)
        result = estimator(study, STATIC_REGIMES, variance=variance, replicates=10)
        return [*result.se, result.contrast("always", "never", "ratio").se]

    expected = compute_standard_errors(data, weights="copies")
    assert compute_standard_errors(duplicated_data, cluster="id") == pytest.approx(
        expected, rel=1e-3
    )
    assert compute_standard_errors(data) != pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("scale", ["difference", "ratio", "odds_ratio"])
def test_p_values_agree_with_intervals(scale):
    result = ar.ltmle(POOR_OVERLAP.simulate_study(1, 1000), STATIC_REGIMES)
    p_value = result.contrast("always", "never", scale).p_value
    null_value = 0 if scale == "difference" else 1
    assert result.contrast("always", "never", scale, level=1 - p_value).ci[1] == pytest.approx(
        null_value, abs=1e-6
    )


def test_monte_carlo_rejects_influence_curve_variance():
    with pytest.raises(ar.ModelError, match="variance='ic' is not valid"):
        ar.gcomp(
            GOOD_OVERLAP.simulate_study(0, 300), STATIC_REGIMES, method="monte_carlo", variance="ic"
        )


def test_degrees_of_freedom_follow_treated_cluster_count():
    # The treated mean is that of 4 cluster means, whose t interval has 3 degrees of freedom.
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(30), 10)
    data = pd.DataFrame({"cluster": cluster, "A": 1 * (cluster < 4)})
    data["Y"] = rng.normal(size=30)[cluster] + rng.normal(size=300)
    result = ar.ltmle(ar.Study(data, treatment="A", outcome="Y", cluster="cluster"), STATIC_REGIMES)
    assert result.df["always"] == pytest.approx(3)
    half_width = 3.182 * data.groupby("cluster")["Y"].mean()[:4].sem()
    assert np.ptp(result.ci["always"]) / 2 == pytest.approx(half_width, rel=0.05)
