"""The independent units over which robust standard errors sum the influence of rows."""

from typing import NamedTuple

import numpy as np

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.data.weights import WeightType


class SamplingUnits(NamedTuple):
    """The independent units of a dataset: its outermost clusters, or else its rows.

    Attributes:
        unit_indices: The index of each row's unit.
        unit_count: The number of units.
        row_multipliers: The factor for each row's influence. A unit with frequency weight w
            represents w independent units, each with 1 / w of its influence. Their sum of squares
            equals the square of the influence divided by sqrt(w).
    """

    unit_indices: np.ndarray
    unit_count: int
    row_multipliers: np.ndarray

    @staticmethod
    def from_dataset(
        dataset: SurvivalDataset, weights_count_clusters: bool = False
    ) -> SamplingUnits:
        """Return the independent units of `dataset`: its outermost clusters, or else its rows.

        If `weights_count_clusters`, a frequency weight replicates a whole cluster, not a row.
        """
        return SamplingUnits.from_rows(
            dataset.row_weights, dataset.weight_type, dataset.cluster_codes, weights_count_clusters
        )

    @staticmethod
    def from_rows(
        weights: np.ndarray,
        weight_type: WeightType | None,
        cluster_codes: np.ndarray | None,
        weights_count_clusters: bool,
    ) -> SamplingUnits:
        """Return the independent units: the clusters in `cluster_codes`, or the rows if None.

        If `weight_type` is "frequency", each of `weights` replicates its row within the cluster. If
        `weights_count_clusters`, as under a copula or a random effect, it replicates the cluster.
        """
        unit_indices = np.arange(len(weights)) if cluster_codes is None else cluster_codes
        influence_multipliers = np.ones(len(weights))
        if weight_type == "frequency" and (cluster_codes is None or weights_count_clusters):
            influence_multipliers[weights > 0] = weights[weights > 0] ** -0.5
        return SamplingUnits(unit_indices, int(unit_indices.max()) + 1, influence_multipliers)

    def sum_by_unit(self, values: np.ndarray) -> np.ndarray:
        """Sum the per-row influence `values` within each independent unit (cluster or row).

        The shape changes from (statistics, rows) to (statistics, units). Each value is first
        multiplied by its entry in `row_multipliers`.
        """
        unit_sums = [
            np.bincount(self.unit_indices, row_influences * self.row_multipliers, self.unit_count)
            for row_influences in values
        ]
        return np.reshape(unit_sums, (len(values), self.unit_count))
