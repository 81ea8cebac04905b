"""Tipping points: the values of tau at which the significance of a coefficient changes."""

from collections.abc import Callable, Mapping
from itertools import pairwise

import numpy as np
import pandas as pd

from atrisk.regression.result import Fit

_CONCLUSION_BY_SIGN = {-1: "below 0", 0: "not distinguishable from 0", 1: "above 0"}
_TAU_TOLERANCE = 1e-3


def find_tipping_points(
    fit_at_tau: Callable[[float], Fit], fits: Mapping[float, Fit], critical_value: float
) -> pd.DataFrame:
    """Find, on each side of 0, the nearest tau at which a term's confidence bound crosses 0.

    Args:
        fit_at_tau: Fits the model with tau fixed at its argument.
        fits: The fits on a grid of tau that includes 0. Only this range is searched.
        critical_value: The normal quantile of the confidence intervals.

    Returns:
        A row for each tipping point, with the columns "term", "tau", and the conclusions "from"
        (under independence) and "to" (just beyond that tau).
    """
    from scipy.optimize import brentq  # slow to import

    def compute_z_minus_threshold(tau: float, term: str, z_threshold: float) -> float:
        fit = fits.get(tau) or fit_at_tau(tau)
        return float(fit.coef[term] / fit.se[term] - z_threshold)

    tipping_point_rows = []
    for term in fits[0].coef.index:
        z_by_tau = {tau: compute_z_minus_threshold(tau, term, 0) for tau in fits}
        # The sign is 0 where the coefficient is not significant.
        significant_sign_by_tau = {
            tau: int(np.sign(z)) * (abs(z) > critical_value) for tau, z in z_by_tau.items()
        }
        sign_under_independence = significant_sign_by_tau[0]
        for direction in (-1, 1):
            taus = sorted((tau for tau in fits if direction * tau >= 0), key=abs)
            for weaker_tau, stronger_tau in pairwise(taus):
                if significant_sign_by_tau[stronger_tau] == sign_under_independence:
                    continue
                z_threshold = critical_value * (
                    sign_under_independence or significant_sign_by_tau[stronger_tau]
                )
                tipping_tau = brentq(
                    compute_z_minus_threshold,
                    weaker_tau,
                    stronger_tau,
                    (term, z_threshold),
                    xtol=_TAU_TOLERANCE,
                )
                # A significant coefficient loses significance before it changes sign.
                sign_after_tipping = (
                    0 if sign_under_independence else significant_sign_by_tau[stronger_tau]
                )
                conclusions = (
                    _CONCLUSION_BY_SIGN[sign_under_independence],
                    _CONCLUSION_BY_SIGN[sign_after_tipping],
                )
                tipping_point_rows.append((term, tipping_tau, *conclusions))
                break
    return pd.DataFrame(tipping_point_rows, columns=["term", "tau", "from", "to"])
