"""scikit-learn estimators and super learners as nuisance models."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import atrisk as ar
from tests.support.causal_cohorts import (
    GOOD_OVERLAP,
    STATIC_REGIMES,
    CohortProcess,
    compute_estimates,
)
from tests.support.person_period_processes import FOUR_VISITS

# A large C is the only way to disable the penalty in every supported scikit-learn version.
pytestmark = pytest.mark.filterwarnings("ignore:'C' was deprecated")


def test_classifier_fits_fractional_outcomes(wide_study):
    classifier = make_pipeline(
        StandardScaler(), LogisticRegression(C=1e12, solver="newton-cholesky")
    )
    assert compute_estimates(wide_study, learner=classifier, folds=1) == pytest.approx(
        compute_estimates(wide_study), abs=1e-3
    )


def test_classifier_without_sample_weight_is_fitted_by_resampling():
    process = CohortProcess(visit_count=1, outcome="continuous")
    data = process.simulate_data(0, 3000).assign(w=lambda frame: 1 + 8 * (frame["W1"] > 0))
    study = ar.Study(data, **process.column_roles, weights="w")
    actual = compute_estimates(study, outcome_model=KNeighborsClassifier(40))
    assert actual == pytest.approx(compute_estimates(study), abs=0.7)


def test_cross_fitting_keeps_clusters_together():
    # Each cluster is two identical rows, and the outcome is noise. A nearest neighbour model that
    # was trained on one row predicts the other perfectly.
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"W": rng.normal(size=200), "A": [0, 1] * 100, "Y": rng.normal(size=200)})
    duplicated_data = pd.concat([data, data]).reset_index(names="pair")
    study = ar.Study(duplicated_data, baseline="W", treatment="A", outcome="Y")

    def compute_log_likelihood(**options):
        result = ar.ltmle(study, STATIC_REGIMES, outcome_model=KNeighborsRegressor(1), **options)
        return result.factors()["loglik"].iloc[-1]

    # Independent errors have variance 2: the log-likelihood is -200 (log(4 pi) + 1) = -706.
    assert compute_log_likelihood(cluster="pair") == pytest.approx(-706, abs=50)
    assert compute_log_likelihood() > compute_log_likelihood(cluster="pair") + 200


def test_super_learner_adjusts_for_nonlinear_confounding():
    rng = np.random.default_rng(0)
    confounder = rng.uniform(-2, 2, 3000)
    treatment = 1 * (rng.random(3000) < expit(confounder**2 - 1.5))
    data = pd.DataFrame(
        {"W": confounder, "A": treatment, "Y": treatment + confounder**2 + rng.normal(size=3000)}
    )
    study = ar.Study(data, baseline="W", treatment="A", outcome="Y")
    quadratic_learner = make_pipeline(PolynomialFeatures(2), LinearRegression())
    result = ar.ltmle(study, STATIC_REGIMES, learner=ar.SuperLearner(["glm", quadratic_learner]))
    assert result.contrast("always", "never").estimate == pytest.approx(1, abs=0.1)
    assert ar.ltmle(study, STATIC_REGIMES).contrast("always", "never").estimate > 2


def test_estimates_depend_on_seed_but_not_on_n_jobs(wide_study, capsys):
    tree = DecisionTreeRegressor(min_samples_leaf=40, splitter="random")
    serial_result = ar.ltmle(wide_study, STATIC_REGIMES, learner=tree, replicates=10)
    parallel_result = ar.ltmle(
        wide_study, STATIC_REGIMES, learner=tree, replicates=10, n_jobs=2, progress=True
    )
    pd.testing.assert_frame_equal(serial_result.tidy(), parallel_result.tidy())
    assert list(serial_result.estimate) != compute_estimates(wide_study, learner=tree, seed=1)
    assert capsys.readouterr().out == ""


def test_seed_is_applied_to_splitters_and_parameter_grids():
    study = ar.Study(
        GOOD_OVERLAP.simulate_data(0, 300), baseline="W1", treatment="A0", outcome="L0"
    )
    tree = DecisionTreeRegressor(max_depth=2, splitter="random")
    pipeline = Pipeline([("model", Ridge())])
    grid_searches = [
        GridSearchCV(Ridge(), {"alpha": np.geomspace(1, 100, 8)}, cv=KFold(2, shuffle=True)),
        GridSearchCV(pipeline, {"model": [tree]}, cv=2),
    ]
    for grid_search in grid_searches:
        repeated_estimates = [
            compute_estimates(study, outcome_model=grid_search, folds=1) for _ in range(2)
        ]
        assert repeated_estimates[0] == repeated_estimates[1]
    assert grid_searches[0].cv.random_state is tree.random_state is None


def test_weighted_pipeline_is_unaffected_by_metadata_routing(long_data):
    weighted_study = FOUR_VISITS.build_study(
        long_data.assign(weight=1 + long_data["id"] % 3), weights="weight"
    )
    options = {"outcome_model": make_pipeline(StandardScaler(), Ridge()), "folds": 2}
    expected = compute_estimates(weighted_study, **options)
    with sklearn.config_context(enable_metadata_routing=True):
        assert compute_estimates(weighted_study, **options) == expected
