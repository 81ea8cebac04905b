"""Clustered Weibull times with Gaussian random effects on the log hazard."""

import numpy as np
import pandas as pd


def simulate_random_effect_data(
    seed,
    cluster_count=60,
    mean_cluster_size=4,
    intercept_sd=0.7,
    slope_scale=0.0,
    centre_sd=0.0,
    max_entry_time=0.0,
):
    """Return shuffled clusters of unequal size, with log hazard 0.5 x + effects and shape 1.3.

    `intercept_sd`, `slope_scale` and `centre_sd` scale the random intercept, the random slope of
    x, and an intercept shared by four clusters. Entry times are uniform on (0, `max_entry_time`),
    and a cluster is kept only if all its rows survive to their entry. The columns `lower` and
    `upper` hold the same times, interval-censored to quarters.
    """
    rng = np.random.default_rng(seed)
    cluster_ids = rng.integers(cluster_count, size=cluster_count * mean_cluster_size)
    centre_ids = cluster_ids // 4
    x = rng.normal(size=len(cluster_ids))
    intercepts, slopes, centre_effects = rng.normal(size=(3, cluster_count))
    log_hazard_ratio = (
        0.5 * x
        + intercept_sd * intercepts[cluster_ids]
        + slope_scale * (slopes + intercepts / 2)[cluster_ids] * x
        + centre_sd * centre_effects[centre_ids]
    )
    event_time = (rng.exponential(size=len(x)) * np.exp(-log_hazard_ratio)) ** (1 / 1.3)
    entry = rng.uniform(0, max_entry_time, len(x))
    censoring_time = entry + rng.exponential(3.0, len(x))

    data = pd.DataFrame({"id": cluster_ids, "centre": centre_ids, "x": x, "entry": entry})
    data["time"] = np.minimum(event_time, censoring_time)
    data["event"] = 1 * (event_time <= censoring_time)
    interval_start = np.floor(data["time"] * 4) / 4
    data["lower"] = interval_start.where(data["event"] == 1, data["time"])
    data["upper"] = (interval_start + 0.25).where(data["event"] == 1)
    survives_to_entry = data["time"] > data["entry"]
    return data[survives_to_entry.groupby(data["id"]).transform("all")]
