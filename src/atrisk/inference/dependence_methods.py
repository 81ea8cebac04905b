"""The estimates of a fitted regression's copula, frailty or random effects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from atrisk.core.confidence_level import compute_critical_value
from atrisk.core.lazy import LazyValue
from atrisk.errors import ModelError
from atrisk.inference.dependence import RandomEffectEstimator
from atrisk.inference.fit_state import FitState
from atrisk.prediction.cluster_members import ClusterMembers, SupportsClusterTotals, encode_clusters

if TYPE_CHECKING:
    from atrisk.frailties import Frailty


@dataclass(frozen=True, eq=False, repr=False)
class DependenceMethods(FitState):
    """The base class of `Fit` that reports the dependence within its clusters."""

    @property
    def dependence(self) -> pd.DataFrame | None:
        """The estimated dependence by cluster level, or None under independence.

        The columns are theta and Kendall's tau, their standard errors and 95% confidence
        intervals, and at_boundary.
        """
        return (
            None
            if self.dependence_summary is None
            else self.dependence_summary.estimates_with_intervals.copy()
        )

    @property
    def theta(self) -> float | pd.Series | None:
        """The copula or frailty parameter, by cluster level if nested, or None if there is none."""
        return self._get_dependence_estimate("theta")

    @property
    def tau(self) -> float | pd.Series | None:
        """Kendall's tau between two rows, by the level of the innermost cluster that they share.

        It is a number if there is one level, and None if the model does not define it.
        """
        return self._get_dependence_estimate("tau")

    def _get_dependence_estimate(self, column: str) -> float | pd.Series | None:
        """Return the dependence estimate `column`, such as "tau", or None if it is undefined.

        It is a number for one cluster level, and otherwise a Series by level.
        """
        if self.dependence_summary is None:
            return None
        estimates_by_level = self.dependence_summary.estimates[column]
        if estimates_by_level.isna().all():
            return None
        return (
            estimates_by_level.copy()
            if len(estimates_by_level) > 1
            else float(estimates_by_level.iloc[0])
        )

    @property
    def frailty(self) -> Frailty | None:
        """The fitted frailty distribution, from `atrisk.frailties`, or None if there is none."""
        return None if self.dependence_summary is None else self.dependence_summary.frailty

    def effects(self, level: float = 0.95) -> pd.DataFrame:
        """Estimate each cluster's frailty or Gaussian random effect, given its observed times.

        Args:
            level: The coverage of the intervals.

        Returns:
            A table of estimates and intervals, indexed by cluster.

        Raises:
            ModelError: If the fit has no random effect, its rows are not in memory, or `level` is
                not between 0 and 1.
        """
        compute_critical_value(level)  # validates `level`
        return self._get_random_effect_estimator().tabulate_posterior_effects(level)

    def entrants(self) -> pd.DataFrame:
        """Summarise the distribution of the random effect before and after left truncation.

        Returns:
            A table that compares the source population with the clusters that entered the study.

        Raises:
            ModelError: If the fit has no random effect, or its rows are not in memory.
        """
        return self._get_random_effect_estimator().tabulate_entrant_distribution()

    def _get_random_effect_estimator(self) -> RandomEffectEstimator:
        if self.predictor.has_random_effect:
            self.get_dataset()  # raises if the rows are not in memory
        if (
            self.dependence_summary is None
            or self.dependence_summary.random_effect_estimator is None
        ):
            raise ModelError("The fit has no random effect. Add one with + (1 | id).")
        return self.dependence_summary.random_effect_estimator

    def _find_cluster_members(self, cluster_ids: Sequence[pd.Series]) -> ClusterMembers:
        dataset = self.get_dataset()
        estimator = self._get_random_effect_estimator()
        get_totals = None
        if isinstance(estimator, SupportsClusterTotals):
            get_totals = LazyValue(estimator.compute_cluster_totals)
        return ClusterMembers(dataset, encode_clusters(dataset, cluster_ids), get_totals)
