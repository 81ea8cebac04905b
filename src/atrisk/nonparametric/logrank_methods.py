"""The log-rank tests of survival curves: overall, for trend and by pairs of groups."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from atrisk.core.hypothesis_tests import HypothesisTest
from atrisk.errors import DataError, ModelError, get_choice
from atrisk.nonparametric.comparison_methods import ComparableCurves
from atrisk.nonparametric.logrank import LogrankScores, compute_logrank_scores
from atrisk.nonparametric.logrank_weights import FlemingHarrington

MAX_PAIRWISE_GROUPS = 30

type TrendScores = bool | Sequence[float] | Mapping[Any, float]


class LogrankMethods(ComparableCurves):
    """The `logrank` and `pairwise_logrank` methods of `Curve`."""

    def logrank(
        self, *, rho: float = 0.0, gamma: float = 0.0, trend: TrendScores = False
    ) -> HypothesisTest:
        """Test that the groups have the same curve within each stratum.

        With robust standard errors it is the robust score test, which for recurrent events
        compares the mean cumulative functions.

        Args:
            rho: With `gamma`, the exponents of the Fleming-Harrington weight `S**rho * (1 -
                S)**gamma` of each event time, where S is the pooled survival just before it. A
                positive `rho` emphasises early differences, and 1 gives the Peto-Peto test.
            gamma: A positive value emphasises late differences.
            trend: The groups' scores, for a test of trend on 1 degree of freedom: a mapping such as
                `{"low": 1, "high": 4}`, a list in the order of the groups, or True for equal steps.

        Returns:
            The chi-squared statistic, its degrees of freedom and its p-value.

        Raises:
            ModelError: If there is only one group, censoring is dependent (`tau` is not 0), an
                option is invalid, or a Turnbull curve or recurrent events have `rho` or `gamma`.
            DataError: If no event occurs while two groups are at risk, or a robust test has no more
                clusters than groups.
        """
        time_weights = self._parse_time_weights(rho, gamma)
        test_name = "Log-rank test"
        if any(time_weights):
            test_name = f"Log-rank test with Fleming-Harrington({time_weights.rho:g}, "
            test_name += f"{time_weights.gamma:g}) weights"
        if self.robust:
            test_name = f"Robust {test_name[0].lower()}{test_name[1:]}"
        if self.recurrent:
            test_name += " of equal event rates"
        group_indices = list(range(len(self._grouping.group_labels)))
        scores = self._compute_scores(group_indices, time_weights)
        if trend is False:
            return scores.to_test(test_name)
        trend_scores = self._parse_trend(trend)
        ordered_labels = [
            self._grouping.group_labels[i] for i in trend_scores.argsort(kind="stable")
        ]
        trend_name = f"{test_name} for trend ({'; '.join(ordered_labels)})"
        return scores.combine(trend_scores / np.ptp(trend_scores)).to_test(trend_name)

    def pairwise_logrank(
        self, *, rho: float = 0.0, gamma: float = 0.0, adjust: str = "holm"
    ) -> pd.DataFrame:
        """Run the log-rank test on the rows of each pair of groups.

        Args:
            rho: The Fleming-Harrington exponent of survival, as in `logrank`.
            gamma: The Fleming-Harrington exponent of 1 minus survival.
            adjust: The adjustment for multiple comparisons: "holm" or "bonferroni" for the
                family-wise error rate, or "bh" (Benjamini-Hochberg) for the false discovery rate.

        Returns:
            A row for each pair, with the columns "group", "reference", "statistic", "df", "p.value"
            and "adj.p.value". They are NaN for a pair whose test is undefined.

        Raises:
            ModelError: If `logrank` would raise it, or there are more than 30 groups.
            DataError: If a robust test has no more clusters than groups.
        """
        adjust_sorted_p_values = get_choice("adjust", adjust, _ADJUSTMENTS)
        time_weights = self._parse_time_weights(rho, gamma)
        labels = self._grouping.group_labels
        if len(labels) > MAX_PAIRWISE_GROUPS:
            raise ModelError(
                f"Pairwise tests take up to {MAX_PAIRWISE_GROUPS} groups, not {len(labels)}."
            )
        table_rows = []
        for reference_index, group_index in combinations(range(len(labels)), 2):
            try:
                test = self._compute_scores([reference_index, group_index], time_weights).to_test(
                    ""
                )
            except DataError:
                test = HypothesisTest("", np.nan, 0, np.nan)
            table_rows.append((labels[group_index], labels[reference_index], *test[1:]))
        columns = ["group", "reference", "statistic", "df", "p.value"]
        pairwise_tests = pd.DataFrame(table_rows, columns=columns)
        p_values = pairwise_tests["p.value"].dropna().sort_values()
        adjusted_p_values = adjust_sorted_p_values(p_values.to_numpy()).clip(max=1)
        pairwise_tests["adj.p.value"] = pd.Series(adjusted_p_values, p_values.index)
        return pairwise_tests

    def _parse_time_weights(self, rho: float, gamma: float) -> FlemingHarrington:
        """Return the weights for `rho` and `gamma`, or raise if the test does not apply."""
        time_weights = FlemingHarrington.from_options(rho, gamma)
        self._validate_comparison("The log-rank test")
        if self._has_dependent_censoring:
            raise ModelError("The log-rank test assumes independent censoring. Use sensitivity().")
        if any(time_weights) and (self.recurrent or not self._dataset.has_only_right_censoring):
            raise ModelError(
                "rho= and gamma= need a Kaplan-Meier curve. To compare these curves early or late, "
                "use contrast() with times=."
            )
        return time_weights

    def _parse_trend(self, trend: TrendScores) -> np.ndarray:
        """Return the score of each group, from the option `trend`."""
        grouping = self._grouping
        group_count = len(grouping.group_labels)
        if trend is True:
            if len(grouping.group_values[0]) > 1:
                raise ModelError(
                    "trend=True needs one grouping column. Put the others in strata(), or give a "
                    "score for each group."
                )
            return np.arange(group_count, dtype=float)
        score_list: object = trend
        if isinstance(trend, Mapping):
            scores_by_index = {grouping.find_group("trend", name): trend[name] for name in trend}
            score_list = [scores_by_index.get(index, np.nan) for index in range(group_count)]
        try:
            scores = np.asarray(score_list, float)
        except TypeError, ValueError:
            scores = np.zeros(0)
        if scores.shape != (group_count,) or not 0 < np.ptp(scores) < np.inf:
            raise ModelError(
                f"trend takes a finite score for each of the {group_count} groups, not all equal, "
                f"and not {trend!r}."
            )
        return scores

    def _compute_scores(
        self, compared_groups: Sequence[int], time_weights: FlemingHarrington
    ) -> LogrankScores:
        """Return the scores with `time_weights` from the rows of the sorted `compared_groups`."""
        curve_indices = self._dataset.stratum_indices
        row_groups = self._grouping.group_indices[curve_indices]
        is_compared = np.isin(row_groups, compared_groups)
        compared_rows = self._all_rows.select_rows(is_compared)
        group_indices = np.searchsorted(compared_groups, row_groups[is_compared])
        row_strata = self._grouping.stratum_indices[curve_indices[is_compared]]
        stratum_indices, _ = pd.factorize(row_strata)
        if self._dataset.has_only_right_censoring:
            return compute_logrank_scores(
                compared_rows, group_indices, stratum_indices, time_weights
            )
        from atrisk.nonparametric.turnbull_logrank import compute_turnbull_scores  # imports SciPy

        return compute_turnbull_scores(compared_rows, group_indices, stratum_indices)


def _adjust_by_holm(p_values: np.ndarray) -> np.ndarray:
    """Return Holm's adjustment of the increasing `p_values`."""
    remaining_counts = np.arange(len(p_values), 0, -1)
    return np.maximum.accumulate(p_values * remaining_counts)


def _adjust_by_benjamini_hochberg(p_values: np.ndarray) -> np.ndarray:
    """Return the Benjamini-Hochberg adjustment of the increasing `p_values`."""
    scaled_p_values = p_values * len(p_values) / np.arange(1, len(p_values) + 1)
    return np.minimum.accumulate(scaled_p_values[::-1])[::-1]


def _adjust_by_bonferroni(p_values: np.ndarray) -> np.ndarray:
    """Return `p_values` multiplied by their number."""
    return p_values * len(p_values)


_ADJUSTMENTS = {
    "holm": _adjust_by_holm,
    "bonferroni": _adjust_by_bonferroni,
    "bh": _adjust_by_benjamini_hochberg,
}
