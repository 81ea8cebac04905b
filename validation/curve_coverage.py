"""Coverage of robust confidence intervals for curves, and size of the robust log-rank test.

python -m validation.curve_coverage coverage [SAMPLE_COUNT]
python -m validation.curve_coverage size [SAMPLE_COUNT]
"""

import sys
import warnings
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.special import ndtr

import atrisk as ar
from benchmarks.manual_tables import print_header, print_row

TIME_RESOLUTION = 0.125  # the spacing of tied times
CLAYTON_THETA = 2.0  # between the event and dropout times: Kendall's tau is 0.5
RIGHT_CENSORED_RESPONSE = "Surv(time, event)"
INTERVAL_RESPONSE = "Interval(lower, upper)"
RECURRENT_RESPONSE = "Surv(start, stop, event)"


def round_times_up(times):
    """Round `times` up to multiples of `TIME_RESOLUTION`."""
    return np.ceil(times / TIME_RESOLUTION) * TIME_RESOLUTION


def simulate_survey(rng, cluster_count=200, cluster_size=4, treated_proportion=0.5):
    """Return a sample of a clustered cohort with exponential event times and no effect of `arm`.

    The probability of selection depends on the event time and on `arm`, and `weight` is its
    inverse. Half of the cohort has delayed entry. A proportion `treated_proportion` of the
    clusters has `arm` equal to 1.
    """
    cluster = np.arange(cluster_count).repeat(1 + rng.poisson(cluster_size - 1, cluster_count))
    row_count = len(cluster)
    latent_normal = 0.6 * rng.normal(size=cluster_count)[cluster] + 0.8 * rng.normal(size=row_count)
    survival = ndtr(latent_normal)
    event_time = -np.log(survival)
    clayton_inversion_factor = rng.random(row_count) ** (-CLAYTON_THETA / (1 + CLAYTON_THETA)) - 1
    dropout_time = 2 * np.log1p(clayton_inversion_factor * survival**-CLAYTON_THETA) / CLAYTON_THETA
    entry = round_times_up(rng.uniform(-0.5, 0.5, row_count)).clip(0)
    censoring_time = entry + round_times_up(rng.uniform(0, 4, row_count))
    arm = cluster < treated_proportion * cluster_count
    selection_probability = np.where(
        event_time < 0.5, np.where(arm, 0.9, 0.6), np.where(arm, 0.25, 0.5)
    )
    event = event_time <= censoring_time
    time = np.minimum(round_times_up(event_time), censoring_time)
    visit_interval = TIME_RESOLUTION * rng.choice([1, 2], row_count)
    detection_visit_time = entry + np.ceil((event_time - entry) / visit_interval) * visit_interval
    last_visit = entry + np.ceil((censoring_time - entry) / visit_interval) * visit_interval
    is_event_detected = detection_visit_time <= last_visit
    columns = {
        "id": cluster,
        "arm": arm,
        "site": rng.integers(3, size=cluster_count)[cluster],
        "weight": 1 / selection_probability,
        "entry": entry,
        "time": time,
        "event": event,
        "cause": rng.choice(["a", "b"], row_count, p=[0.6, 0.4]),
        "lower": np.where(is_event_detected, detection_visit_time - visit_interval, last_visit),
        "upper": np.where(is_event_detected, detection_visit_time, np.inf),
        "event_time": event_time,
        "dropout_time": dropout_time,
        "truncation_time": round_times_up(rng.uniform(0.5, 4, row_count)).clip(max=2),
    }
    return pd.DataFrame(columns)[rng.random(row_count) < selection_probability]


def simulate_recurrences(rng, subject_count=150):
    """Return weighted start-stop rows with a gamma frailty, and a mean of 2 events by time 1."""
    frailty = rng.gamma(2, 0.5, subject_count)
    selection_probabilities = np.where(frailty > 1, 0.9, 0.45)
    rows = []
    for subject in np.flatnonzero(rng.random(subject_count) < selection_probabilities):
        entry = max(rng.uniform(-0.5, 0.5), 0)
        censoring_time = entry + rng.uniform(0.3, 2)
        event_count = rng.poisson(2 * frailty[subject] * (censoring_time - entry))
        times = [entry, *np.sort(rng.uniform(entry, censoring_time, event_count)), censoring_time]
        weight = 1 / selection_probabilities[subject]
        rows += [
            (subject, start, stop, index < event_count, weight)
            for index, (start, stop) in enumerate(pairwise(times))
        ]
    data = pd.DataFrame(rows, columns=["id", "start", "stop", "event", "weight"])
    return data.assign(arm=data.id % 2)


def build_curve(response, data, terms="1", **options):
    """Return the weighted, cluster-robust curve of `response ~ terms` for `data`."""
    return ar.curve(f"{response} ~ {terms}", data, weights="weight", cluster="id", **options)


def build_left_truncated_curve(response, data, terms="1", **options):
    """Return the curve of the rows of `data` that survive to their entry."""
    return build_curve(response, data.query("event_time > entry"), terms, entry="entry", **options)


