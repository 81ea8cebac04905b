"""The factors of a Cox model's random intercepts, and the estimates of those intercepts."""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from atrisk.core.confidence_level import compute_critical_value
from atrisk.data.groupings import encode_grouping, list_groupings
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import DataError
from atrisk.models.cox.mixed.information import build_indicator_matrix

MAX_CROSSED_LEVELS = 4_000  # in all factors but the largest; their information matrix is dense


class RandomFactor(NamedTuple):
    """A grouping of the rows whose levels have random intercepts.

    Attributes:
        columns: The cluster columns whose combinations are the levels, outermost first.
        codes: The level of each row.
    """

    columns: list[str]
    codes: np.ndarray

    @property
    def name(self) -> str:
        """The innermost column, which labels the factor."""
        return self.columns[-1]

    @property
    def level_count(self) -> int:
        """The number of levels."""
        return int(self.codes.max()) + 1


def read_random_factors(dataset: SurvivalDataset) -> list[RandomFactor]:
    """Return the factors of `dataset` in the order of its formula.

    Raise `DataError` if their variances are not identifiable, or too many levels are crossed.
    """
    factors = [
        RandomFactor(columns, encode_grouping(dataset.cluster_codes_by_level, columns))
        for columns in list_groupings(dataset)
    ]
    for factor in factors:
        if factor.level_count < 2:
            raise DataError(f"A random effect needs more than one {factor.name!r}.")
    for factor_a, factor_b in combinations(factors, 2):
        if np.array_equal(factor_a.codes, factor_b.codes):
            raise DataError(
                f"{factor_a.name!r} and {factor_b.name!r} group the rows in the same way, so only "
                "the sum of their variances is identifiable. Remove one of them from the formula."
            )
    sorted_factors = sorted(factors, key=lambda factor: -factor.level_count)
    largest_factor, *other_factors = sorted_factors
    if sum(factor.level_count for factor in other_factors) > MAX_CROSSED_LEVELS:
        indicators = build_indicator_matrix([factor.codes for factor in sorted_factors])
        _, component_indices = connected_components(indicators.T @ indicators, directed=False)
        component_sizes = np.bincount(component_indices[largest_factor.level_count :])
        if np.linalg.norm(component_sizes) > MAX_CROSSED_LEVELS:
            raise DataError(
                f"Besides those of {largest_factor.name!r}, {component_sizes.sum():,} levels are "
                f"crossed, and the limit is {MAX_CROSSED_LEVELS:,}. Remove a random term."
            )
    return factors


class InterceptEstimator(NamedTuple):
    """The estimator of the random intercepts of a fitted Cox model.

    Attributes:
        dataset: The fitted rows.
        factors: The factors, in the order of the formula.
        sigmas: The standard deviation of each one's intercepts.
        estimate_intercepts: Returns for each factor the levels' posterior modes and standard
            deviations, as an array of shape (2, levels).
    """

    dataset: SurvivalDataset
    factors: list[RandomFactor]
    sigmas: np.ndarray
    estimate_intercepts: Callable[[], list[np.ndarray]]

    def tabulate_posterior_effects(self, level: float) -> pd.DataFrame:
        """Tabulate each level's intercept, with a normal interval of probability `level`.

        The index has a level for each cluster column, which is NaN in other factors' rows.
        """
        dataset = self.dataset
        label_tables = []
        for factor in self.factors:
            first_row_indices = np.unique(factor.codes, return_index=True)[1]
            labels = {
                column: dataset.cluster_labels_by_level[column][
                    dataset.cluster_codes_by_level[column][first_row_indices]
                ]
                for column in factor.columns
            }
            label_tables.append(pd.DataFrame(labels, dtype=object))
        modes, standard_errors = np.hstack(self.estimate_intercepts())
        half_widths = compute_critical_value(level) * standard_errors
        columns = {
            "estimate": modes,
            "std.error": standard_errors,
            "conf.low": modes - half_widths,
            "conf.high": modes + half_widths,
        }
        return pd.DataFrame(columns, pd.MultiIndex.from_frame(pd.concat(label_tables)))

    def tabulate_entrant_distribution(self) -> pd.DataFrame:
        """Return each factor's mean and standard deviation, which no truncation changes."""
        names = [factor.name for factor in self.factors]
        index = pd.MultiIndex.from_product([["source", "entrants"], names])
        return pd.DataFrame({"mean": 0.0, "sd": np.tile(self.sigmas, 2)}, index)
