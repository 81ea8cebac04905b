"""Monotone risk curves, with pointwise confidence intervals and a simultaneous band."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtr

from atrisk.causal.numerics.arrays import Array, compute_correlation
from atrisk.causal.results.estimates import Estimates


def build_risk_curves(
    risks: Estimates, times: Sequence[float], kind: str, level: float, seed: int
) -> pd.DataFrame:
    """Tabulate monotone risk or survival curves (`kind`) with confidence intervals and bands.

    `risks` has each regime's estimates at the leading `times`. `level` is the confidence level, and
    `seed` is for simulating the band's critical value.

    Each time is estimated separately, so the raw curve can decrease. Isotonic regression of the
    curve and its bounds never increases the largest error, and preserves the band's coverage.
    """
    from scipy.optimize import isotonic_regression

    def enforce_monotonicity(values: Array) -> Array:
        monotone_values = isotonic_regression(values).x
        return 1 - monotone_values if kind == "survival" else monotone_values

    curve_tables = []
    correlation = compute_correlation(risks.vcov.to_numpy())
    start_row = 0
    for regime, curve_points in itertools.groupby(risks.estimate.index):
        point_count = len(list(curve_points))
        rows = slice(start_row, start_row + point_count)
        start_row += point_count
        columns = {
            "regime": regime,
            "time": times[:point_count],
            kind: enforce_monotonicity(risks.estimate.to_numpy()[rows]),
            "se": risks.se.to_numpy()[rows],
        }
        intervals = risks.confint(level)
        bands = risks.confint(_compute_band_level(correlation[rows, rows], level, seed))
        for prefix, bounds in (("conf", intervals), ("band", bands)):
            lower, upper = map(enforce_monotonicity, bounds.to_numpy()[rows].T)
            columns[f"{prefix}.low"] = upper if kind == "survival" else lower
            columns[f"{prefix}.high"] = lower if kind == "survival" else upper
        curve_tables.append(pd.DataFrame(columns))
    return pd.concat(curve_tables, ignore_index=True)


def _compute_band_level(correlation: Array, level: float, seed: int) -> float:
    """Return the pointwise level that gives simultaneous coverage `level` under `correlation`."""
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    correlation_square_root = eigenvectors * np.sqrt(eigenvalues.clip(0))
    normal_draws = np.random.default_rng([seed, 5]).normal(size=(20_000, len(eigenvalues)))
    max_absolute_z_scores = np.abs(normal_draws @ correlation_square_root.T).max(axis=1)
    return max(level, float(2 * ndtr(np.quantile(max_absolute_z_scores, level)) - 1))
