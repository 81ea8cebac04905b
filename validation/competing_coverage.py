"""Coverage and size of Fine-Gray regression, Gray's test, curve contrasts and log-rank tests.

python -m validation.competing_coverage fine_gray [SAMPLE_COUNT]
python -m validation.competing_coverage curves [SAMPLE_COUNT]
"""

import sys
import warnings
from collections import defaultdict

import numpy as np
import pandas as pd
from scipy.special import ndtr

import atrisk as ar
from benchmarks.manual_tables import print_header, print_row

CAUSE_PROBABILITY = 0.4  # of cause 1, in the reference arm
LOG_RATIO = 0.5
HORIZON = 1.5
TIME_RESOLUTION = 1 / 32
DESIGNS = {
    "Ties": {},
    "Ties, entry": {"entry": "entry"},
    "Ties, entry, weights, clusters": {"entry": "entry", "weights": "weight", "cluster": "id"},
}


def compute_risk(time, log_ratio):
    """Return the cumulative incidence of cause 1 at `time`, for a subdistribution `log_ratio`."""
    return 1 - (1 + CAUSE_PROBABILITY * np.expm1(-time)) ** np.exp(log_ratio)


def round_times_up(times):
    """Round `times` up to multiples of `TIME_RESOLUTION`."""
    return np.ceil(times / TIME_RESOLUTION) * TIME_RESOLUTION


def simulate_cohort(rng, options, log_ratio, competing_rate_ratio, cohort_size=600):
    """Return a sample with the entry, weights and clusters that `options` name.

    In arm 1, cause 1 has the subdistribution `log_ratio`, and the times of cause 2 are divided by
    `competing_rate_ratio`. Selection depends on the outcome, and `weight` is its inverse.
    """
    cluster = np.arange(cohort_size) // 4
    correlation = 0.4 if "cluster" in options else 0.0
    shared_normal = rng.normal(size=cohort_size)[cluster]
    uniform = ndtr(
        correlation**0.5 * shared_normal + (1 - correlation) ** 0.5 * rng.normal(size=cohort_size)
    )
    arm = 1 * (rng.random(cohort_size) < rng.beta(1, 1, cohort_size)[cluster])
    is_first_cause = uniform < compute_risk(np.inf, log_ratio * arm)
    baseline_risk = 1 - (1 - uniform * is_first_cause) ** np.exp(-log_ratio * arm)
    first_cause_time = -np.log1p(-baseline_risk / CAUSE_PROBABILITY)
    second_cause_time = rng.exponential(size=cohort_size) / competing_rate_ratio**arm
    event_time = round_times_up(np.where(is_first_cause, first_cause_time, second_cause_time))
    entry = round_times_up(rng.uniform(-0.3, 0.9, cohort_size)).clip(0) * ("entry" in options)
    censoring_time = entry + round_times_up(rng.uniform(0, 4, cohort_size))
    selection_probability = np.where(is_first_cause, 0.9, 0.45 if "weights" in options else 0.9)
    time = np.minimum(event_time, censoring_time)
    event = event_time <= censoring_time
    lower = np.maximum(np.ceil(time * 4 - 1) / 4, entry)  # visits at entry and every quarter
    is_detected = event_time <= np.floor(censoring_time * 4) / 4
    columns = {
        "id": cluster,
        "arm": arm,
        "site": rng.integers(3, size=cohort_size),
        "entry": entry,
        "time": time,
        "event": event,
        "cause": 2 - is_first_cause,
        "weight": 1 / selection_probability,
        "lower": np.where(is_detected, lower, np.maximum(np.floor(censoring_time * 4) / 4, entry)),
        "upper": np.where(is_detected, np.ceil(time * 4) / 4, np.inf),
    }
    is_selected = rng.random(cohort_size) < selection_probability
    return pd.DataFrame(columns)[is_selected & (event_time > entry)]


