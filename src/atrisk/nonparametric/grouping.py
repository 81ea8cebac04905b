"""The roles of a curve formula's columns: groups that are compared, within strata."""

from typing import Any, NamedTuple

import numpy as np

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import DataError, ModelError


class Grouping(NamedTuple):
    """The compared group and the stratum of each curve, where `strata()` terms define strata."""

    group_indices: np.ndarray  # by curve
    stratum_indices: np.ndarray  # by curve
    group_labels: list[str]  # by group, such as "arm=placebo"
    group_values: list[tuple[Any, ...]]  # by group, the value of each compared column

    @staticmethod
    def from_dataset(dataset: SurvivalDataset, compared_column_count: int) -> Grouping:
        """Return the grouping of `dataset`, which has a curve for each of its stratum labels.

        The first `compared_column_count` grouping columns define the compared groups.
        """
        reader = dataset.covariate_reader
        if (encoder := reader.stratum_encoder) is None:
            return Grouping(np.zeros(1, int), np.zeros(1, int), [""], [()])
        level_codes = np.array(encoder.combinations.tolist())
        compared_codes, stratum_codes = np.hsplit(level_codes, [compared_column_count])
        group_codes, group_indices = np.unique(compared_codes, return_inverse=True, axis=0)
        _, stratum_indices = np.unique(stratum_codes, return_inverse=True, axis=0)
        group_values = [
            tuple(levels[code] for levels, code in zip(encoder.levels, codes, strict=False))
            for codes in group_codes
        ]
        column_names = [column.name for column in reader.strata]
        group_labels = [
            ", ".join(
                f"{name}={value}" for name, value in zip(column_names, column_values, strict=False)
            )
            for column_values in group_values
        ]
        return Grouping(group_indices, stratum_indices, group_labels, group_values)

    def find_group(self, option_name: str, name: object) -> int:
        """Return the index of the group whose label, or whose only value, is `name`.

        Raise a ModelError that names `option_name` if there is none.
        """
        for index, (label, column_values) in enumerate(
            zip(self.group_labels, self.group_values, strict=True)
        ):
            if (
                str(name) == label
                or (name,) == column_values
                or str(name) == ", ".join(map(str, column_values))
            ):
                return index
        raise ModelError(
            f"{option_name} names no group: {name!r}. The groups are "
            f"{'; '.join(self.group_labels[:20])}."
        )

    def validate_comparison(self, analysis_name: str, cluster_count: int) -> None:
        """Raise unless there are several groups, and more clusters than groups.

        `analysis_name` starts the message. `cluster_count` is 0 unless errors are cluster-robust.
        """
        group_count = len(self.group_labels)
        if group_count == 1:
            raise ModelError(
                f"{analysis_name} compares groups. Name them in the formula, as in ~ treated."
            )
        if 0 < cluster_count <= group_count:
            raise DataError(
                f"A robust test needs more clusters than groups, but there are {cluster_count} "
                f"clusters and {group_count} groups."
            )
