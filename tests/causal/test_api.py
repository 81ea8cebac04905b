"""The options, documentation and imports of the public estimators."""

import inspect
import subprocess
import sys

import numpy as np
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import LinearSVC

import atrisk as ar
from tests.support.causal_cohorts import ESTIMATORS, STATIC_REGIMES, compute_estimates

# A large C is the only way to disable the penalty in every supported scikit-learn version.
pytestmark = pytest.mark.filterwarnings("ignore:'C' was deprecated")


@pytest.mark.parametrize("function", [*ESTIMATORS, ar.Analysis])
def test_every_option_is_a_typed_and_documented_keyword(function):
    parameters = inspect.signature(function).parameters
    assert {"history", "pooled", "g_bound"} <= set(parameters)
    for name, parameter in parameters.items():
        assert parameter.kind is not parameter.VAR_KEYWORD
        assert parameter.annotation is not parameter.empty
        assert f"\n    {name}: " in inspect.getdoc(function)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_estimator_has_same_options_and_defaults_as_analysis(estimator):
    parameters = inspect.signature(estimator).parameters
    for name, expected in inspect.signature(ar.Analysis).parameters.items():
        assert parameters[name] == expected


def test_unknown_keyword_suggests_nearest_option(wide_study):
    with pytest.raises(TypeError, match="Did you mean 'g_bound'"):
        ar.ltmle(wide_study, STATIC_REGIMES, gbound=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"treatment_model": "~ L1"}, "treatment model at visit 0 uses 'L1'"),
        ({"treatment_model": "~ A{t}"}, "treatment model at visit 0 uses 'A0'"),
        ({"censoring_model": [None, "log(L2)", None]}, "censoring model at visit 1 uses 'L2'"),
        ({"outcome_model": "~ A2 + W1"}, "outcome model at visit 0 uses 'A2'"),
        ({"outcome_model": ["W1"]}, "1 entries for 3 visits"),
        ({"treatment_model": {"A3": "W1"}}, "names 'A3'"),
        ({"learner": LinearSVC()}, "LinearSVC has no predict_proba"),
        ({"learner": LinearRegression}, "Pass an instance"),
        ({"learner": KNeighborsRegressor(900)}, "treatment model at visit 0 failed in its learner"),
        ({"outcome_model": LogisticRegression(C=-1)}, "outcome model at visit 2 failed"),
        ({"learner": "forrest"}, "Did you mean 'forest'"),
        ({"g_bound": 1}, "below 1"),
        ({"folds": 0}, "folds must be a whole number"),
    ],
)
def test_rejects_invalid_model_options(wide_study, options, message):
    with pytest.raises(ar.ModelError, match=message):
        compute_estimates(wide_study, **options)


def test_analysis_fits_each_model_once_for_all_estimators(wide_study):
    training_row_counts = []

    class RecordingRegressor(RegressorMixin, BaseEstimator):
        def fit(self, x, y):
            training_row_counts.append(len(y))
            self.mean_ = y.mean()

        def predict(self, x):
            return np.full(len(x), self.mean_)

    analysis = ar.Analysis(
        wide_study, STATIC_REGIMES, treatment_model=RecordingRegressor(), replicates=10
    )
    for estimator in (analysis.ltmle, analysis.ipw, analysis.sdr, analysis.gcomp):
        estimator()
    assert len(training_row_counts) == 3 * 5  # visits times folds


def test_glm_analysis_does_not_import_jax_or_scikit_learn():
    code = (
        "import sys, atrisk as ar;"
        "ar.ltmle(ar.Study(ar.datasets.load('feedback'), treatment='A0', outcome='W1'), {'a': 1});"
        "assert not {'jax', 'sklearn', 'joblib', 'rich'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
