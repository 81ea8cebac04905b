"""Coverage of 95% intervals with Firth's correction, exact ties, and levels without events.

usage: python -m validation.sparse_event_coverage [REPLICATE_COUNT]
"""

import sys
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import atrisk as ar
from benchmarks.manual_tables import print_header, print_row

FORMULA = "Surv(time, event) ~ exposed + x"


def simulate_cohort(rng, effect, row_count, exposed_count, cluster_size=1):
    """Return rows with delayed entry and tied times, of which `exposed_count` have `effect`.

    `effect` is a log hazard ratio. Each cluster of `cluster_size` rows has dependent event times
    (a Clayton copula with tau 0.5). The column "weight" holds noninformative sampling weights.
    """
    exposed = 1 * (np.arange(row_count) < exposed_count)
    x = rng.exponential(size=row_count)
    cluster_ids = np.arange(row_count) // cluster_size
    frailties = rng.gamma(0.5, size=row_count)[cluster_ids]
    unit_exponentials = 0.5 * np.log1p(rng.exponential(size=row_count) / frailties)
    entry = rng.integers(0, 20, row_count) / 50
    event_time = entry + unit_exponentials / (0.25 * np.exp(effect * exposed + 0.3 * x))
    time = np.minimum(event_time, entry + rng.integers(25, 75, row_count) / 50)
    columns = {"time": np.ceil(time * 50 - 1e-9) / 50, "event": 1 * (time == event_time)}
    weights = rng.lognormal(0, 0.5, row_count)
    return pd.DataFrame(columns).assign(
        exposed=exposed, x=x, entry=entry, id=cluster_ids, weight=weights
    )


def simulate_discrete_times(rng, effect, row_count=150):
    """Return rows with delayed entry and five event times, whose log odds ratio is `effect`."""
    exposed = rng.integers(2, size=row_count)
    x = rng.exponential(size=row_count)
    entry = rng.integers(0, 3, row_count)
    time = entry + rng.geometric(expit(-1.5 + effect * exposed + 0.3 * x))
    columns = {"time": np.minimum(time, 5), "event": 1 * (time <= 5), "entry": entry}
    return pd.DataFrame(columns).assign(exposed=exposed, x=x)


def simulate_matched_sets(rng, effect, set_count=60, set_size=6):
    """Return binary outcomes with a random intercept by set, whose log odds ratio is `effect`."""
    set_ids = np.arange(set_count * set_size) // set_size
    intercepts = rng.normal(-1, 1, set_count)[set_ids]
    exposed = 1 * (rng.random(len(set_ids)) < expit(intercepts + 1))
    x = rng.exponential(size=len(set_ids))
    event = 1 * (rng.random(len(set_ids)) < expit(intercepts + effect * exposed + 0.3 * x))
    return pd.DataFrame({"time": 1, "event": event, "exposed": exposed, "x": x, "id": set_ids})


def list_scenarios():
    """Return (label, true coefficient, simulator, formula, options of `fit`) for each scenario."""
    small_cohort = partial(simulate_cohort, row_count=40, exposed_count=10)
    rare_level = partial(simulate_cohort, row_count=200, exposed_count=12)
    cox = {"dist": "cox", "entry": "entry"}
    weibull = {"scale": "ph", "entry": "entry"}
    exact = {"dist": "cox", "ties": "exact"}
    matched_formula = f"{FORMULA} + strata(id)"
    return [
        ("Firth, 40 rows", -0.5, small_cohort, FORMULA, cox | {"firth": True}),
        ("Firth, no effect", 0.0, small_cohort, FORMULA, cox | {"firth": True}),
        ("Exact ties, 5 times", 0.7, simulate_discrete_times, FORMULA, cox | exact),
        ("Conditional logistic", 0.7, simulate_matched_sets, matched_formula, exact),
        (
            "The same, robust",
            0.7,
            simulate_matched_sets,
            matched_formula,
            exact | {"cluster": "id"},
        ),
        ("Rare level, Cox", -1.0, rare_level, FORMULA, cox),
        ("Rare level, no effect", 0.0, rare_level, FORMULA, cox),
        ("Rare level, Weibull", -1.0, rare_level, FORMULA, weibull),
        ("Rare level, sampling weights", -1.0, rare_level, FORMULA, cox | {"weights": "weight"}),
        (
            "Rare level, clusters of 2",
            -1.0,
            partial(rare_level, cluster_size=2),
            FORMULA,
            cox | {"cluster": "id"},
        ),
    ]


def main(replicate_count=400):
    """Print the table from `replicate_count` samples of each scenario."""
    print_header(
        "Scenario",
        "Fits",
        "Mean bias",
        "Median bias",
        "Coverage",
        "Infinite",
        "Infinite and missed",
    )
    for seed, (label, effect, simulate, formula, options) in enumerate(list_scenarios()):
        rng = np.random.default_rng(seed)
        results = []
        for _ in range(int(replicate_count)):
            with suppress(ar.ConvergenceError):  # separation by the order of the events
                fit = ar.fit(formula, simulate(rng, effect), **options)
                results.append([fit.coef["exposed"], *fit.confint(terms="exposed").iloc[0]])
        estimates, lower, upper = np.transpose(results)
        is_covered = (lower <= effect) & (effect <= upper)
        is_infinite = np.isinf(estimates)
        proportions = is_covered.mean(), is_infinite.mean(), (is_infinite & ~is_covered).mean()
        print_row(
            label,
            str(len(results)),
            "-" if is_infinite.any() else f"{estimates.mean() - effect:+.2f}",
            f"{np.median(estimates) - effect:+.2f}",
            *(f"{proportion:.1%}" for proportion in proportions),
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
