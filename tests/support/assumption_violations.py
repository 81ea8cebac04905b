"""Left-truncated Weibull cohorts that satisfy the model's assumptions, or violate one of them."""

import numpy as np
import pandas as pd

RIGHT_CENSORED_FORMULA = "Surv(time, event) ~ x + z"
INTERVAL_CENSORED_FORMULA = "Interval(lower, upper) ~ x + z"
VISIT_SPACING = 0.25


def simulate_weibull_cohort(seed, row_count=400, violation=None, frailty=0.0, truncated=False):
    """Simulate a cohort with both right-censored and interval-censored responses.

    Entry and censoring depend on z, which would mislead a check that ignored the covariates.

    Args:
        seed: The random seed.
        row_count: The number of rows to return.
        violation: None, "shape" for a hazard that is not monotone, "crossing" for non-proportional
            hazards in x, or "entry" for a hazard that depends on the entry time.
        frailty: If positive, the Clayton parameter of pairs of rows, which all enter at 0.
        truncated: Whether the rows are right-truncated at the column "limit".
    """
    rng = np.random.default_rng(seed)
    population_size = 8 * row_count
    x = rng.integers(2, size=population_size)
    z = rng.normal(size=population_size)
    entry = rng.uniform(0, 0.4, population_size) * (1 + 0.5 * np.tanh(z))
    log_hazard_ratio = 0.5 * x + 0.4 * z + (violation == "entry") * 4 * (entry - 0.2)
    cumhaz = rng.exponential(size=population_size)
    if frailty:
        entry = np.zeros(population_size)
        pair_frailty = rng.gamma(1 / frailty, size=population_size // 2).repeat(2)
        cumhaz = np.log1p(cumhaz / pair_frailty) / frailty
    baseline_cumhaz = cumhaz * np.exp(-log_hazard_ratio)
    if violation == "shape":  # log-logistic
        event_time = np.expm1(baseline_cumhaz) ** (1 / 3.5)
    else:
        event_time = baseline_cumhaz ** (1 / (1.5 + (violation == "crossing") * x))
    censoring_time = entry + rng.uniform(0.5, 3, population_size) * np.exp(0.2 * z)
    truncation_time = entry + rng.uniform(1, 2, population_size)
    end_time = truncation_time if truncated else censoring_time
    visit_before_event = entry + (event_time - entry) // VISIT_SPACING * VISIT_SPACING
    last_visit = entry + (end_time - entry) // VISIT_SPACING * VISIT_SPACING
    is_event_detected = visit_before_event < last_visit
    population = pd.DataFrame(
        {
            "time": np.minimum(event_time, end_time),
            "event": (event_time <= end_time).astype(int),
            "lower": np.minimum(visit_before_event, last_visit),
            "upper": np.where(is_event_detected, visit_before_event + VISIT_SPACING, np.inf),
            "x": x,
            "z": z,
            "entry": entry,
            "limit": truncation_time,
            "id": np.arange(population_size) // 2,
        }
    )
    is_in_sample = event_time > entry
    if truncated:
        is_in_sample &= event_time <= truncation_time
    return population[is_in_sample].head(row_count).reset_index(drop=True)
