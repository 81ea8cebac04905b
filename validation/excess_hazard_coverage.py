"""Bias and coverage of excess hazard models, and the size of their checks.

usage: python -m validation.excess_hazard_coverage [REPLICATE_COUNT]
"""

import sys

import numpy as np
import pandas as pd

import atrisk as ar
from benchmarks.manual_tables import print_header, print_row

SUBJECT_COUNT = 800
EFFECT = 0.5  # the log excess hazard ratio of x
SHAPE = 0.8
RATE = 0.15
AGEING_RATE = 0.09  # the yearly increase in the log background hazard
TRUE_NET_SURVIVAL = np.exp(-RATE * 5**SHAPE)  # at 5 years, with x = 0
SCENARIOS = {
    "Delayed entry, times in days": ("Surv(time, event) ~ x", {}),
    "Sampling weights, each subject twice": (
        "Surv(time, event) ~ x",
        {"weights": "w", "cluster": "id"},
    ),
    "Half-yearly intervals": ("Interval(lower, upper) ~ x", {}),
}


def simulate_cohort(rng):
    """Return subjects alive at entry, whose background hazard rises with x and with time."""
    x = rng.integers(0, 2, SUBJECT_COUNT)
    initial_rate = 0.03 * np.exp(0.7 * x + rng.normal(0, 0.5, SUBJECT_COUNT))
    background_time, excess_time = rng.exponential(size=(2, SUBJECT_COUNT))
    background_time = np.log1p(AGEING_RATE * background_time / initial_rate) / AGEING_RATE
    excess_time = (excess_time / (RATE * np.exp(EFFECT * x))) ** (1 / SHAPE)
    death_time = np.minimum(background_time, excess_time)
    end_time = rng.integers(6, 21, SUBJECT_COUNT) / 2
    event = death_time <= end_time
    time = np.where(event, (np.floor(death_time * 365) + 0.5) / 365, end_time)
    lower = np.where(event, np.floor(2 * time) / 2, time)
    cohort = pd.DataFrame(
        {
            "id": np.arange(SUBJECT_COUNT),
            "x": x,
            "entry": rng.choice([0, 0.5, 2], SUBJECT_COUNT),
            "time": time,
            "event": event,
            "lower": lower,
            "upper": np.where(event, lower + 0.5, np.inf),
            "w": rng.uniform(0.5, 2, SUBJECT_COUNT),
            "initial_rate": initial_rate,
        }
    )
    return cohort[cohort.time > cohort.entry]


def analyse_sample(cohort, formula, options):
    """Return the error in the effect, whether 2 intervals cover, and whether 2 checks reject."""
    rate_time = cohort.lower + 0.25 if formula.startswith("Interval") else cohort.time
    cohort = cohort.assign(rate=cohort.initial_rate * np.exp(AGEING_RATE * rate_time))
    if "cluster" in options:
        cohort = pd.concat([cohort, cohort], ignore_index=True)
    fit = ar.fit(formula, cohort, scale="ph", entry="entry", background_hazard="rate", **options)
    effect = fit.tidy().iloc[0]
    survival = fit.predict({"x": 0}, times=5).iloc[0]
    p_values = fit.check().table.set_index("check")["p.value"]
    return [
        effect.estimate - EFFECT,
        effect["conf.low"] < EFFECT < effect["conf.high"],
        survival["conf.low"] < TRUE_NET_SURVIVAL < survival["conf.high"],
        *(p_values[["curve", "proportional hazards"]] < 0.05),
    ]


if __name__ == "__main__":
    replicate_count = int(sys.argv[1]) if len(sys.argv) > 1 else 400
    print_header(
        "Data", "Bias", "Coverage: effect", "Coverage: net survival", "Size: curve", "Size: PH"
    )
    for description, (formula, options) in SCENARIOS.items():
        rng = np.random.default_rng(18)
        results = [
            analyse_sample(simulate_cohort(rng), formula, options) for _ in range(replicate_count)
        ]
        bias, *rates = np.mean(results, axis=0)
        print_row(description, f"{bias:.3f}", *(f"{100 * rate:.1f}" for rate in rates))
