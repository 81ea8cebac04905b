"""Predictions for new rows, and the validation of their arguments."""

import math

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from tests.support.reference import (
    ESTIMATE_AND_INTERVAL_COLUMNS,
    REFERENCE_DIRECTORY,
    REFERENCE_FITS,
    read_reference_dataset,
)
from tests.support.weighted_cohorts import (
    COHORT_FORMULA,
    COHORT_ROW,
    simulate_cohort,
)

LUNG_FORMULA = "Surv(time, event) ~ age + sex + ecog"
NEW_ROW = {"age": 60, "sex": "male", "ecog": 1}


def iterate_reference_predictions(name):
    """Yield (actual, expected) for each stored prediction of the reference fit `name`.

    Each of the two holds an estimate and its lower and upper confidence bounds.
    """
    case = REFERENCE_FITS[name]
    fit = ar.fit(case["formula"], REFERENCE_DIRECTORY / case["data"], **case["options"])
    for row in case["extra"]["predictions"]:
        for kind in ("survival", "median", "rmst"):
            options = {"times": row[kind].get("t"), "given": row["given_survival_to"]}
            table = fit.predict(row["covariates"], kind, **options)
            actual = table[ESTIMATE_AND_INTERVAL_COLUMNS].to_numpy()[0]
            yield actual, [row[kind]["estimate"], *row[kind]["ci95"]]


@pytest.mark.parametrize("name", ["lung_weibull", "gbsg_spline"])
def test_predictions_match_reference(name):
    for actual, expected in iterate_reference_predictions(name):
        np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_conditional_predictions_match_reference_and_exact_information():
    # The reference intervals use flexsurv's finite-difference Hessian, whose step is too long for a
    # shape of 0.008: the first log(-log S) has a standard error of 0.115 in months, 0.067 in years.
    # The exact information is the sum of the integrals of h(t) z z', where z = (1, male, t) is
    # the gradient of the log hazard.
    actual, expected = zip(*iterate_reference_predictions("channing_gompertz_entry"), strict=True)
    np.testing.assert_allclose(np.array(actual)[:, 0], np.array(expected)[:, 0], rtol=1e-6)
    case = REFERENCE_FITS["channing_gompertz_entry"]
    intercept, shape = case["extra"]["baseline"].values()
    coefficients = [intercept, case["coef"]["sex[T.male]"], shape]
    quadrature_nodes, quadrature_weights = np.polynomial.legendre.leggauss(30)

    def compute_hazard_quadrature(start, stop, is_male):
        t = start + (stop - start) * (quadrature_nodes + 1) / 2
        log_hazard_gradient = np.array([t**0, is_male * t**0, t])
        return (
            log_hazard_gradient,
            np.exp(coefficients @ log_hazard_gradient) * quadrature_weights * (stop - start) / 2,
        )

    information = np.zeros((3, 3))
    for row in read_reference_dataset("channing").itertuples():
        log_hazard_gradient, cumhaz_summands = compute_hazard_quadrature(
            row.entry, row.time, row.sex == "male"
        )
        information += log_hazard_gradient * cumhaz_summands @ log_hazard_gradient.T
    for is_male, estimate_and_interval in enumerate(actual[::3]):
        log_hazard_gradient, cumhaz_summands = compute_hazard_quadrature(840, 1020, is_male)
        cumhaz = cumhaz_summands.sum()
        gradient = log_hazard_gradient @ cumhaz_summands / cumhaz
        half_width = 1.959964 * math.sqrt(gradient @ np.linalg.solve(information, gradient))
        expected_survival = np.exp(-cumhaz * np.exp([0, half_width, -half_width]))
        np.testing.assert_allclose(estimate_and_interval, expected_survival, rtol=1e-6)


def test_exponential_predictions_match_closed_form():
    # 4 events in 20 units: the rate is 0.2, and its log has a standard error of 1/2.
    fit = ar.fit("Surv(t, e) ~ 1", {"t": [2, 3, 4, 5, 6], "e": [1, 1, 1, 1, 0]}, dist="exponential")
    columns = ["estimate", "std.error"]
    survival = math.exp(-1)
    expected = {
        "survival": [survival, survival / 2],
        "risk": [1 - survival, survival / 2],
        "cumhaz": [1, 1 / 2],
        "hazard": [0.2, 0.1],
        "rmst": [5 * (1 - survival), 5 * (1 - 2 * survival) / 2],
    }
    for kind, values in expected.items():
        np.testing.assert_allclose(fit.predict(None, kind, times=8, given=3)[columns], [values])
    quantile_table = fit.predict(kind="quantile", p=1 - survival, given=3)
    np.testing.assert_allclose(quantile_table[columns], [[8, 2.5]])
    np.testing.assert_allclose(fit.predict(times=0)[ESTIMATE_AND_INTERVAL_COLUMNS], 1)
    assert fit.predict(kind="rmst", times=1e9)["estimate"].item() == pytest.approx(5)


