"""The value that an estimator returns, with its influence curves."""

from collections.abc import Callable
from typing import NamedTuple

from atrisk.causal.data.regimes import Regime
from atrisk.causal.nuisance.fits import NuisanceFits
from atrisk.causal.numerics.arrays import Array


class PointEstimate(NamedTuple):
    """An estimate `value`, with functions that compute each subject's influence on it.

    `compute_influence` treats the nuisance models as known. `compute_sandwich_influence` accounts
    for their estimation, which requires GLMs. Either is None if it is not available.
    """

    value: float
    compute_influence: Callable[[], Array] | None = None
    compute_sandwich_influence: Callable[[], Array] | None = None


# Estimates a regime's mean outcome at a horizon (a step), on the outcome's scale from 0 to 1.
type Estimator = Callable[[NuisanceFits, Regime, int], PointEstimate]
