"""Penalised splines: their basis, smoothness and inference."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from atrisk.formula.smooth_basis import compute_smooth_basis


def simulate_data(row_count=600):
    """Return times whose log hazard is `sin(2 x)` plus a linear effect of z."""
    rng = np.random.default_rng(1)
    x, z = rng.uniform(-2, 2, (2, row_count))
    time = rng.exponential(np.exp(-np.sin(2 * x) - 0.5 * z))
    return pd.DataFrame({"x": x, "z": z, "time": np.minimum(time, 3), "event": time < 3})


DATA = simulate_data()
FORMULA = "Surv(time, event) ~ pspline(x) + pspline(z)"


def test_squared_coefficients_sum_to_integrated_squared_second_derivative():
    state = {}
    compute_smooth_basis(np.linspace(0, 1, 50) ** 2, lower_bound=0, upper_bound=1, _state=state)
    grid = np.linspace(-0.5, 1.5, 20_001)
    basis = np.array(list(compute_smooth_basis(grid, _state=state).values()))
    second_derivatives = np.diff(basis, 2) / 1e-8
    gram_matrix = second_derivatives @ second_derivatives.T * 1e-4
    np.testing.assert_allclose(gram_matrix, np.diag([0] + [1] * 9), atol=1e-3)


@pytest.mark.parametrize("options", [{"dist": "cox"}, {"scale": "ph", "robust": True}])
def test_smoothness_adapts_to_each_term(options):
    fit = ar.fit(FORMULA, DATA, **options)
    assert fit.smooth_terms["pspline(x)"].edf > 4.5
    assert fit.smooth_terms["pspline(z)"].edf < 2.5
    assert (fit.anova()["p.value"] < 1e-10).all()
    assert fit.aic == pytest.approx(2 * fit.effective_df - 2 * fit.loglik)
    ratio = fit.contrast({"x": 0.8}, {"x": -0.8}).iloc[0]
    assert ratio["conf.low"] < np.exp(2 * np.sin(1.6)) < ratio["conf.high"]
    assert fit.plot("spline").has_data()


def test_given_degrees_of_freedom_are_attained():
    fit = ar.fit("Surv(time, event) ~ pspline(x, df=4) + z", DATA, dist="cox")
    assert fit.smooth_terms["pspline(x, df=4)"].edf == pytest.approx(4, abs=1e-4)
    assert fit.effective_df == pytest.approx(5, abs=1e-4)


def test_fit_does_not_depend_on_units_or_scale_of_sampling_weights():
    data = DATA.assign(weight=np.linspace(0.5, 2, len(DATA)))
    rescaled_data = data.assign(weight=1000 * data.weight, x=1000 * data.x, z=data.z / 100)
    first, second = (
        ar.fit(FORMULA, rows, dist="cox", weights="weight").predict(rows.head(), times=1)
        for rows in (data, rescaled_data)
    )
    pd.testing.assert_frame_equal(first, second, rtol=1e-4)


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("pspline(x)", {"penalty": 0.1}, "cannot be combined"),
        ("pspline(x) * z", {}, "a term by itself"),
        ("z", {"ancillary": "~ pspline(x)"}, "main formula"),
        ("pspline(x, df=20)", {}, "df must be from 2 to 9"),
        ("pspline(event)", {}, "4 distinct values"),
    ],
)
def test_invalid_smooth_terms_raise(terms, options, message):
    with pytest.raises(ar.ModelError, match=message):
        ar.fit(f"Surv(time) ~ {terms}", DATA.astype(float), **options)


def test_likelihood_ratio_inference_is_refused():
    fit = ar.fit(FORMULA, DATA, dist="cox")
    with pytest.raises(ar.ModelError, match="pspline"):
        fit.anova("lr")
    with pytest.raises(ar.ModelError, match="pspline"):
        fit.confint(method="profile")
