"""Bias and coverage of the prediction metrics, against their values on complete data.

The predictions are too extreme, so that no metric is at an ideal value. The log-likelihood depends
on how times are observed, so its target is its mean in a large sample of the same design.
Run as `python -m validation.prediction_metrics [SAMPLES]`.
"""

import sys
from contextlib import suppress

import numpy as np
import pandas as pd

from atrisk import DataError, metrics
from atrisk.metrics.concordance_index import estimate_concordance
from atrisk.metrics.estimates import Estimate, summarise_estimate
from atrisk.metrics.horizon_metrics import estimate_auc, estimate_brier_score
from atrisk.metrics.recalibration import (
    estimate_calibration_slope,
    estimate_observed_expected_ratio,
)
from atrisk.metrics.sample import SampleOptions, read_sample

ROW_COUNT = 500
POPULATION_SIZE = 200_000
HORIZON = 1.0
TIMES = [0.5, HORIZON]
RESPONSE = "Surv(time, status != 0)"
COLUMNS = ["estimate", "conf.low", "conf.high"]
DESIGNS = {
    "Right censoring": {},
    "Delayed entry": {"entry": "entry"},
    "Competing risks, delayed entry": {"entry": "entry", "cause": "status", "of": 1},
    "Clusters, sampling weights": {"cluster": "id", "weights": "weight"},
    "Interval censoring, delayed entry": {"entry": "entry"},
}


def simulate_population(rng, row_count, options):
    """Return complete Weibull event times with predicted risks, in clusters of five."""
    x = rng.normal(size=row_count)
    cluster_ids = np.arange(row_count) // 5
    effects = rng.normal(0, 0.5, row_count)[cluster_ids if "cluster" in options else slice(None)]
    time = (rng.exponential(2, row_count) * np.exp(-0.8 * x - effects)) ** (1 / 1.5)
    status = np.where(rng.random(row_count) < 0.3 * ("cause" in options), 2, 1)
    data = pd.DataFrame({"id": cluster_ids, "x": x, "time": time, "status": status})
    for index, horizon in enumerate(TIMES):
        data[f"risk_{index}"] = -np.expm1(-0.45 * horizon**1.5 * np.exp(x.round(1)))
    return data.assign(noisy=x + rng.normal(size=row_count))


def observe_rows(rng, row_count, design):
    """Return about `row_count` censored, truncated or sampled rows of the named `design`."""
    options = DESIGNS[design]
    data = simulate_population(rng, int(1.3 * row_count), options)
    entry = rng.uniform(0, 1.2, len(data)) * ("entry" in options)
    end = entry + rng.uniform(0, 3, len(data))
    probabilities = np.where((data["x"] < 0) & ("weights" in options), 0.4, 1.0)
    is_observed = (data["time"] > entry) & (rng.random(len(data)) < probabilities)
    time = np.minimum(data["time"], end)
    lower = np.minimum(entry + np.floor((time - entry) / 0.3) * 0.3, 3)
    has_interval = (data["time"] < end) & (lower < 2.5)
    return data.assign(
        entry=entry,
        time=time,
        status=data["status"] * (data["time"] < end),
        weight=1.1 / probabilities,
        lower=lower,
        upper=np.where(has_interval, lower + 0.3, np.inf),
    )[is_observed]


def estimate_log_likelihood(data, design):
    """Return the estimate and interval of the mean log-likelihood of `data`."""
    response = "Interval(lower, upper)" if "Interval" in design else RESPONSE
    times = np.array([0.5, 1, 2, 3])
    risks = -np.expm1(-0.45 * np.outer(np.exp(0.6 * data["x"]), times**1.5))
    table = metrics.log_likelihood(response, data, risks=risks, times=times, **DESIGNS[design])
    return table[COLUMNS].to_numpy()[0]