def test_new_rows_use_the_fitted_levels_knots_and_centres(lung):
    terms = "poly(age, 2) + relevel(sex, ref='male') * I(ecog > 1) + offset(log(age)) + C(age > 60)"
    fit = ar.fit(f"Surv(time, event) ~ {terms}", lung, dist="cox")
    all_predictions = fit.predict(lung, times=300)
    for row in (0, 6, 20):
        np.testing.assert_allclose(
            fit.predict(lung.loc[row], times=300), all_predictions.loc[[row]]
        )


def test_incomplete_rows_keep_their_position_with_nan_estimates(lung):
    newdata = pd.DataFrame([NEW_ROW, NEW_ROW | {"age": None}, NEW_ROW], index=list("abc"))
    predictions = ar.fit(LUNG_FORMULA, lung).predict(newdata, times=[1, 2])
    assert "".join(predictions.row) == "aabbcc"
    assert predictions["estimate"].isna().tolist() == [False, False, True, True, False, False]


@pytest.mark.parametrize(
    ("terms", "newdata", "options", "message"),
    [
        (
            "sex",
            {"sex": "Male"},
            {"times": 1},
            "'Male', which the fit never saw. Did you mean 'male'",
        ),
        ("C(ecog)", {"ecog": 7}, {"times": 1}, "7, which the fit never saw"),
        ("strata(sex, ecog)", {"sex": "female", "ecog": 3}, {"times": 1}, "never saw the stratum"),
        ("age", {"agee": 1}, {"times": 1}, "no column 'age'"),
        ("age", {"age": "old"}, {"times": 1}, "plain number"),
        ("age", None, {"times": "age"}, "Give the rows"),
        ("age", NEW_ROW, {}, "takes times="),
        ("age", NEW_ROW, {"times": -1}, "from 0 up"),
        ("age", NEW_ROW, {"times": 5, "given": 9}, "before 9"),
        ("age", NEW_ROW, {"kind": "quantile", "p": 50}, "between 0 and 1"),
        ("age", NEW_ROW, {"kind": "survivel"}, "Did you mean 'survival'"),
        ("age", NEW_ROW, {"times": 1, "level": 95}, "probability"),
    ],
)
def test_predict_rejects_invalid_input(lung, terms, newdata, options, message):
    fit = ar.fit(f"Surv(time, event) ~ {terms}", lung, dist="cox")
    with pytest.raises(ar.AtriskError, match=message):
        fit.predict(newdata, **options)


def test_given_and_until_are_one_number_or_a_column(eyes):
    fit = ar.fit("Surv(time, event) ~ treated", eyes)
    with pytest.raises(ar.ModelError, match="until takes one number, not 2"):
        fit.simulate(eyes[:2], until=[6, 12])
    with pytest.raises(ar.ModelError, match="given takes one number, not 2"):
        fit.predict(eyes[:2], times=24, given=np.array([6, 12]))
    assert fit.standardise(eyes, times=24, given=6)["given"].item() == 6


@pytest.mark.parametrize("function_name", ["strata", "offset"])
def test_unknown_level_in_a_comparison_is_rejected(lung, function_name):
    fit = ar.fit(f'Surv(time, event) ~ age + {function_name}(sex == "female")', lung, dist="cox")
    with pytest.raises(ar.DataError, match="'F'"):
        fit.predict({"age": 60, "sex": "F"}, times=300)


def test_oversized_requests_are_rejected():
    data = simulate_cohort()
    fit = ar.fit(COHORT_FORMULA, data, dist="cox")
    oversized_calls = [
        lambda: fit.predict(COHORT_ROW, times=range(10**12)),
        lambda: fit.predict(data, times=np.ones(500_000)),
        lambda: fit.simulate(data, draws=10**10),
        lambda: fit.standardise(data, times=1, at={"x": range(100), "age": range(100)}),
    ]
    for oversized_call in oversized_calls:
        with pytest.raises(ar.ModelError, match="the limit is"):
            oversized_call()
