"""Coverage of 95% confidence intervals for time-varying effects, odds splines and paths.

usage: python -m validation.time_varying_coverage [REPLICATE_COUNT [SCENARIO ...]]
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

import atrisk as ar
from benchmarks.manual_tables import print_header, print_row

SUBJECT_COUNT = 400
RATE = 0.5
TREATMENT_EFFECT = -0.5
TREATED_SHAPE = 1.5  # the hazards cross, since the controls have the Weibull shape 1
COVARIATE_EFFECT = 0.3  # of a skewed covariate x
FORMULA = "Surv(start, stop, event) ~ arm + x"
TREATED_ROW = {"arm": 1, "x": 1.0}
CONTROL_ROW = {"arm": 0, "x": 1.0}
TIMES = np.array([0.5, 2.0])
WEIGHTED_OPTIONS = {"weights": "weight", "cluster": "id"}


def simulate_cohort(rng, invert_cumhaz, is_complex):
    """Return a cohort whose event times are `invert_cumhaz(cumhaz, arm, x)`.

    If `is_complex`, it has delayed entry, times rounded up to 0.01, fractional weights, and pairs
    of correlated subjects in the same arm.
    """
    pair_indices = np.arange(SUBJECT_COUNT) // 2
    arm = pair_indices % 2
    x = rng.exponential(size=SUBJECT_COUNT)
    normal_scores = rng.normal(size=SUBJECT_COUNT)
    start = np.zeros(SUBJECT_COUNT)
    if is_complex:
        normal_scores = 0.8 * normal_scores + 0.6 * rng.normal(size=SUBJECT_COUNT)[pair_indices]
        start = rng.choice([0, 0, 0.1, 0.3], SUBJECT_COUNT)
    event_time = invert_cumhaz(-np.log(ndtr(normal_scores)), arm, x)
    censoring_time = rng.uniform(1, 5, SUBJECT_COUNT).round(2)
    stop = np.minimum(event_time, censoring_time)
    columns = {
        "id": pair_indices,
        "start": start,
        "stop": np.ceil(stop * 100 - 1e-9) / 100 if is_complex else stop,
        "event": event_time < censoring_time,
        "arm": arm,
        "x": x,
        "weight": rng.uniform(0.5, 2.5, SUBJECT_COUNT),
    }
    return pd.DataFrame(columns)[event_time > start]


def compute_multiplier(arm, x):
    """Return the cumulative hazard, or the odds of an event, at time 1 for `arm` and `x`."""
    return RATE * np.exp(TREATMENT_EFFECT * arm + COVARIATE_EFFECT * x)


def invert_crossing_cumhaz(cumhaz, arm, x):
    """Return the times at which the crossing Weibull hazards of `arm` and `x` sum to `cumhaz`."""
    return (cumhaz / compute_multiplier(arm, x)) ** (1 / np.where(arm, TREATED_SHAPE, 1))


def invert_proportional_cumhaz(cumhaz, arm, x):
    """Return the times at which the constant hazards of `arm` and `x` sum to `cumhaz`."""
    return cumhaz / compute_multiplier(arm, x)


def invert_odds_cumhaz(cumhaz, arm, x):
    """Return the times at which the log-logistic hazards of `arm` and `x` sum to `cumhaz`."""
    return np.expm1(cumhaz) / compute_multiplier(arm, x)


def extract_intervals(table, true_values, names):
    """Return (estimate, lower bound, upper bound, true value) for each row of `table`, by name."""
    rows = np.column_stack([table[["estimate", "conf.low", "conf.high"]], true_values])
    return dict(zip(names, rows, strict=True))


def evaluate_crossing_hazards(rng, is_complex, **options):
    """Fit time-varying effects with `options` to a cohort, and return its intervals by name."""
    cohort = simulate_cohort(rng, invert_crossing_cumhaz, is_complex)
    fit = ar.fit(FORMULA, cohort, **options, **(WEIGHTED_OPTIONS if is_complex else {}))
    true_ratios = np.exp(TREATMENT_EFFECT) * TREATED_SHAPE * TIMES ** (TREATED_SHAPE - 1)
    ratios = fit.contrast({"arm": 1}, {"arm": 0}, TIMES, kind="ratio")
    grid = np.linspace(0, 2, 2001)
    true_survival = np.exp(-compute_multiplier(**TREATED_ROW) * grid**TREATED_SHAPE)
    intervals = extract_intervals(ratios, true_ratios, [f"Hazard ratio at {t:g}" for t in TIMES])
    survival = fit.predict(TREATED_ROW, times=2)
    intervals |= extract_intervals(survival, true_survival[-1:], ["Survival at 2"])
    if options["dist"] == "cox":
        rmst = fit.predict(TREATED_ROW, "rmst", times=2)
        intervals |= extract_intervals(rmst, [np.trapezoid(true_survival, grid)], ["RMST at 2"])
    return intervals


def evaluate_periods_and_path(rng):
    """Return the intervals of period effects, and along a path, under proportional hazards."""
    cohort = simulate_cohort(rng, invert_proportional_cumhaz, is_complex=True)
    fit = ar.fit(FORMULA, cohort, dist="cox", time_varying={"arm": [1]}, **WEIGHTED_OPTIONS)
    ratios = fit.contrast({"arm": 1}, {"arm": 0}, TIMES, kind="ratio")
    names = [f"Hazard ratio at {time:g}" for time in TIMES]
    path = [CONTROL_ROW | {"start": 0}, TREATED_ROW | {"start": 0.5}]
    cumhaz = 0.5 * compute_multiplier(**CONTROL_ROW) + 1.5 * compute_multiplier(**TREATED_ROW)
    intervals = extract_intervals(ratios, np.full(2, np.exp(TREATMENT_EFFECT)), names)
    survival = fit.predict_path(path, times=2)
    return intervals | extract_intervals(survival, [np.exp(-cumhaz)], ["Survival along a path"])


def evaluate_odds_spline(rng):
    """Return the intervals of a proportional odds spline."""
    cohort = simulate_cohort(rng, invert_odds_cumhaz, is_complex=True)
    fit = ar.fit(FORMULA, cohort, dist="spline", scale="po", **WEIGHTED_OPTIONS)
    ratio = fit.contrast({"arm": 1}, {"arm": 0})
    true_survival = expit(-np.log(2 * compute_multiplier(**TREATED_ROW)))
    intervals = extract_intervals(ratio, [np.exp(TREATMENT_EFFECT)], ["Odds ratio"])
    survival = fit.predict(TREATED_ROW, times=2)
    return intervals | extract_intervals(survival, [true_survival], ["Survival at 2"])


def build_crossing_scenario(dist, form, is_complex):
    """Return the scenario in which the model `dist` gives the treatment the time-varying `form`."""
    return partial(
        evaluate_crossing_hazards, is_complex=is_complex, dist=dist, time_varying={"arm": form}
    )


SCENARIOS = {
    "Cox, log(t), independent rows": build_crossing_scenario("cox", "log(t)", is_complex=False),
    "Cox, spline": build_crossing_scenario("cox", "spline", is_complex=True),
    "Cox, periods": evaluate_periods_and_path,
    "Spline, log(t)": build_crossing_scenario("spline", "log(t)", is_complex=True),
    "Spline, spline, independent rows": build_crossing_scenario("spline", "spline", False),
    "Odds spline": evaluate_odds_spline,
}


def run_scenario(name, replicate_count):
    """Print a row for each quantity of the scenario `name`, from `replicate_count` samples."""
    results = []
    for seed in range(replicate_count):
        try:
            results.append(SCENARIOS[name](np.random.default_rng(seed)))
        except ar.ConvergenceError:
            continue
    for quantity in results[0]:
        estimates, lower, upper, truth = np.transpose([result[quantity] for result in results])
        coverage = np.mean((lower <= truth) & (truth <= upper))
        cells = f"{truth[0]:.3f}", f"{np.median(estimates):.3f}", f"{coverage:.3f}"
        print_row(name, quantity, *cells, len(results))


if __name__ == "__main__":
    print_header("Model", "Quantity", "Truth", "Median estimate", "Coverage", "Fits")
    for scenario_name in sys.argv[2:] or SCENARIOS:
        run_scenario(scenario_name, int(sys.argv[1]) if sys.argv[1:] else 400)
