"""Checks and residuals of left-truncated clusters with a random effect."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm

import atrisk as ar
from atrisk.models.parametric.entrant_rows import EntrantRows
from tests.support.frailty_cohorts import EXACT_FORMULA, INTERVAL_FORMULA, simulate_frailty_cohort


def fit_cohort(data, frailty="gamma", formula=EXACT_FORMULA):
    return ar.fit(formula, data, scale="ph", frailty=frailty, cluster="id", entry="entry")


@pytest.mark.parametrize("frailty", ["gamma", "lognormal"])
def test_residuals_are_conditional_on_the_entry_of_the_cluster(frailty):
    # With Laplace transform L and the cluster's cumulative hazard A at entry, a row with the
    # further cumulative hazard B survives with probability L(A + B) / L(A).
    data = simulate_frailty_cohort(0, 60, frailty)
    fit = fit_cohort(data, frailty)
    cluster = data.head(4)
    entry_cumhaz, exit_cumhaz = (
        fit.predict(
            cluster, "cumhaz", times=cluster[column], effect="conditional"
        ).estimate.to_numpy()[::5]
        for column in ("entry", "time")
    )

    def compute_transform(cumhaz):
        if frailty == "gamma":
            return (1 + fit.theta * cumhaz) ** (-1 / fit.theta)
        return quad(lambda z: norm.pdf(z) * np.exp(-cumhaz * np.exp(fit.theta**0.5 * z)), -9, 9)[0]

    total = entry_cumhaz.sum()
    expected = [
        np.log(compute_transform(total) / compute_transform(total + increment))
        for increment in exit_cumhaz - entry_cumhaz
    ]
    np.testing.assert_allclose(fit.residuals("cox-snell").head(4), expected, rtol=1e-7)


@pytest.mark.parametrize(("frailty", "tolerance"), [("gamma", 1e-5), ("lognormal", 5e-2)])
def test_gradient_includes_the_other_rows_of_the_cluster(frailty, tolerance):
    # A normal effect's posterior is differentiated in its mean and scale, and not its skewness.
    fit = fit_cohort(simulate_frailty_cohort(0, 60, frailty), frailty)
    rows, predictor = EntrantRows(fit), fit.predictor
    gradients = rows._apply_chain_rule(rows.survival_interval.log_gradients, slice(None))
    for gradient, direction in zip(gradients, predictor.covariance_factor.T, strict=True):
        shifted = replace(predictor, coefficients=predictor.coefficients + 1e-6 * direction)
        cumhaz = EntrantRows(replace(fit, predictor=shifted)).survival_interval.cumhaz
        differences = np.log(cumhaz / rows.survival_interval.cumhaz) / 1e-6
        assert np.abs(differences - gradient).max() < tolerance * np.abs(gradients).max()


@pytest.mark.parametrize(
    ("violation", "check"),
    [("shape", "curve"), ("crossing", "proportional hazards"), ("entry", "quasi-independence")],
)
def test_violation_is_flagged(violation, check):
    data = simulate_frailty_cohort(1, 250, violation=violation)
    assert check in fit_cohort(data).check().flagged


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("", {"frailty": "gamma", "cluster": "id", "scale": "ph"}),
        ("+ (1 | id)", {}),
        pytest.param("+ (1 | centre/id)", {"scale": "ph"}, marks=pytest.mark.slow),
    ],
)
def test_every_check_runs_on_intervals(terms, options):
    data = simulate_frailty_cohort(2, 60).assign(centre=lambda rows: rows.index // 8)
    checks = ar.fit(INTERVAL_FORMULA + terms, data, entry="entry", **options).check()
    assert len(checks.table) == 6
    assert "not run" not in checks.table["status"].tolist()
    curves = checks.details["curve"]
    assert (curves["fitted"] - curves["nonparametric"]).abs().median() < 0.05
