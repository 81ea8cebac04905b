"""The built-in generalised linear model."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from atrisk.causal.numerics.families import LOGISTIC, MULTINOMIAL
from atrisk.causal.numerics.glm import fit_glm

# A large C is the only way to disable the penalty in every supported scikit-learn version.
pytestmark = pytest.mark.filterwarnings("ignore:'C' was deprecated")


@given(st.integers(0, 999), st.sampled_from([8, 60, 20_000]), st.sampled_from([0.1, 2, 30]))
def test_glm_solves_its_score_equations(seed, row_count, coefficient):
    """The score is 0 at the fit, even with separation, an aliased column or a one-row indicator."""
    rng = np.random.default_rng(seed)
    covariates = rng.standard_t(3, (row_count, 3))
    x = np.column_stack(
        [
            np.ones(row_count),
            covariates,
            covariates[:, 0] - covariates[:, 1],
            np.arange(row_count) == 5,
        ]
    )
    y = 1.0 * (rng.random(row_count) < expit(coefficient * covariates[:, 0]))
    weights = rng.exponential(size=row_count)
    fit = fit_glm(LOGISTIC, x, y, weights)
    assert np.abs(x.T @ (weights * (y - fit.fitted_values))).max() < 1e-7 * row_count
    assert fit.coefficients[4] == 0


def test_multinomial_matches_scikit_learn():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 2))
    levels = (x @ rng.normal(size=(2, 4)) + rng.gumbel(size=(300, 4))).argmax(axis=1)
    fit = fit_glm(MULTINOMIAL, np.insert(x, 0, 1, 1), np.eye(4)[levels][:, 1:], np.ones(300))
    reference_fit = LogisticRegression(C=1e12, tol=1e-12, solver="newton-cg").fit(x, levels)
    assert fit.fitted_values == pytest.approx(reference_fit.predict_proba(x)[:, 1:], abs=1e-6)
