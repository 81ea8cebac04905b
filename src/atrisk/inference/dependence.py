"""The estimated dependence within clusters, or between the event and dropout times."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from atrisk.core.hypothesis_tests import HypothesisTest
from atrisk.core.tables import format_p_value_clause
from atrisk.inference.parameters import Parameters
from atrisk.prediction.predictor import Predictor

if TYPE_CHECKING:
    from atrisk.frailties import Frailty


class RandomEffectEstimator(Protocol):
    """The interface that summarises a fit's random effects for `Fit.effects` and `Fit.entrants`."""

    def tabulate_posterior_effects(self, level: float) -> pd.DataFrame:
        """Return each cluster's posterior random effect, with a credible interval at `level`."""

    def tabulate_entrant_distribution(self) -> pd.DataFrame:
        """Summarise the random effect's distribution before and after left truncation."""


@dataclass(frozen=True, eq=False, kw_only=True)
class DependenceSummary(ABC):
    """The estimated dependence of a fit, with its text for the summary and the report.

    Attributes:
        title: The name of the copula or random effect.
        estimates: The columns theta, theta_se, tau, tau_se and at_boundary, by cluster level.
        compute_intervals: Returns the columns of confidence intervals. It may refit the model.
        independence_test: The likelihood-ratio test against independence.
        is_null_on_boundary: Whether independence is on the boundary of the parameter space.
        random_effect_estimator: None without random effects, or without the fitted rows.
        get_frailty: Returns the fitted frailty distribution, which imports JAX. None without one.
        structures: Keys that identify this form of dependence.
        special_cases: The keys of the forms that this one contains. A model is nested in another
            if any of its `structures` is among the other's `special_cases`.
    """

    title: str
    estimates: pd.DataFrame
    compute_intervals: Callable[[], dict[str, Any]] = dict
    independence_test: HypothesisTest
    is_null_on_boundary: bool
    random_effect_estimator: RandomEffectEstimator | None = None
    get_frailty: Callable[[], Frailty] | None = None
    structures: frozenset[Hashable] = frozenset()
    special_cases: frozenset[Hashable] = frozenset()

    saved_kind: ClassVar[str | None] = None  # its key in `atrisk.registry.CODECS`
    is_within_clusters: ClassVar[bool] = True  # if not, it is between the event and dropout
    truncation_unit_label: ClassVar[str] = (
        "the whole cluster's"  # as in "Conditional on ... survival"
    )

    @property
    def frailty(self) -> Frailty | None:
        """The fitted frailty distribution, or None if there is none."""
        return None if self.get_frailty is None else self.get_frailty()

    @cached_property
    def estimates_with_intervals(self) -> pd.DataFrame:
        """The table of dependence estimates, with columns for their 95% confidence intervals."""
        table_with_intervals = self.estimates.assign(**self.compute_intervals())
        return table_with_intervals[
            [*table_with_intervals.columns.drop("at_boundary"), "at_boundary"]
        ]

    @abstractmethod
    def build_summary_sections(self, parameters: Parameters) -> list[list[str]]:
        """Return the summary's sections on the dependence, each a list of text lines.

        `parameters` holds all the estimates of the fit.
        """

    @abstractmethod
    def describe_dependence(self, predictor: Predictor) -> str:
        """Return a report paragraph on the copula or random effect of the model `predictor`."""

    def displays_parameter(self, name: str) -> bool:
        """Return whether the summary's dependence sections already show the parameter `name`."""
        return False

    def count_boundary_parameters(self) -> int:
        """Return how many parameters are on the boundary of their range under independence."""
        return len(self.estimates) if self.is_null_on_boundary else 0

    def without_likelihood_ratio(self) -> Self:
        """Return a copy without likelihood-ratio results, which robust errors make invalid."""
        return replace(
            self,
            independence_test=self.independence_test._replace(statistic=np.nan, p_value=np.nan),
        )


def build_dependence_table(
    labels: list[str],
    theta: ArrayLike,
    theta_se: ArrayLike,
    tau: ArrayLike,
    tau_se: ArrayLike,
    at_boundary: ArrayLike,
) -> pd.DataFrame:
    """Return a table of dependence estimates, with a row for each cluster level in `labels`.

    `theta` is the dependence parameter, `tau` is Kendall's tau, and `at_boundary` marks estimates
    on the boundary of their range. A standard error (`theta_se`, `tau_se`) of 0, which marks a
    fixed or boundary estimate, becomes NaN.
    """
    columns = {
        "theta": theta,
        "theta_se": np.where(np.asarray(theta_se) == 0, np.nan, theta_se),
        "tau": tau,
        "tau_se": np.where(np.asarray(tau_se) == 0, np.nan, tau_se),
        "at_boundary": at_boundary,
    }
    return pd.DataFrame(columns, pd.Index(labels, name="level"))


def format_independence_test(test: HypothesisTest) -> list[str]:
    """Return a list of one text line for the likelihood-ratio `test` of independence.

    The list is empty if the test statistic is NaN.
    """
    if np.isnan(test.statistic):
        return []
    if np.isnan(test.p_value):
        p_value_clause = "which has no standard distribution"
    else:
        p_value_clause = format_p_value_clause(test.p_value)
    return [f"Against independence: likelihood ratio {test.statistic:.2f}, {p_value_clause}"]
