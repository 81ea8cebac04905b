"""Coverage of 95% confidence intervals under sampling weights, clusters and standardisation.

usage: python -m validation.regression_coverage [REPLICATE_COUNT [SCENARIO ...]]
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit

import atrisk as ar
from benchmarks.manual_tables import print_header, print_row

QUADRATURE_NODES, QUADRATURE_WEIGHTS = np.polynomial.hermite_e.hermegauss(60)
QUADRATURE_WEIGHTS /= QUADRATURE_WEIGHTS.sum()
COVARIATE_EFFECT = 1.5  # the log hazard ratio of a standard normal x
TREATMENT_EFFECT = -0.5
FORMULA = "Surv(time, event) ~ arm + x"


def simulate_subjects(rng, x, unit_exponentials, rate=0.5):
    """Return censored exponential times, rounded up to 0.02, with treatment confounded by `x`.

    `unit_exponentials` holds each subject's cumulative hazard at the event, and `rate` is the
    baseline hazard.
    """
    arm = 1 * (rng.random(len(x)) < expit(0.7 * x))
    event_time = unit_exponentials / (rate * np.exp(COVARIATE_EFFECT * x + TREATMENT_EFFECT * arm))
    time = np.minimum(event_time, rng.uniform(0.5, 4, len(x)))
    columns = {"time": np.ceil(time * 50) / 50, "event": 1 * (time == event_time)}
    return pd.DataFrame(columns | {"arm": arm, "x": x, "exact_time": time})


def compute_mean_survival(arm, rate=0.5):
    """Return the true survival at time 1 under treatment `arm` and baseline hazard `rate`.

    It is averaged over the standard normal covariate by quadrature.
    """
    return QUADRATURE_WEIGHTS @ np.exp(
        -rate * np.exp(COVARIATE_EFFECT * QUADRATURE_NODES + TREATMENT_EFFECT * arm)
    )


def extract_interval(table, true_value):
    """Return (estimate, lower bound, upper bound, `true_value`) for the first row of `table`."""
    return (*table[["estimate", "conf.low", "conf.high"]].iloc[0], true_value)


def evaluate_fit(fit, data, rate=0.5):
    """Return (estimate, lower bound, upper bound, true value) by estimand for `fit`.

    Curves are standardised over `data`, and `rate` is the true baseline hazard.
    """
    difference = compute_mean_survival(1, rate) - compute_mean_survival(0, rate)
    table_and_truth_by_estimand = {
        "coefficient": (fit.tidy(), TREATMENT_EFFECT),
        "prediction": (fit.predict({"arm": 0, "x": 0}, times=1), np.exp(-rate)),
        "standardised": (
            fit.standardise(data, times=1, at={"arm": 0}),
            compute_mean_survival(0, rate),
        ),
        "difference": (
            fit.standardise(data, times=1, at={"arm": [0, 1]}, contrast="difference"),
            difference,
        ),
    }
    return {
        name: extract_interval(*table_and_truth)
        for name, table_and_truth in table_and_truth_by_estimand.items()
    }


def run_independent_scenario(rng):
    """Return `evaluate_fit` of a Cox fit to 400 simulated independent subjects."""
    data = simulate_subjects(rng, rng.normal(size=400), rng.exponential(size=400))
    return evaluate_fit(ar.fit(FORMULA, data, dist="cox"), data)


def run_weibull_scenario(rng):
    """Return `evaluate_fit` of a Weibull fit to 400 independent subjects with unrounded times."""
    data = simulate_subjects(rng, rng.normal(size=400), rng.exponential(size=400))
    return evaluate_fit(ar.fit("Surv(exact_time, event) ~ arm + x", data, scale="ph"), data)


def run_survey_scenario(rng):
    """Return `evaluate_fit` of a weighted Cox fit to a sample selected by the covariate x."""
    data = simulate_subjects(rng, rng.normal(size=2000), rng.exponential(size=2000))
    selection_probability = 0.05 + 0.6 * expit(1.5 * data.x)
    data = data.assign(weight=1 / selection_probability)[
        rng.random(len(data)) < selection_probability
    ]
    return evaluate_fit(ar.fit(FORMULA, data, dist="cox", weights="weight"), data)


def run_case_cohort_scenario(rng):
    """Return `evaluate_fit` of a weighted Cox fit to all cases and 15% of the other subjects."""
    data = simulate_subjects(rng, rng.normal(size=4000), rng.exponential(size=4000), rate=0.02)
    selection_probability = np.where(data.event, 1, 0.15)
    data = data.assign(weight=1 / selection_probability)[
        rng.random(len(data)) < selection_probability
    ]
    return evaluate_fit(ar.fit(FORMULA, data, dist="cox", weights="weight"), data, rate=0.02)


def run_clustered_scenario(rng):
    """Evaluate a robust Cox fit to 120 clusters of 5, with a Clayton copula of tau = 0.5.

    Half of the variance of x is between clusters.
    """
    cluster = np.arange(600) // 5
    x = (rng.normal(size=120)[cluster] + rng.normal(size=600)) / np.sqrt(2)
    exponentials = np.log1p(rng.exponential(size=600) / rng.gamma(0.5, size=120)[cluster]) / 2
    data = simulate_subjects(rng, x, exponentials).assign(id=cluster)
    return evaluate_fit(ar.fit(FORMULA, data, dist="cox", cluster="id"), data)


def run_competing_risks_scenario(rng):
    """Evaluate competing risks in 120 clusters of 5, where each cause has mean probability 0.5."""
    cluster = np.arange(600) // 5
    exponentials = np.log1p(rng.exponential(size=600) / rng.gamma(0.5, size=120)[cluster]) / 2
    data = simulate_subjects(rng, rng.normal(size=600), exponentials).assign(id=cluster)
    data["cause"] = 1 + (rng.random(600) < rng.uniform(size=120)[cluster])
    fit = ar.competing(FORMULA, data, cause="cause", dist="cox", cluster="id")
    prediction = fit.predict({"arm": 0, "x": 0}, times=1)
    standardised_table = fit.standardise(data, times=1, at={"arm": 0})
    return {
        "prediction": extract_interval(prediction, -np.expm1(-0.5) / 2),
        "standardised": extract_interval(standardised_table, (1 - compute_mean_survival(0)) / 2),
    }


SCENARIOS = {
    "independent": run_independent_scenario,
    "weibull": run_weibull_scenario,
    "survey": run_survey_scenario,
    "case-cohort": run_case_cohort_scenario,
    "clusters": run_clustered_scenario,
    "competing": run_competing_risks_scenario,
}


def main(replicate_count="600", *scenario_names):
    print_header("Scenario", "Estimate", "Bias, in standard deviations", "Coverage")
    for name in scenario_names or SCENARIOS:
        seeds = range(int(replicate_count))
        replicates = [SCENARIOS[name](np.random.default_rng(seed)) for seed in seeds]
        for quantity in replicates[0]:
            intervals = [replicate[quantity] for replicate in replicates]
            estimate, lower, upper, true_value = np.transpose(intervals)
            bias = np.mean(estimate - true_value) / np.std(estimate)
            coverage = np.mean((lower < true_value) & (true_value < upper))
            print_row(name, quantity, f"{bias:+.2f}", f"{coverage:.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
