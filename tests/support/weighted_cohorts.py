"""A simulated cohort with sampling weights, families, strata, delayed entry and tied times."""

import numpy as np
import pandas as pd

COHORT_FORMULA = "Surv(time, event) ~ x + age"
COHORT_ROW = {"x": 0.5, "age": 60, "site": "south"}  # covariates to predict for


def simulate_cohort(seed=0, row_count=120, family_size=3, resolution=0.1):
    """Return right-censored times with a gamma frailty shared by each `family_size` rows.

    Times are rounded up to multiples of `resolution`, unless it is 0.
    """
    rng = np.random.default_rng(seed)
    family = np.arange(row_count) // family_size
    frailty = rng.gamma(2, 0.5, family.max() + 1)[family]
    x = rng.normal(size=row_count)
    age = rng.uniform(30, 80, row_count)
    hazard = frailty * np.exp(0.5 * x + 0.02 * (age - 55))
    event_time = rng.exponential(size=row_count) / hazard
    observed_time = np.minimum(event_time, rng.uniform(0.5, 4, row_count))
    event = 1 * (event_time == observed_time)
    if resolution:
        observed_time = np.ceil(observed_time / resolution) * resolution
    columns = {
        "time": observed_time,
        "event": event,
        "cause": event * rng.integers(1, 3, row_count),
        "entry": observed_time * rng.uniform(0, 0.8, row_count) * (rng.random(row_count) < 0.4),
        "x": x,
        "age": age,
        "site": rng.choice(["north", "south"], row_count),
        "family": family,
        "weight": rng.uniform(1, 10, row_count),
    }
    return pd.DataFrame(columns)


def compute_jackknife_error(compute_table, cohort):
    """Return the infinitesimal jackknife standard errors of `compute_table(cohort).estimate`.

    The influence of each family is a central difference in its log weight.
    """
    family_influences = []
    for family in cohort.family.unique():
        log_weight_step = 1e-4 * (cohort.family == family)
        upweighted_table = compute_table(
            cohort.assign(weight=cohort.weight * np.exp(log_weight_step))
        )
        downweighted_table = compute_table(
            cohort.assign(weight=cohort.weight * np.exp(-log_weight_step))
        )
        family_influences.append((upweighted_table.estimate - downweighted_table.estimate) / 2e-4)
    return np.linalg.norm(family_influences, axis=0)