def iterate_estimates(rng):
    """Yield (estimand name, table of its estimate, true value) for one sample drawn with `rng`."""
    data = simulate_survey(rng)
    survival = np.exp(-1)
    curve = build_left_truncated_curve(RIGHT_CENSORED_RESPONSE, data)
    yield "Kaplan-Meier, survival", curve.predict(times=1), survival
    yield "Kaplan-Meier, `given=`", curve.predict(times=1.5, given=0.5), survival
    rmst = TIME_RESOLUTION * np.exp(-np.arange(0, 1.5, TIME_RESOLUTION)).sum()
    yield "Kaplan-Meier, RMST", curve.predict("rmst", times=1.5), rmst
    yield (
        "Nelson-Aalen",
        curve.predict("cumhaz", times=1),
        -np.expm1(-TIME_RESOLUTION) / TIME_RESOLUTION,
    )
    unrounded_data = data.assign(time=data.event_time.where(data.event, data.time))
    yield (
        "Kaplan-Meier, median (no ties)",
        build_left_truncated_curve(RIGHT_CENSORED_RESPONSE, unrounded_data).predict("median"),
        np.log(2),
    )
    curve = build_left_truncated_curve(RIGHT_CENSORED_RESPONSE, data, cause="cause")
    yield "Aalen-Johansen", curve.predict(times=1), 0.6 * (1 - survival)
    yield "Turnbull", build_left_truncated_curve(INTERVAL_RESPONSE, data).predict(times=1), survival
    right_truncated_data = data.assign(time=round_times_up(data.event_time), event=1).query(
        "time <= truncation_time"
    )
    curve = build_curve(
        RIGHT_CENSORED_RESPONSE, right_truncated_data, right_truncation="truncation_time"
    )
    yield "Right truncation (no entry)", curve.predict("risk", times=1), np.expm1(-1) / np.expm1(-2)
    dependently_censored_data = data.eval("event = event_time < dropout_time")
    dependently_censored_data["time"] = np.minimum(data.event_time, data.dropout_time)
    options = {"censoring_copula": "clayton", "tau": 0.5, "administrative": 1e9}
    curve = build_curve(RIGHT_CENSORED_RESPONSE, dependently_censored_data, **options)
    yield "Copula-graphic (no ties or entry)", curve.predict(times=1), survival
    curve = build_curve(RECURRENT_RESPONSE, simulate_recurrences(rng))
    yield "Mean cumulative function (no ties)", curve.predict(times=1), 2


def print_coverage(sample_count):
    """Print the coverage and relative bias of each estimator over `sample_count` samples."""
    rng = np.random.default_rng(0)
    results = [
        (
            name,
            table["conf.low"][0] < true_value < table["conf.high"][0],
            table.estimate[0] / true_value - 1,
        )
        for _ in range(sample_count)
        for name, table, true_value in iterate_estimates(rng)
    ]
    means = pd.DataFrame(results).groupby(0, sort=False).mean()
    print_header("Estimate", "Coverage of 95% confidence interval", "Relative bias")
    for name, coverage, bias in means.itertuples():
        print_row(name, f"{coverage:.1%}", f"{bias:+.1%}")


def simulate_skewed_weights(rng, row_count, sigma, treated_proportion=0.5):
    """Return about `row_count` independent rows whose log weights have standard deviation `sigma`.

    `treated_proportion` is the proportion of rows in the treated arm.
    """
    data = simulate_survey(rng, 2 * row_count, 1, treated_proportion)
    return data.assign(
        weight=rng.lognormal(0, sigma, len(data)), arm=rng.random(len(data)) < treated_proportion
    )


DESIGNS = {
    "200 clusters": lambda rng: build_left_truncated_curve(
        RIGHT_CENSORED_RESPONSE, simulate_survey(rng), "arm"
    ),
    "200 clusters, stratified": lambda rng: build_left_truncated_curve(
        RIGHT_CENSORED_RESPONSE, simulate_survey(rng), "arm + strata(site)"
    ),
    "20 clusters": lambda rng: build_left_truncated_curve(
        RIGHT_CENSORED_RESPONSE, simulate_survey(rng, 20, 30), "arm"
    ),
    "40 clusters, 10 in one group": lambda rng: build_left_truncated_curve(
        RIGHT_CENSORED_RESPONSE, simulate_survey(rng, 40, 15, 0.25), "arm"
    ),
    "About 100 rows, lognormal weights with sigma 1.5": lambda rng: build_curve(
        RIGHT_CENSORED_RESPONSE, simulate_skewed_weights(rng, 100, 1.5), "arm"
    ),
    "Interval censoring, 40 clusters": lambda rng: build_left_truncated_curve(
        INTERVAL_RESPONSE, simulate_survey(rng, 40, 15), "arm"
    ),
    "Recurrent events": lambda rng: build_curve(
        RECURRENT_RESPONSE, simulate_recurrences(rng), "arm"
    ),
}


def print_type_1_error_rates(sample_count):
    """Print the log-rank test's type I error rate in each design over `sample_count` samples."""
    print_header("Design", "Rejections at the 5% level")
    for name, simulate_curve in DESIGNS.items():
        rng = np.random.default_rng(0)
        p_values = np.array([simulate_curve(rng).logrank().p_value for _ in range(sample_count)])
        print_row(name, f"{np.mean(p_values < 0.05):.1%}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ar.EmptyRiskSetWarning)
    section, *arguments = sys.argv[1:]
    print_table = {"coverage": print_coverage, "size": print_type_1_error_rates}[section]
    print_table(int(arguments[0]) if arguments else 1000)
