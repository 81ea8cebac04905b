"""Results and p-values of hypothesis tests."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from atrisk.core import tables

_ZERO_STATISTIC_TOLERANCE = 1e-8


def compute_normal_p_values(z_scores: Iterable[float]) -> list[float]:
    """Return the two-sided p-value of each of `z_scores` under the standard normal distribution."""
    return [math.erfc(abs(z_score) / math.sqrt(2)) for z_score in z_scores]


class HypothesisTest(NamedTuple):
    """The result of a hypothesis test.

    Attributes:
        name: The name of the test, such as "Wald test".
        statistic: The value of the test statistic.
        df: The degrees of freedom.
        p_value: The p-value, or NaN if it is not defined.
    """

    name: str
    statistic: float
    df: int
    p_value: float

    @staticmethod
    def from_chi_squared(
        name: str, statistic: float, df: int, is_on_boundary: bool = False
    ) -> HypothesisTest:
        """Build a test whose `statistic` is chi-squared with `df` degrees of freedom.

        If `is_on_boundary` is true, the null value is on the boundary of the parameter space.
        The null distribution is then an equal mixture on `df` and `df - 1` degrees of freedom (Self
        and Liang 1987), which is exact for one such parameter and conservative for more.
        """
        from scipy.special import chdtrc  # SciPy is slow to import

        statistic = max(float(statistic), 0.0)
        tail_probability = float(chdtrc(df, statistic))
        if is_on_boundary and statistic > _ZERO_STATISTIC_TOLERANCE:
            reduced_df_tail_probability = float(chdtrc(df - 1, statistic)) if df > 1 else 0.0
            tail_probability = (tail_probability + reduced_df_tail_probability) / 2
        return HypothesisTest(name, statistic, df, tail_probability)

    def __repr__(self) -> str:
        p_value_clause = tables.format_p_value_clause(self.p_value)
        return f"{self.name}: {self.statistic:.2f} on {self.df} df, {p_value_clause}"
