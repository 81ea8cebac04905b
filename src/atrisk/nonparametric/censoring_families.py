"""The copula families for dependent censoring, and their ranges of Kendall's tau."""

from functools import cache
from typing import Any

import numpy as np

from atrisk.copulas import Clayton, Frank, Gumbel
from atrisk.copulas.stirling_kernel import StirlingKernel
from atrisk.errors import ModelError

CENSORING_COPULA_FAMILIES: dict[str, type[StirlingKernel]] = {
    "frank": Frank,
    "clayton": Clayton,
    "gumbel": Gumbel,
}
MAX_TAU = 0.95


def get_min_tau(family: type[StirlingKernel]) -> float:
    """Return the smallest Kendall's tau that is supported for the copula `family`.

    Clayton's negative range is excluded, because it gives some pairs of times zero density.
    """
    return -MAX_TAU if family is Frank else 0.0


def convert_tau_to_theta(family: type[StirlingKernel], tau: Any) -> float:
    """Return the parameter theta at which the copula `family` has Kendall's `tau`.

    Raises:
        ModelError: If `tau` is not a number in the supported range.
    """
    is_number = np.ndim(tau) == 0 and np.asarray(tau).dtype.kind in "iuf"
    if not is_number or not get_min_tau(family) <= tau <= MAX_TAU:
        hint = "" if family is Frank else ' For a negative tau, use "frank".'
        raise ModelError(
            f"With a {family.__name__} copula, tau must be a number from {get_min_tau(family):g} "
            f"to {MAX_TAU}, not {tau!r}.{hint}"
        )
    return _solve_for_theta(family, float(tau)) if tau else float(family.independence)


@cache
def _solve_for_theta(family: type[StirlingKernel], tau: float) -> float:
    return float(family.from_tau(tau).theta)
