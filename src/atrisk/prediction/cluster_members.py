"""The fitted clusters to which prediction rows belong."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from atrisk.core.records import Records
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import DataError, format_items
from atrisk.prediction.effect_posteriors import ClusterRecords


@runtime_checkable
class SupportsClusterTotals(Protocol):
    """An estimator of frailties that has their sufficient statistics."""

    def compute_cluster_totals(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each cluster's event count, and its cumulative hazard at a frailty of 1."""


class ClusterMembers(NamedTuple):
    """The clusters of some prediction rows, and the fitted data that inform their random effects.

    Attributes:
        dataset: The fitted rows.
        codes_by_level: Each prediction row's cluster code in `dataset`, outermost level first. An
            inner group that `dataset` lacks has a new code.
        get_cluster_totals: As `SupportsClusterTotals.compute_cluster_totals`, or None.
    """

    dataset: SurvivalDataset
    codes_by_level: list[np.ndarray]
    get_cluster_totals: Callable[[], tuple[np.ndarray, np.ndarray]] | None

    def select_rows(self, row_indices: np.ndarray) -> ClusterMembers:
        """Return the clusters of the prediction rows at `row_indices`."""
        return self._replace(codes_by_level=[codes[row_indices] for codes in self.codes_by_level])

    def collect_records(self) -> tuple[np.ndarray, ClusterRecords]:
        """Return the indices of the fitted rows of these clusters, and their records.

        The prediction rows follow those records as the targets. They are censored at time 0, so
        they do not change the posterior.
        """
        dataset = self.dataset
        fitted_codes_by_level = list(dataset.cluster_codes_by_level.values())
        row_indices = np.flatnonzero(np.isin(fitted_codes_by_level[0], self.codes_by_level[0]))
        zeros = np.zeros(len(self.codes_by_level[0]))
        lower, upper, entry = dataset.records
        # Left truncation adds nothing to the records, which already imply survival to entry.
        has_start_times = dataset.is_start_stop and entry is not None
        records = Records(
            np.append(lower[row_indices], zeros),
            np.append(upper[row_indices], zeros + np.inf),
            np.append(entry[row_indices], zeros) if has_start_times else None,
        )
        codes_by_level = [
            pd.factorize(np.append(fitted_codes[row_indices], codes))[0]
            for fitted_codes, codes in zip(fitted_codes_by_level, self.codes_by_level, strict=True)
        ]
        target_indices = len(row_indices) + np.arange(len(zeros))
        return row_indices, ClusterRecords(records, codes_by_level, target_indices)


def encode_clusters(dataset: SurvivalDataset, id_columns: Sequence[pd.Series]) -> list[np.ndarray]:
    """Return the codes in `dataset` of the cluster identifiers `id_columns`, one for each level.

    Raises:
        DataError: If an outermost cluster is not in `dataset`.
    """
    codes_by_level: list[np.ndarray] = []
    for (name, labels), ids in zip(
        dataset.cluster_labels_by_level.items(), id_columns, strict=True
    ):
        id_values = pd.Index(ids.to_numpy())
        codes = labels.get_indexer(id_values)
        if (is_unknown := codes < 0).any():  # a file or a command line can change the type
            codes[is_unknown] = labels.astype(str).get_indexer(id_values[is_unknown].astype(str))
        new_codes, new_labels = pd.factorize(id_values[codes < 0])
        if len(new_labels) and not codes_by_level:
            raise DataError(
                f"The fit has no {name!r} {format_items(new_labels.tolist(), 5)}. For a member of "
                'a new cluster, use effect="marginal".'
            )
        codes[codes < 0] = len(labels) + new_codes
        codes_by_level.append(codes)
    return codes_by_level
