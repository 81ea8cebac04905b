"""Cox models with time-varying effects, against R and against ordinary fits to split episodes."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from atrisk.models.cox.time_varying.relative_hazards import RelativeHazards
from atrisk.models.cox.time_varying.time_basis import TimeBasis, TimeFunction
from tests.support.reference import list_model_cases, read_case_data

FORMULA = "Surv(start, stop, event) ~ x + arm + offset(shift) + strata(site)"
FORMS = {"x": "log(t)", "arm": [1.0]}
EPISODE_TERMS = ["x", "x_log_time", "b_early", "b_late", "c_early", "c_late"]
EPISODE_FORMULA = (
    f"Surv(start, stop, event) ~ {' + '.join(EPISODE_TERMS)} + offset(shift) + strata(site)"
)
OPTION_SETS = {
    "efron": {},
    "breslow": {"ties": "breslow"},
    "frequency": {"weights": "count"},
    "clusters": {"cluster": "family"},
    "sampling": {"weights": "weight", "cluster": "family"},
}


def simulate_cohort(row_count=300, seed=1):
    """Return rows with tied times, delayed entry, strata, weights, clusters and an offset."""
    rng = np.random.default_rng(seed)
    start = rng.choice([0, 0, 0.2, 0.5], row_count)
    x = rng.normal(size=row_count)
    duration = np.ceil(20 * rng.exponential(1.5 * np.exp(-0.4 * x))) / 20
    return pd.DataFrame(
        {
            "start": start,
            "stop": np.round(np.minimum(start + duration, 4), 2),
            "event": (start + duration < 4) & (rng.random(row_count) < 0.8),
            "x": x,
            "arm": rng.choice(["a", "b", "c"], row_count),
            "site": rng.choice(["north", "south"], row_count),
            "shift": rng.normal(3, 0.2, row_count),
            "count": rng.integers(1, 4, row_count),
            "weight": rng.uniform(0.5, 2, row_count),
            "family": np.arange(row_count) // 3,
        }
    )


def split_at_event_times(rows, event_times):
    """Return `rows` split at `event_times`, with the columns `EPISODE_TERMS` at each stop time."""
    episodes = ar.split_episodes(
        rows.assign(subject=rows.index), np.unique(event_times), time="stop", start="start"
    )
    is_late = episodes.stop > 1
    return episodes.assign(
        x_log_time=episodes.x * np.log(episodes.stop),
        b_early=1.0 * (episodes.arm == "b") * ~is_late,
        b_late=1.0 * (episodes.arm == "b") * is_late,
        c_early=1.0 * (episodes.arm == "c") * ~is_late,
        c_late=1.0 * (episodes.arm == "c") * is_late,
    )


def fit_both_ways(options):
    """Return a cohort, its episodes, and the equivalent fits to each with `options`."""
    cohort = simulate_cohort()
    episodes = split_at_event_times(cohort, cohort.stop[cohort.event])
    fit = ar.fit(FORMULA, cohort, dist="cox", time_varying=FORMS, **options)
    return cohort, episodes, fit, ar.fit(EPISODE_FORMULA, episodes, dist="cox", **options)


@pytest.mark.parametrize(
    "case",
    list_model_cases("cox_time_varying_coefficient") + list_model_cases("cox_step_coefficient"),
)
def test_reference_cases(case):
    model, expected = case["model"], case["expected"]
    forms = {model["varying"]: model.get("cuts", "log(t)")}
    fit = ar.fit(model["formula"], read_case_data(case), dist="cox", time_varying=forms)
    assert fit.loglik == pytest.approx(expected["log_partial_likelihood"], abs=1e-6)
    assert fit.coef.to_dict() == pytest.approx(expected["coefficients"], abs=1e-7)
    assert fit.se.to_dict() == pytest.approx(expected["se"], rel=1e-6)


@pytest.mark.parametrize("options", OPTION_SETS.values(), ids=OPTION_SETS)
def test_fit_equals_an_ordinary_fit_to_split_episodes(options):
    _, episodes, fit, expected_fit = fit_both_ways(options)
    assert list(fit.coef.index[:3]) == ["x", "x:log(t)", "arm[T.b]:period_1"]
    assert fit.loglik == pytest.approx(expected_fit.loglik, abs=1e-8)
    np.testing.assert_allclose(fit.coef, expected_fit.coef, atol=1e-7)
    np.testing.assert_allclose(fit.vcov, expected_fit.vcov, atol=1e-8)
    np.testing.assert_allclose(fit.baseline.cumhaz, expected_fit.baseline.cumhaz, rtol=1e-6)
    assert fit.contributions().loglik.sum() == pytest.approx(fit.loglik)
    for kind in ("martingale", "dfbeta"):
        expected = expected_fit.residuals(kind).groupby(episodes.subject).sum()
        np.testing.assert_allclose(fit.residuals(kind), expected, atol=1e-6)
    np.testing.assert_allclose(
        fit.residuals("schoenfeld"), expected_fit.residuals("schoenfeld"), atol=1e-6
    )


@pytest.mark.parametrize("options", OPTION_SETS.values(), ids=OPTION_SETS)
def test_predictions_equal_those_along_the_path_of_split_episodes(options):
    cohort, _, fit, expected_fit = fit_both_ways(options)
    rows = cohort.head(2).assign(start=0.0, stop=3.0)
    paths = split_at_event_times(rows, cohort.stop[cohort.event])
    times = [0.5, 1.0, 2.5]
    expected = expected_fit.predict_path(paths, times=times, id="subject")
    columns = ["estimate", "std.error"]
    np.testing.assert_allclose(fit.predict(rows, times=times)[columns], expected[columns], 1e-5)
    single_row_mean = fit.standardise(rows.head(1)[["x", "arm", "site", "shift"]], times=times)
    np.testing.assert_allclose(single_row_mean[columns], expected[columns][:3], 1e-5)


@pytest.mark.parametrize("options", [{}, {"cluster": "family"}], ids=["model", "robust"])
def test_restricted_mean_and_its_error_follow_from_the_survival_curve(options):
    cohort, _, fit, _ = fit_both_ways(options)
    rows = cohort.head(3)[["x", "arm", "site", "shift"]]
    grid = np.arange(41) / 20
    survival = fit.predict(rows, times=grid[:-1]).estimate.to_numpy().reshape(3, -1)
    rmst = fit.predict(rows, "rmst", times=2)
    np.testing.assert_allclose(rmst.estimate, survival @ np.diff(grid))
    assert fit.standardise(rows, "rmst", times=2).estimate[0] == pytest.approx(rmst.estimate.mean())
    single_row_mean = fit.standardise(rows.head(1), "rmst", times=2)
    assert single_row_mean["std.error"][0] == pytest.approx(rmst["std.error"][0])
    # Between the first two event times, the area is a constant plus a multiple of the survival.
    first_area = fit.predict(rows, "rmst", times=0.09)
    first_survival = fit.predict(rows, times=0.05)
    np.testing.assert_allclose(first_area["std.error"], 0.04 * first_survival["std.error"])


@pytest.mark.parametrize("options", [{}, {"cluster": "family"}], ids=["model", "robust"])
def test_quantiles_and_simulated_times_follow_the_survival_curve(options):
    cohort, _, fit, _ = fit_both_ways(options)
    row = cohort.head(1)
    quantile = fit.predict(row, "quantile", p=0.3).iloc[0]
    before, after = fit.predict(row, times=[quantile.estimate - 0.01, quantile.estimate]).estimate
    assert before > 0.7 > after
    curve = fit.predict(row, times=np.arange(80) / 20)
    for bound in ("conf.low", "conf.high"):
        assert quantile[bound] == pytest.approx(curve.time[curve[bound] < 0.7].min())
    simulated = fit.simulate(row, draws=20_000, given=0.5, seed=1)
    expected = fit.predict(row, times=2, given=0.5).estimate[0]
    assert (simulated.time > 2).mean() == pytest.approx(expected, abs=0.012)


@pytest.mark.parametrize("seed", range(4))
def test_tiled_sums_equal_direct_sums(seed):
    rng = np.random.default_rng(seed)
    row_count, time_count = 1500, 900
    knots = (0.1, 0.5, 1.0, 3.0)
    functions = [
        TimeFunction("constant"),
        TimeFunction("t"),
        TimeFunction("log(t)"),
        TimeFunction("spline", knots, 1),
        TimeFunction("period", (0.7,), 2),
    ]
    basis = TimeBasis([], functions, np.zeros(0, int), np.zeros(0, int))
    times = np.sort(rng.exponential(size=time_count))
    start_indices = rng.integers(0, 300, row_count) * (seed % 2)
    stop_indices = rng.integers(start_indices, time_count + 1)
    multipliers = rng.standard_t(4, (row_count, len(functions))) * [1, 0.5, 1, 0.1, 1]
    set_indices = np.arange(time_count)[:, None]
    is_at_risk = (start_indices <= set_indices) & (set_indices < stop_indices)
    matrix = np.exp(basis.evaluate(times) @ multipliers.T) * is_at_risk
    hazards = RelativeHazards.from_intervals(basis, times, start_indices, stop_indices, multipliers)
    row_values, set_values = rng.random((row_count, 2)), rng.random((time_count, 2))
    np.testing.assert_allclose(hazards.sum_by_risk_set(row_values), matrix @ row_values, 1e-10)
    np.testing.assert_allclose(hazards.sum_by_row(set_values), matrix.T @ set_values, 1e-10)


@pytest.mark.parametrize("form", ["t", "log(t)", "spline"])
def test_fit_does_not_depend_on_the_unit_of_time(form):
    cohort = simulate_cohort()
    in_seconds = cohort.assign(start=cohort.start * 3e7, stop=cohort.stop * 3e7, x=cohort.x + 2000)
    fit, rescaled_fit = (
        ar.fit(FORMULA, data, dist="cox", time_varying={"x": form}) for data in (cohort, in_seconds)
    )
    assert rescaled_fit.loglik == pytest.approx(fit.loglik, abs=1e-7)
    assert rescaled_fit.se["arm[T.b]"] == pytest.approx(fit.se["arm[T.b]"])


def test_likelihood_ratio_tests_recognise_nested_forms():
    cohort = simulate_cohort()
    constant, logarithmic, spline, periods = (
        ar.fit(FORMULA, cohort, dist="cox", time_varying=forms)
        for forms in (None, {"x": "log(t)"}, {"x": "spline"}, {"x": [0.5, 1, 2]})
    )
    assert ar.lrtest(constant, periods).df == 3
    assert ar.lrtest(logarithmic, spline).df == 2
    with pytest.raises(ar.ModelError, match="not a special case"):
        ar.lrtest(logarithmic, periods)
    np.testing.assert_allclose(
        logarithmic.confint(method="profile"), logarithmic.confint(), atol=0.02
    )


@pytest.mark.parametrize("options", [{}, {"cluster": "family"}], ids=["model", "robust"])
@pytest.mark.parametrize(("exact", "tolerance"), [(True, 1e-9), (False, 0.15)])
def test_saved_model_predicts_like_the_fit(tmp_path, options, exact, tolerance):
    cohort, _, fit, _ = fit_both_ways(options)
    fit.save(tmp_path / "model.json", exact=exact)
    expected, loaded = (
        model.predict(cohort.head(6), times=[0.5, 2])
        for model in (fit, ar.load(tmp_path / "model.json"))
    )
    assert ((loaded.estimate - expected.estimate).abs() < tolerance * expected["std.error"]).all()
    np.testing.assert_allclose(loaded["std.error"], expected["std.error"], rtol=tolerance)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_varying": {"armm": "t"}}, "not a term of the formula. Did you mean 'arm'"),
        ({"time_varying": {"x": "sqrt(t)"}}, "Unknown time_varying form"),
        ({"time_varying": {"x": [1, 1]}}, "distinct times above 0"),
        ({"time_varying": {"x": [1, 9]}}, r"no event in the period \(9, inf\]"),
        ({"time_varying": "x"}, "maps terms to"),
        ({"time_varying": {"x": "t"}, "frailty": "gamma", "cluster": "family"}, "time_varying="),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(ar.AtriskError, match=message):
        ar.fit(FORMULA, simulate_cohort(), dist="cox", **options)


def test_events_at_time_zero_need_a_form_without_logarithms():
    cohort = simulate_cohort().assign(stop=lambda rows: rows.stop - 0.05)
    formula = "Surv(stop, event) ~ x"
    assert np.isfinite(ar.fit(formula, cohort, dist="cox", time_varying={"x": "t"}).se).all()
    with pytest.raises(ar.DataError, match="event at time 0"):
        ar.fit(formula, cohort, dist="cox", time_varying={"x": "log(t)"})


def test_group_without_events_in_a_period_is_named():
    cohort = simulate_cohort()
    cohort["event"] &= (cohort.arm != "b") | (cohort.stop <= 1)
    with pytest.raises(ar.ConvergenceError, match=r"arm\[T.b\]:period_2"):
        ar.fit(FORMULA, cohort, dist="cox", time_varying=FORMS)


def test_hazard_ratio_is_the_sum_of_coefficients_times_functions_of_time():
    _, _, fit, _ = fit_both_ways({})
    times = np.array([0.5, 1, 2])
    ratios = fit.contrast({"x": 3, "arm": "b"}, {"x": 1, "arm": "a"}, times, kind="ratio")
    weights = np.column_stack([[2] * 3, 2 * np.log(times), times <= 1, times > 1, np.zeros((3, 2))])
    standard_errors = np.sqrt(np.diag(weights @ fit.vcov.to_numpy() @ weights.T))
    np.testing.assert_allclose(np.log(ratios.estimate), weights @ fit.coef)
    np.testing.assert_allclose(ratios["std.error"], ratios.estimate * standard_errors)
    with pytest.raises(ar.ModelError, match="cannot predict 'hazard'"):
        fit.predict(simulate_cohort(), "hazard", times=1)
