"""Coverage of the 95% bounds of `reliability` on B10 and mean life, with few failures.

A bound misses exactly when the signed root at the true value exceeds the critical value, so the
study evaluates that root and searches for no bound. The bounds on reliability at the true B10 miss
in the same samples as those on B10.

usage: python -m validation.reliability_coverage [REPLICATE_COUNT [SCENARIO ...]]
"""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

import atrisk as ar
from atrisk.core.confidence_level import CRITICAL_VALUE_95
from atrisk.models.reliability.likelihood_surface import LikelihoodSurface
from atrisk.models.reliability.profile import QuantityProfile
from atrisk.models.reliability.quantities import LifeQuantity
from atrisk.prediction.new_data import build_table, read_complete_rows
from benchmarks.manual_tables import print_header, print_row

WEIBULL = stats.weibull_min(2, scale=100)
THRESHOLD_WEIBULL = stats.weibull_min(2.5, loc=100, scale=60)
MIXTURE = stats.Mixture(
    [stats.make_distribution(stats.weibull_min)(c=c) * scale for c, scale in ((1, 20), (4, 300))],
    weights=[0.25, 0.75],
)
MIN_FAILURE_COUNT = 3
B10 = LifeQuantity("quantile", 0.1)


def censor_times(times, end_times, **columns):
    """Return a frame of `times`, right-censored at `end_times`, with the further `columns`."""
    return pd.DataFrame(
        {"time": np.minimum(times, end_times), "event": times <= end_times} | columns
    )


def simulate_complete_test(rng):
    return censor_times(WEIBULL.rvs(5, rng), np.inf)


def simulate_failure_censored_test(rng):
    times = WEIBULL.rvs(20, rng)
    return censor_times(times, np.sort(times)[4])


def simulate_time_censored_test(rng):
    return censor_times(WEIBULL.rvs(40, rng), WEIBULL.ppf(0.2))


def simulate_field_inspections(rng):
    """Return counts of units that enter at age 0 or 40, and are inspected four times."""
    entry = rng.choice([0, 40], 25)
    times = WEIBULL.isf(rng.random(25) * WEIBULL.sf(entry))
    lower = np.minimum(times // 20 * 20, entry + 80)
    upper = np.where(lower < entry + 80, lower + 20, np.inf)
    units = pd.DataFrame({"lower": lower, "upper": upper, "entry": entry, "event": upper < np.inf})
    return units.value_counts().reset_index()


def simulate_accelerated_test(rng):
    stress = np.repeat([1, 1.5, 2], 8)
    return censor_times(WEIBULL.rvs(24, rng) * np.exp(-2 * stress), 4, stress=stress)


class Scenario(NamedTuple):
    """A design, with the model that is fitted to it and the true value of one quantity."""

    description: str
    simulate_data: Callable
    formula: str = "Surv(time, event) ~ 1"
    options: Mapping = MappingProxyType({})
    quantity: LifeQuantity = B10
    true_value: float = WEIBULL.ppf(0.1)
    replicate_proportion: float = 1.0


SCENARIOS = {
    "complete": Scenario("5 units, all fail", simulate_complete_test),
    "type_2": Scenario("20 units, stopped at the 5th failure", simulate_failure_censored_test),
    "type_1": Scenario(
        "40 units, stopped at a time, 8 failures",
        simulate_time_censored_test,
    ),
    "field": Scenario(
        "Inspections with entry and counts, 15 failures",
        simulate_field_inspections,
        "Interval(lower, upper) ~ 1",
        {"entry": "entry", "weights": "count"},
    ),
    "accelerated": Scenario(
        "Three stresses, 12 failures, extrapolated",
        simulate_accelerated_test,
        "Surv(time, event) ~ stress",
    ),
    "threshold": Scenario(
        "Threshold Weibull, 60 failures",
        lambda rng: censor_times(THRESHOLD_WEIBULL.rvs(60, rng), np.inf),
        options={"dist": "threshold_weibull"},
        true_value=THRESHOLD_WEIBULL.ppf(0.1),
        replicate_proportion=0.4,
    ),
    "mixture": Scenario(
        "Mixture Weibull, 150 units, 120 failures",
        lambda rng: censor_times(MIXTURE.icdf(rng.random(150)), 320),
        options={"dist": "mixture_weibull"},
        true_value=float(MIXTURE.icdf(0.1)),
        replicate_proportion=0.2,
    ),
}
SCENARIOS |= {
    f"{name}_mean": SCENARIOS[name]._replace(
        quantity=LifeQuantity("mean"), true_value=WEIBULL.mean(), replicate_proportion=0.4
    )
    for name in ("complete", "type_1")
}


def compute_signed_roots(fit, quantity, true_value):
    """Return the Wald, likelihood ratio and adjusted statistics of `fit` for the `true_value`."""
    reader = fit.get_dataset().covariate_reader
    covariates = read_complete_rows(
        reader, build_table(reader, {"stress": 0}), given=0.0
    ).covariates
    estimates = fit.predictor.estimate_curves(
        quantity.build_request(), covariates, np.zeros(1), None
    )
    estimate = estimates.value.item()
    log_value = np.log(true_value)
    profile = QuantityProfile(LikelihoodSurface(fit), covariates, quantity, estimate)
    return [
        (estimate - log_value) / estimates.standard_error.item(),
        *(profile.compute_signed_root(log_value, is_adjusted) for is_adjusted in (False, True)),
    ]


def run_scenario(scenario, replicate_count):
    """Print the table row of `scenario`, from `replicate_count` samples."""
    rng = np.random.default_rng(18)
    roots = []
    for _ in range(replicate_count):
        data = scenario.simulate_data(rng)
        if data.event.sum() >= MIN_FAILURE_COUNT:
            with suppress(ar.ConvergenceError):
                fit = ar.fit(scenario.formula, data, **scenario.options)
                roots.append(compute_signed_roots(fit, scenario.quantity, scenario.true_value))
    cells = [
        f"{100 * np.mean(np.abs(column) <= CRITICAL_VALUE_95):.1f} "
        f"({100 * np.mean(column > CRITICAL_VALUE_95):.1f})"
        for column in np.transpose(roots)
    ]
    sample_text = f"{len(roots)} of {replicate_count}"
    print_row(scenario.description, scenario.quantity.label, sample_text, *cells)


if __name__ == "__main__":
    full_replicate_count = int(sys.argv[1]) if len(sys.argv) > 1 else 300
    print("Coverage in percent. In brackets, the lower bound's error rate, nominally 2.5.\n")
    print_header("Design", "Quantity", "Samples", "Wald", "Likelihood ratio", "Adjusted (default)")
    for name in sys.argv[2:] or SCENARIOS:
        run_scenario(
            SCENARIOS[name], round(full_replicate_count * SCENARIOS[name].replicate_proportion)
        )
