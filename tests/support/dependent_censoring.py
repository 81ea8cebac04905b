"""Simulated Weibull event and dropout times with a survival copula."""

import numpy as np
import pandas as pd

EVENT_LOG_HAZARD_RATIO = 0.5  # the log hazard ratio of x for the event
DROPOUT_LOG_HAZARD_RATIO = -0.8  # of x
EVENT_SHAPE = 2.0
DROPOUT_SHAPE = 1.0
THETA_BY_COPULA = {"frank": 5.736282707, "clayton": 2.0}  # for a Kendall's tau of 0.5

# The options of `fit` that match the simulated model.
JOINT_FIT_OPTIONS = {
    "scale": "ph",
    "censoring": "~ x + z",
    "administrative": "ended",
    "entry": "entry",
}


def sample_copula_pairs(rng, copula, theta, size):
    """Return `size` uniform pairs (u, v) from a "clayton" or "frank" `copula` with `theta`."""
    u, conditional_probability = rng.uniform(size=(2, size))
    if copula == "clayton":
        return u, (1 + u**-theta * (conditional_probability ** (-theta / (1 + theta)) - 1)) ** (
            -1 / theta
        )
    return u, -np.log1p(
        conditional_probability
        * np.expm1(-theta)
        / (conditional_probability + (1 - conditional_probability) * np.exp(-theta * u))
    ) / theta


def simulate_dropout_trial(
    seed, row_count, copula="frank", theta=None, max_entry_time=0.0, end_range=(1.2, 3)
):
    """Return `row_count` subjects with dependent dropout and administrative censoring.

    Entry times are uniform from 0 to `max_entry_time`, and the time from entry to administrative
    censoring is uniform on `end_range`. The column "ended" indicates administrative censoring.
    """
    rng = np.random.default_rng(seed)
    population_size = row_count * (
        4 if max_entry_time else 1
    )  # left truncation removes some subjects
    x = rng.integers(2, size=population_size)
    z = rng.normal(size=population_size)
    event_survival, dropout_survival = sample_copula_pairs(
        rng, copula, theta or THETA_BY_COPULA[copula], population_size
    )
    event_time = (-np.log(event_survival) * np.exp(-EVENT_LOG_HAZARD_RATIO * x)) ** (
        1 / EVENT_SHAPE
    )
    dropout_cumhaz = -np.log(dropout_survival) * np.exp(-DROPOUT_LOG_HAZARD_RATIO * x - 0.7 * z)
    dropout_time = dropout_cumhaz ** (1 / DROPOUT_SHAPE)
    entry = rng.uniform(0, max_entry_time, population_size)
    end_time = entry + rng.uniform(*end_range, population_size)
    time = np.min([event_time, dropout_time, end_time], axis=0)
    columns = {"time": time, "event": 1 * (time == event_time), "ended": 1 * (time == end_time)}
    frame = pd.DataFrame(columns).assign(x=x, z=z, entry=entry)
    return frame[time > entry].head(row_count).reset_index(drop=True)
