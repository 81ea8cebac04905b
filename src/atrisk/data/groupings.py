"""The groupings of rows that nested or crossed cluster columns define."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.formula.scanning import split_top_level


def list_groupings(dataset: SurvivalDataset) -> list[list[str]]:
    """Return for each cluster column of `dataset` the columns that it is nested in, then itself.

    For `(1 | a/b) + (1 | c)`, the result is `[["a"], ["a", "b"], ["c"]]`.
    """
    columns = list(dataset.cluster_codes_by_level)
    nesting_depths = [
        depth
        for term in dataset.formula.random_terms
        for depth in range(len(split_top_level(term.grouping_text, "/")))
    ]
    return [
        columns[index - depth : index + 1]
        for index, depth in enumerate(nesting_depths or range(len(columns)))
    ]


def encode_grouping(
    codes_by_column: Mapping[str, np.ndarray], columns: Sequence[str]
) -> np.ndarray:
    """Return a code for each row's combination of `codes_by_column` in `columns`, from 0 up."""
    group_codes = np.zeros(1, int)
    for column in columns:
        codes = codes_by_column[column]
        group_codes, _ = pd.factorize(group_codes * (codes.max() + 1) + codes)
    return group_codes
