"""The observed times of one curve's or stratum's rows, with weights and independent units."""

from typing import NamedTuple

import numpy as np

from atrisk.core.records import Records
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.nonparametric.influence import IndependentUnits


class WeightedRecords(NamedTuple):
    """The observed times, weights and sampling units of the rows of a nonparametric estimate."""

    records: Records
    right_truncation: np.ndarray | None  # the latest time at which each event could be observed
    weights: np.ndarray  # sampling weights have a mean of 1 over the whole dataset
    counts: np.ndarray  # the number of observations in each row: its frequency weight, or 1
    units: IndependentUnits | None  # None for model-based variances

    @staticmethod
    def from_dataset(dataset: SurvivalDataset, robust: bool) -> WeightedRecords:
        """Return all rows of `dataset`, with their sampling units if variances are `robust`."""
        row_count = len(dataset)
        weights = counts = dataset.row_weights
        if dataset.weight_type == "sampling":
            weights = weights / weights.mean()
            counts = np.ones(row_count)
        units = None
        if robust and dataset.cluster_codes is not None:
            units = IndependentUnits(dataset.cluster_codes, weights, np.ones(row_count))
        elif robust:
            # A row with a frequency weight of w is w independent units, each of weight 1.
            units = IndependentUnits(np.arange(row_count), weights / np.sqrt(counts), counts)
        return WeightedRecords(
            dataset.records, dataset.right_truncation_times, weights, counts, units
        )

    def select_rows(self, mask: np.ndarray) -> WeightedRecords:
        """Return the rows where `mask` is true, with their sampling units renumbered from 0."""
        if mask.all():
            return self
        records = Records(*(None if times is None else times[mask] for times in self.records))
        right_truncation = None if self.right_truncation is None else self.right_truncation[mask]
        units = None if self.units is None else self.units.select(mask)
        return WeightedRecords(
            records, right_truncation, self.weights[mask], self.counts[mask], units
        )
