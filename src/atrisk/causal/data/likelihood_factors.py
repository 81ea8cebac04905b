"""The observed-data likelihood, factorised into one conditional distribution per column."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pandas as pd

from atrisk.causal.data.layout import Layout

HISTORY_ROLES = ("baseline", "covariate", "treatment")  # later factors condition on these

_ESTIMATOR_NAMES = ["ltmle", "sdr", "ipw", "gcomp", "monte_carlo"]
# How each of those estimators represents a factor with the given role.
_USAGE_BY_ROLE = {
    "baseline": ["empirical"] * 5,
    "covariate": ["empirical"] * 4 + ["fitted"],
    "treatment": ["fitted"] * 3 + ["not needed", "natural course"],
    "censoring": ["fitted"] * 3 + ["not needed", "natural course"],
    "competing": ["empirical"] * 4 + ["fitted"],
    "outcome": ["mean only"] * 2 + ["empirical"] + ["mean only"] * 2,
}


class Factor(NamedTuple):
    """A likelihood factor: the conditional distribution of column `name` given `past_columns`.

    It applies to the first `at_risk_count` subjects, who are sorted by decreasing follow-up.
    """

    name: str
    role: str
    step: int  # the index in `Layout.visits`
    past_columns: tuple[str, ...]
    at_risk_count: int

    @property
    def is_empirical(self) -> bool:
        """Whether the column precedes all treatment, so its empirical distribution is used."""
        return self.role == "baseline" or (self.role == "covariate" and self.step == 0)


def factorize_likelihood(
    layout: Layout, at_risk_counts: Sequence[int], uncensored_counts: Sequence[int]
) -> list[Factor]:
    """Return a likelihood factor for each column of `layout`, in time order.

    `at_risk_counts` and `uncensored_counts` give the number of subjects before and after censoring
    at each entry of `layout.visits`.
    """
    factors: list[Factor] = []
    past_columns: tuple[str, ...] = ()

    def add_factor(name: str | None, role: str, step: int, at_risk_count: int) -> None:
        nonlocal past_columns
        if name:
            factors.append(Factor(name, role, step, past_columns, at_risk_count))
            if role in HISTORY_ROLES:
                past_columns += (name,)

    for name in layout.baseline:
        add_factor(name, "baseline", 0, at_risk_counts[0])
    for step, visit in enumerate(layout.visits):
        for name in visit.covariates:
            add_factor(name, "covariate", step, at_risk_counts[step])
        add_factor(visit.treatment, "treatment", step, at_risk_counts[step])
        add_factor(visit.censoring, "censoring", step, at_risk_counts[step])
        add_factor(visit.competing, "competing", step, uncensored_counts[step])
        add_factor(visit.outcome, "outcome", step, uncensored_counts[step])
    return factors


def tabulate_factors(
    layout: Layout, factors: Iterable[Factor], at_risk_counts: Iterable[int]
) -> pd.DataFrame:
    """Tabulate the role, visit, conditioning columns and number at risk of each of `factors`."""
    rows = [
        [
            factor.name,
            factor.role,
            layout.visits[factor.step].number,
            ", ".join(factor.past_columns),
            at_risk_count,
            *_USAGE_BY_ROLE["baseline" if factor.is_empirical else factor.role],
        ]
        for factor, at_risk_count in zip(factors, at_risk_counts, strict=True)
    ]
    columns = ["factor", "role", "visit", "given", "at_risk", *_ESTIMATOR_NAMES]
    return pd.DataFrame(rows, columns=columns)
