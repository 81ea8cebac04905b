"""The summary of a penalised spline."""

from typing import NamedTuple


class SmoothTerm(NamedTuple):
    """The effective degrees of freedom of a `pspline()` term, and a test that it has no effect.

    Attributes:
        column_count: The number of basis functions.
        edf: The effective degrees of freedom, which are 1 for a straight line.
        statistic: The Wald statistic.
        df: The degrees of freedom of its chi-squared distribution.
        p_value: Its approximate p-value.
    """

    column_count: int
    edf: float
    statistic: float
    df: int
    p_value: float
