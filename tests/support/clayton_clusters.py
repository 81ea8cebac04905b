"""Simulated clusters of exponential times with a Clayton survival copula."""

import numpy as np
import pandas as pd

LOG_HAZARD_RATIO = 0.5  # of x


def sample_clayton_pairs(seed, thetas):
    """Return pairs of standard exponential times with a Clayton copula, of shape (pairs, 2).

    `thetas` holds the copula parameter of each pair.
    """
    rng = np.random.default_rng(seed)
    thetas = np.asarray(thetas)[:, None]
    return np.log1p(rng.exponential(size=(len(thetas), 2)) / rng.gamma(1 / thetas)) / thetas


def simulate_censored_clusters(cumhaz):
    """Return clustered, right-censored rows with the columns time, event, x and id.

    `cumhaz` holds each row's cumulative hazard at its event time, with shape (clusters, members).
    """
    rng = np.random.default_rng([0, 1])
    x = rng.normal(size=cumhaz.size)
    censoring_time = rng.exponential(3.0, cumhaz.size)
    event_time = cumhaz.ravel() * np.exp(-LOG_HAZARD_RATIO * x)
    return pd.DataFrame(
        {
            "time": np.minimum(event_time, censoring_time),
            "event": 1 * (event_time <= censoring_time),
            "x": x,
            "id": np.arange(cumhaz.size) // cumhaz.shape[1],
        }
    )