def is_covered(table, truth):
    """Return whether the confidence interval in the first row of `table` contains `truth`."""
    return table["conf.low"].iloc[0] <= truth <= table["conf.high"].iloc[0]


def evaluate_fine_gray(rng, options):
    """Yield the name and outcome of each Fine-Gray statistic, for one sample with `options`."""
    data = simulate_cohort(rng, options, LOG_RATIO, 2.0)
    for variance in ("estimated_weights", "known_weights"):
        fit = ar.competing(
            "Surv(time, event) ~ arm",
            data,
            cause="cause",
            model="fine_gray",
            variance=variance,
            **options,
        ).fits[1]
        yield f"Coverage of the coefficient, {variance}", is_covered(fit.tidy(), LOG_RATIO)
        risk = fit.predict({"arm": 1}, "risk", times=HORIZON)
        yield f"Coverage of a risk, {variance}", is_covered(risk, compute_risk(HORIZON, LOG_RATIO))
        yield f"Mean standard error of a risk, {variance}", risk["std.error"].item()
        yield f"Mean standard error of the coefficient, {variance}", fit.se.item()
    yield "Bias of the coefficient", fit.coef.item() - LOG_RATIO
    flagged_checks = fit.check().flagged
    for name in ("proportional hazards", "censoring weights"):
        yield f"Size of the {name} check", name in flagged_checks


def evaluate_curves(rng, options):
    """Yield the name and outcome of each test and contrast, for null samples with `options`."""
    data = simulate_cohort(rng, options, 0.0, 2.0)
    incidence = ar.curve("Surv(time, event) ~ arm", data, cause="cause", **options)
    yield "Size of Gray's test", incidence.gray_test().loc[1, "p.value"] < 0.05
    risk_ratio = incidence.contrast("risk", times=HORIZON, scale="ratio")
    yield "Coverage of a risk ratio", is_covered(risk_ratio, 1)
    yield "Coverage of an RMTL difference", is_covered(incidence.contrast("rmtl", times=HORIZON), 0)

    data = simulate_cohort(rng, options, 0.0, 1.0)
    curve = ar.curve("Surv(time, event) ~ arm", data, **options)
    for kind in ("survival", "rmst"):
        yield f"Coverage of a {kind} difference", is_covered(curve.contrast(kind, times=HORIZON), 0)
    for rho, gamma in ((1, 0), (0, 1)):
        p_value = curve.logrank(rho=rho, gamma=gamma).p_value
        yield f"Size of Fleming-Harrington({rho}, {gamma})", p_value < 0.05
    curve = ar.curve("Surv(time, event) ~ site", data, **options)
    yield "Size of the trend test", curve.logrank(trend=True).p_value < 0.05
    yield (
        "Family-wise error of pairwise tests",
        curve.pairwise_logrank()["adj.p.value"].min() < 0.05,
    )
    curve = ar.curve("Interval(lower, upper) ~ arm", data, **options)
    yield (
        "Coverage of a Turnbull RMST difference",
        is_covered(curve.contrast("rmst", times=HORIZON), 0),
    )


def print_study(evaluate_sample, sample_count):
    """Print by design the mean over `sample_count` samples of each `evaluate_sample` outcome."""
    means = defaultdict(list)
    for options in DESIGNS.values():
        rng = np.random.default_rng(0)
        outcomes = pd.DataFrame(dict(evaluate_sample(rng, options)) for _ in range(sample_count))
        for name, mean in outcomes.mean().items():
            means[name].append(f"{mean:.3f}")
    print_header(f"Over {sample_count} samples", *DESIGNS)
    for name, cells in means.items():
        print_row(name, *cells)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ar.EmptyRiskSetWarning)
    study_name, *counts = sys.argv[1:] or ["fine_gray"]
    study = {"fine_gray": evaluate_fine_gray, "curves": evaluate_curves}[study_name]
    print_study(study, int(counts[0]) if counts else 400)
