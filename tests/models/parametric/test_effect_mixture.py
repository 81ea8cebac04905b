"""Fixed quadrature over normal effects, against quadrature that adapts to each integrand."""

import numpy as np
import pytest

import atrisk as ar
from atrisk.models.clustered.gaussian.effects import GaussianEffects
from atrisk.models.parametric.curves import RowCurves, evaluate_hazards
from tests.support.frailty_cohorts import EXACT_FORMULA, simulate_frailty_cohort


@pytest.mark.parametrize(("predictor_index", "is_hazard"), [(0, False), (None, True)])
def test_values_and_gradients_match_adaptive_quadrature(predictor_index, is_hazard):
    family = ar.fit(EXACT_FORMULA, simulate_frailty_cohort(0, 20)).predictor.family
    rng = np.random.default_rng(0)
    linear_predictors = rng.normal(size=(4, 100)) * np.array([[1], [0.2], [0.6], [0.6]])
    start_times = rng.exponential(size=100) * rng.integers(2, size=100)
    times = start_times + np.exp(rng.uniform(-12, 4, 100))
    effects = GaussianEffects(predictor_index)
    curves = RowCurves(family, linear_predictors, start_times, effects)
    values, gradients = curves.evaluate(np.arange(100), times, is_hazard)
    expected_values, expected_gradients = evaluate_hazards(
        family, effects, linear_predictors, start_times, times, is_hazard
    )
    np.testing.assert_allclose(values, expected_values, atol=1e-7, equal_nan=False)
    np.testing.assert_allclose(gradients, expected_gradients, rtol=1e-5, atol=1e-5)
