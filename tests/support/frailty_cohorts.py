"""Simulated clusters with a shared frailty, delayed entry and periodic visits."""

import numpy as np
import pandas as pd

EXACT_FORMULA = "Surv(time, event) ~ x + arm"
INTERVAL_FORMULA = "Interval(lower, upper) ~ x + arm"
SHAPE = 1.5


def simulate_frailty_cohort(seed, cluster_count, frailty="gamma", violation=None, cluster_size=4):
    """Return `cluster_count` clusters whose rows all survived to entry.

    The log frailty is that of a "gamma" `frailty` of variance 0.8, or is "lognormal" with variance
    0.8. The baseline is Weibull. `violation` is None, "shape" for a hazard with a peak, "crossing"
    for an effect of arm that changes with time, or "entry" for a hazard that depends on entry. The
    column `rate` is each row's cumulative hazard at time 1.
    """
    rng = np.random.default_rng(seed)
    shape = 20 * cluster_count, cluster_size
    x, arm = rng.normal(size=shape), rng.integers(2, size=shape)
    entry = rng.uniform(0, 0.8, shape) * np.where(arm, 1, 0.7)
    if frailty == "gamma":
        frailties = rng.gamma(1 / 0.8, 0.8, (shape[0], 1))
    else:
        frailties = rng.lognormal(0, 0.8**0.5, (shape[0], 1))
    rate = 0.6 * frailties * np.exp(0.5 * x - 0.5 * arm)
    if violation == "entry":
        rate *= np.exp(1.5 * (entry - 0.35))
    row_shapes = np.where(arm, 2.2, 1.1) if violation == "crossing" else SHAPE
    time = (rng.exponential(size=shape) / rate) ** (1 / row_shapes)
    if violation == "shape":
        time = np.interp(time, [0, 1, 2, 1e9], [0, 1, 1.4, 1e9])
    visit_spacing = rng.uniform(0.2, 0.5, shape)
    end = entry + visit_spacing * rng.integers(3, 12, shape)
    lower = entry + visit_spacing * np.floor((time - entry) / visit_spacing)
    columns = {
        "id": np.indices(shape)[0],
        "x": x,
        "arm": arm,
        "entry": entry,
        "time": np.minimum(time, end),
        "event": (time <= end).astype(int),
        "lower": np.where(time <= end, lower, end),
        "upper": np.where(time <= end, lower + visit_spacing, np.inf),
        "rate": rate,
    }
    entrant_indices = np.flatnonzero((time > entry).all(1))[:cluster_count]
    return pd.DataFrame({name: values[entrant_indices].ravel() for name, values in columns.items()})
