"""The levels of numerical effort at which a compiled model is evaluated."""

from enum import IntEnum
from typing import NamedTuple

from jax import Array


class RefinementLevel(IntEnum):
    """The methods in a program. A row that needs a higher level's methods is NaN.

    Each level takes several times as long to trace and compile as the level below it.
    """

    PLAIN = 0
    EXTENDED = 1  # extended range for a custom generator, and tail integrals for a library's margin
    FRAILTY = 2  # an integral over a copula's frailties, where inclusion-exclusion fails
    QUADRATURE = 3  # also integrals over censoring intervals, and a fine grid over a frailty


class EvaluationStatus(NamedTuple):
    """The causes of the NaNs in one evaluation of a model, as scalar flags.

    Attributes:
        are_margins_valid: Whether the margins are continuous, with parameters in range.
        is_dependence_valid: Whether the parameters of the copulas or the frailty passed their
            checks. At `RefinementLevel.PLAIN`, an inconclusive check of a custom generator fails.
        has_invalid_row: Whether a row has an invalid record.
        has_inaccurate_row: Whether a row with valid records has no finite log-likelihood.
    """

    are_margins_valid: Array
    is_dependence_valid: Array
    has_invalid_row: Array
    has_inaccurate_row: Array