def estimate_metrics(data, options):
    """Return by metric the estimate and interval in `data`, with the metrics' `options`.

    It calls the estimators behind the public functions, so that `data` is read only once.
    """
    sample = read_sample(RESPONSE, data, SampleOptions(**options))
    early_risks, risks, noisy_scores = data[["risk_0", "risk_1", "noisy"]].to_numpy().T
    outcomes = sample.weight_outcomes(HORIZON)
    concordance, noisy_concordance = (
        estimate_concordance(sample, scores, "uno", HORIZON)[0] for scores in (risks, noisy_scores)
    )
    brier = estimate_brier_score(outcomes, risks)
    early_brier = estimate_brier_score(sample.weight_outcomes(TIMES[0]), early_risks)
    estimates = {
        "Uno's concordance": concordance,
        "Difference in concordance": concordance.subtract(noisy_concordance),
        "AUC": estimate_auc(outcomes, risks),
        "Brier score": brier,
        "Integrated Brier score": Estimate(
            (brier.value + early_brier.value) / 2, (brier.influence + early_brier.influence) / 2
        ),
        "Observed/expected": estimate_observed_expected_ratio(sample, outcomes, risks),
        "Calibration slope": estimate_calibration_slope(outcomes, risks),
    }
    summaries = {name: summarise_estimate(sample, item, 0.95) for name, item in estimates.items()}
    return {name: [summary[key] for key in COLUMNS] for name, summary in summaries.items()}


def print_curve_rows(sample_count):
    """Print the bias and coverage of calibration curves of the true risks, under delayed entry."""
    rng = np.random.default_rng(1)
    nodes, weights = np.polynomial.hermite_e.hermegauss(15)
    tables = {"groups": [], "spline": []}
    for _ in range(sample_count):
        data = observe_rows(rng, ROW_COUNT, "Delayed entry")
        hazards = 0.5 * np.exp(np.add.outer(0.8 * data["x"].to_numpy(), 0.5 * nodes))
        risks = -np.expm1(-hazards) @ weights / weights.sum()
        for method, results in tables.items():
            with suppress(DataError):
                options = {"times": HORIZON, "entry": "entry", "method": method, "groups": 5}
                results.append(metrics.calibration_curve(RESPONSE, data, risks=risks, **options))
    for method, results in tables.items():
        for index, points in pd.concat(results).groupby(level=0):
            target = points["predicted"]
            coverage = target.between(points["conf.low"], points["conf.high"]).mean()
            bias = (points["estimate"] - target).mean()
            print(
                f"| Delayed entry | Calibration curve by {method}, point {index + 1} of 5 | "
                f"{target.mean():.3f} | {bias:+.4f} | {coverage:.1%} |"
            )


def main(sample_count=600):
    """Print the bias and coverage of each metric, from `sample_count` samples of each design."""
    rng = np.random.default_rng(0)
    print("| Design | Metric | Target | Bias | Coverage |\n|---|---|---|---|---|")
    for design, options in DESIGNS.items():
        has_exact_times = "Interval" not in design
        has_log_likelihood = "Interval" in design or "cluster" in options
        targets, results = {}, []
        if has_exact_times:
            causes = {name: options[name] for name in options.keys() & {"cause", "of"}}
            targets |= estimate_metrics(simulate_population(rng, POPULATION_SIZE, options), causes)
        if has_log_likelihood:
            population = observe_rows(rng, POPULATION_SIZE, design)
            targets["Log-likelihood"] = estimate_log_likelihood(population, design)
        for _ in range(sample_count):
            data = observe_rows(rng, ROW_COUNT, design)
            try:
                estimates = estimate_metrics(data, options) if has_exact_times else {}
            except DataError:  # an early risk set is empty
                continue
            if has_log_likelihood:
                estimates["Log-likelihood"] = estimate_log_likelihood(data, design)
            results.append(estimates)
        for name, (target, _, _) in targets.items():
            values, lower, upper = np.transpose([estimates[name] for estimates in results])
            coverage = np.mean((lower <= target) & (target <= upper))
            bias = values.mean() - target
            print(
                f"| {design} | {name} | {target:.3f} | {bias:+.4f} | {coverage:.1%} |", flush=True
            )
        if refused_count := sample_count - len(results):
            print(f"| {design} | Samples refused | | | {refused_count} |")
    print_curve_rows(sample_count)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
