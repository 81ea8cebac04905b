"""The Cox model for left- and interval-censored times."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import atrisk as ar
from tests.support.reference import list_model_cases, read_case_data
from validation.interval_cox_coverage import SimulationDesign, simulate_records

FORMULA = "Interval(lower, upper) ~ x + z"
MIXED_RECORDS = simulate_records(1, SimulationDesign("random", 200, 0.3, has_entry=True))
ROWS = pd.DataFrame({"x": [0, 1], "z": [0.5, -0.5]})


def fit_cox(formula=FORMULA, records=MIXED_RECORDS, **options):
    return ar.fit(formula, records, dist="cox", **options)


def build_current_status_records(counts):
    """Return one inspection at time 1, with (events, survivors) `counts` for x = 0 and x = 1."""
    columns = {"lower": [0, 1, 0, 1], "upper": [1, np.inf, 1, np.inf], "x": [0, 0, 1, 1]}
    return pd.DataFrame(columns).assign(count=np.ravel(counts))


@pytest.mark.parametrize("case", list_model_cases("interval_censored_cox"))
def test_matches_icenreg(case):
    model, expected, tolerance = case["model"], case["expected"], case["tolerance"]
    formula = f"Interval({model['left']}, {model['right']}) ~ {model['covariates']}"
    fit = fit_cox(formula, read_case_data(case))
    assert fit.coef.to_dict() == pytest.approx(
        expected["coefficients"], abs=tolerance["coefficient_absolute"]
    )
    assert fit.loglik == pytest.approx(
        expected["log_likelihood"], abs=tolerance["log_likelihood_absolute"]
    )
    assert fit.contributions().loglik.sum() == pytest.approx(fit.loglik)


def test_single_inspection_is_two_binomial_samples():
    # With risk p, log H = log(-log(1 - p)) has variance p / (n (1 - p) H^2).
    fit = fit_cox(
        "Interval(lower, upper) ~ x",
        build_current_status_records([(20, 80), (30, 20)]),
        weights="count",
    )
    risks, sizes = np.array([0.2, 0.6]), np.array([100, 50])
    cumhaz = -np.log1p(-risks)
    variances = risks / (sizes * (1 - risks) * cumhaz**2)
    assert fit.coef["x"] == pytest.approx(np.log(cumhaz[1] / cumhaz[0]))
    assert fit.se["x"] == pytest.approx(np.sqrt(variances.sum()))
    predictions = fit.predict({"x": [0, 1]}, "risk", times=1)
    np.testing.assert_allclose(predictions.estimate, risks)
    np.testing.assert_allclose(predictions["std.error"], np.sqrt(risks * (1 - risks) / sizes), 1e-6)

    # Halfway to the inspection the hazard is interpolated, and after it there is no estimate.
    halfway, later = fit.predict({"x": 0}, "cumhaz", times=[0.5, 2]).itertuples()
    assert halfway.estimate == pytest.approx(cumhaz[0] / 2)
    assert halfway[4] == pytest.approx(cumhaz[0] * np.sqrt(variances[0] / 4 + 1 / 12), rel=1e-6)
    assert np.isnan(later.estimate)


@pytest.mark.slow
def test_maximum_equals_that_of_a_general_optimiser():
    records = MIXED_RECORDS.head(45).round(1).query("upper > entry")
    fit = fit_cox(records=records, entry="entry")
    # One increment at each multiple of 0.1, and one between each two.
    times = np.arange(1, 90) / 20
    lower, upper, entry = records[["lower", "upper", "entry"]].to_numpy().T[..., None]
    is_in_event_range = np.where(lower == upper, times == upper, (lower < times) & (times <= upper))
    is_survived = (entry < times) & (times <= lower) & ~is_in_event_range
    has_event = upper[:, 0] < np.inf

    def compute_negative_loglik(parameters):
        risks = np.exp(records[["x", "z"]].to_numpy() @ parameters[:2])
        event_cumhaz = risks * (is_in_event_range @ parameters[2:])
        log_probabilities = np.log(-np.expm1(-event_cumhaz[has_event]))
        return risks @ is_survived @ parameters[2:] - log_probabilities.sum()

    bounds = [(-3, 3)] * 2 + [(1e-12, None)] * len(times)
    solution = minimize(
        compute_negative_loglik,
        np.full(len(bounds), 0.1),
        bounds=bounds,
        tol=1e-12,
        options={"maxfun": 10**5},
    )
    assert fit.loglik == pytest.approx(-solution.fun, abs=1e-4)
    np.testing.assert_allclose(fit.coef, solution.x[:2], atol=1e-3)


def test_standard_error_is_the_curvature_of_the_profile_likelihood():
    fit = fit_cox(entry="entry")

    def compute_profile(coefficient):
        records = MIXED_RECORDS.assign(shift=coefficient * MIXED_RECORDS.x)
        return fit_cox("Interval(lower, upper) ~ z + offset(shift)", records, entry="entry").loglik

    step = 1e-3
    neighbours = [compute_profile(fit.coef["x"] + change) for change in (-step, step)]
    information = (2 * fit.loglik - sum(neighbours)) / step**2
    assert fit.se["x"] == pytest.approx(information**-0.5, rel=1e-4)
    upper_bound = fit.confint(method="profile").loc["x", "conf.high"]
    assert 2 * (fit.loglik - compute_profile(upper_bound)) == pytest.approx(3.84146, abs=1e-4)


def test_robust_errors_are_the_infinitesimal_jackknife():
    records = simulate_records(2, SimulationDesign("scheduled", 120)).assign(
        centre=np.arange(120) % 8, arm=np.arange(120) // 60
    )
    formula = f"{FORMULA} + strata(arm)"

    def tabulate_estimates(weights):
        fit = fit_cox(formula, records.assign(weight=weights), weights="weight", cluster="centre")
        rows = ROWS.assign(arm=[0, 1])
        return pd.concat(
            [fit.tidy(), fit.predict(rows, times=1), fit.predict(rows, times=1, given=0.5)]
        )

    table = tabulate_estimates(records.weight)
    step = 1e-5
    influences = [
        (
            tabulate_estimates(records.weight * (1 + step * (records.centre == centre))).estimate
            - table.estimate
        )
        / step
        for centre in range(8)
    ]
    np.testing.assert_allclose(table["std.error"], np.linalg.norm(influences, axis=0), rtol=2e-3)


def test_model_without_terms_is_the_turnbull_curve():
    formula = "Interval(lower, upper) ~ 1"
    fit = fit_cox(formula, entry="entry")
    times = fit.baseline.upper.iloc[2:-2]
    curve = ar.curve(formula, MIXED_RECORDS, entry="entry")
    np.testing.assert_allclose(
        fit.predict(times=times).estimate, curve.predict(times=times).estimate, rtol=1e-6
    )


def test_interval_before_the_first_step_has_positive_width():
    fit = fit_cox(records=simulate_records(3, SimulationDesign("single", 100)))
    time = fit.baseline.lower[0] / 2
    predictions = fit.predict(ROWS, "risk", times=[0, time, fit.baseline.upper[0]])
    at_origin, before, after = (predictions.iloc[index::3] for index in range(3))
    assert (at_origin["conf.high"] == 0).all()
    assert (before.estimate == 0).all()
    np.testing.assert_allclose(before["conf.high"], after["conf.high"])


def test_curves_start_after_an_early_infinite_hazard():
    early_event = pd.DataFrame([{"entry": 0, "lower": 0, "upper": 1.2, "x": 0, "z": 0}])
    late_entrants = MIXED_RECORDS.assign(**MIXED_RECORDS[["entry", "lower", "upper"]] + 1.5)
    fit = fit_cox(records=pd.concat([early_event, late_entrants]), entry="entry")
    expected = fit_cox(entry="entry").predict(ROWS, times=1)
    predictions = fit.predict(ROWS, times=2.5)
    assert (predictions.given == 1.5).all()
    np.testing.assert_allclose(predictions.estimate, expected.estimate, rtol=1e-3)


def test_rmst_and_population_errors_agree_with_row_errors():
    fit = fit_cox(records=simulate_records(4, SimulationDesign("random", 400, 0.5)))
    row = ROWS.head(1)
    for kind in ("survival", "rmst"):
        options = {"times": [0.6, 1.1], "given": 0.2}
        pd.testing.assert_frame_equal(
            fit.standardise(row, kind, **options)[["estimate", "std.error"]],
            fit.predict(row, kind, **options)[["estimate", "std.error"]],
        )


def test_saved_model_is_rounded_within_its_errors(tmp_path):
    fit = fit_cox(entry="entry")
    fit.save(tmp_path / "model.json")
    loaded = ar.load(tmp_path / "model.json")
    expected, actual = (model.predict(ROWS, times=[0.5, 1]) for model in (fit, loaded))
    assert ((actual.estimate - expected.estimate).abs() < expected["std.error"] / 4).all()
    np.testing.assert_allclose(actual["std.error"], expected["std.error"], rtol=0.05)
    assert not np.isclose(loaded.baseline.cumhaz, fit.baseline.cumhaz, rtol=1e-6).any()


def test_check_detects_crossing_hazards():
    records = simulate_records(5, SimulationDesign("random", 400))
    exponents = np.where(records.x, 2, 1)
    records = records.assign(lower=records.lower**exponents, upper=records.upper**exponents)
    fit = fit_cox(records=records)
    assert "proportional hazards" in fit.check().flagged
    assert fit.residuals().sum() == pytest.approx(0, abs=1e-5)
    assert fit.residuals("deviance").notna().all()
    np.testing.assert_allclose(fit.residuals("score").sum(), 0, atol=1e-5)


def test_exact_and_right_censored_intervals_use_the_partial_likelihood():
    eyes = ar.datasets.load("retinopathy")
    eyes["upper"] = eyes.time.where(eyes.event == 1, np.inf)
    fit = fit_cox("Interval(time, upper) ~ treated", eyes)
    assert fit.loglik == fit_cox("Surv(time, event) ~ treated", eyes).loglik
    with pytest.raises(ar.ModelError, match="not comparable"):
        ar.compare(fit_cox(), ar.fit(FORMULA, MIXED_RECORDS, dist="exponential"))


@pytest.mark.parametrize(
    ("terms", "options", "error", "message"),
    [
        ("", {"ties": "efron"}, ar.ModelError, "interval censoring does not support ties="),
        ("+ (1 | pair)", {}, ar.ModelError, "does not support left or interval"),
        ("+ strata(pair)", {}, ar.ModelError, "small strata bias"),
        ("+ strata(x)", {}, ar.ConvergenceError, "do not identify the coefficient of 'x'"),
        ("+ I(survivor * weight)", {}, ar.ConvergenceError, "no finite estimate for .*survivor"),
    ],
)
def test_invalid_models_are_rejected(terms, options, error, message):
    records = MIXED_RECORDS.assign(survivor=1 * (MIXED_RECORDS.upper == np.inf))
    with pytest.raises(error, match=message):
        fit_cox(f"{FORMULA} {terms}", records, **options)


def test_level_without_events_has_an_infinite_estimate():
    is_in_level = (MIXED_RECORDS.upper == np.inf) & (MIXED_RECORDS.pair % 2 == 0)
    records = MIXED_RECORDS.assign(level=1 * is_in_level)
    fit = fit_cox(f"{FORMULA} + level", records)
    expected = fit_cox(records=records[~is_in_level])
    assert fit.coef["level"] == -np.inf
    np.testing.assert_allclose(fit.tidy().iloc[:2, 1:], expected.tidy().iloc[:, 1:], rtol=1e-5)
    upper_bound = fit.confint().loc["level", "conf.high"]
    bound_fit = fit_cox(
        f"{FORMULA} + offset(shift)", records.assign(shift=upper_bound * is_in_level)
    )
    assert 2 * (fit.loglik - bound_fit.loglik) == pytest.approx(3.84146, abs=1e-3)
    pd.testing.assert_frame_equal(
        fit.predict(ROWS.assign(level=0), times=1), expected.predict(ROWS, times=1), rtol=1e-3
    )
    assert (fit.predict(ROWS.assign(level=1), times=1).estimate == 1).all()


def test_fit_imports_no_jax():
    script = (
        "import sys, atrisk as ar; data = dict(a=[0, 1, 2, 1], b=[2, 3, 4, 2], x=[0, 1, 0, 0]);"
        "ar.fit('Interval(a, b) ~ 1', data, dist='cox').predict(times=1);"
        "assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
