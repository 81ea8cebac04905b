"""Pseudo-observations: columns transformed by their Kaplan-Meier curves, or by their ranks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from atrisk.core.types import DataLike
from atrisk.data.response import read_event_indicators, to_float_array
from atrisk.errors import DataError, ModelError
from atrisk.io.column_types import ColumnType
from atrisk.io.table import Table
from atrisk.nonparametric.hazard_influence import compute_baseline_hazard_influence
from atrisk.nonparametric.risk_sets import RiskSets

_MAX_COLUMNS = 200
_MIN_DISTINCT_VALUES = 3


class PseudoObservations(NamedTuple):
    """Several columns, each transformed to (0, 1) by its estimated marginal distribution.

    Attributes:
        column_names: The names of the columns.
        cumhaz: -log(u) for each pseudo-observation u, with shape (rows, columns).
        has_event: Whether each value is uncensored, with shape (rows, columns).
        risk_sets: The risk sets of each column.
        dropped_count: The number of rows dropped for missing values.
    """

    column_names: list[str]
    cumhaz: np.ndarray
    has_event: np.ndarray
    risk_sets: list[RiskSets]
    dropped_count: int

    @property
    def row_count(self) -> int:
        return len(self.has_event)

    def compute_margin_influence(self, cumhaz_derivatives: np.ndarray) -> np.ndarray:
        """Return each row's influence on statistics through its effect on the estimated margins.

        `cumhaz_derivatives` holds the derivatives of the statistics with respect to `cumhaz`, with
        shape (rows, columns, statistics). The result has shape (statistics, rows).
        """
        ones = np.ones(self.row_count)
        influence = np.zeros(())
        for index, risk_sets in enumerate(self.risk_sets):
            has_event = self.has_event[:, index]
            derivatives = cumhaz_derivatives[:, index].T
            column_influence = compute_baseline_hazard_influence(
                risk_sets, has_event, ones, ones, derivatives
            )[0]
            influence = influence + column_influence
        return influence


def read_pseudo_observations(
    data: DataLike, columns: Sequence[str], events: Sequence[str] | None, survival: bool
) -> PseudoObservations:
    """Read `columns` of `data`, and transform each to (0, 1) by its estimated distribution.

    `events` names each column's event indicator, or is None without censoring. The transform is the
    survival function if `survival` is true, and otherwise the distribution function.
    """
    column_names = [] if isinstance(columns, str) else list(columns)
    if not 2 <= len(set(column_names)) == len(column_names) <= _MAX_COLUMNS:
        raise ModelError(f"columns must list from 2 to {_MAX_COLUMNS} distinct column names.")
    if events is not None and (isinstance(events, str) or len(events) != len(column_names)):
        raise ModelError("events must list one column for each of columns, in the same order.")
    table = Table(data, [*column_names, *(events or ())])
    values = np.column_stack(
        [to_float_array(table.read_column(name, ColumnType.NUMBER)) for name in column_names]
    )
    event_indicators = np.ones_like(values)
    for index, name in enumerate(events or ()):
        event_column = table.read_column(name, ColumnType.EVENT)
        event_indicators[:, index] = read_event_indicators(event_column, table.row_labels)
    is_complete = ~np.isnan(values + event_indicators).any(axis=1)
    # Only the order matters, so the values can be any numbers. Ranks from 1 are valid times.
    signed_values = values[is_complete] * (1 if survival else -1)
    ranks = pd.DataFrame(signed_values).rank(method="dense").to_numpy()
    has_event = event_indicators[is_complete] == 1
    risk_sets = []
    cumhaz = np.empty(ranks.shape)
    for index, name in enumerate(column_names):
        if len(np.unique(ranks[has_event[:, index], index])) < _MIN_DISTINCT_VALUES:
            raise DataError(
                f"Column {name!r} has fewer than {_MIN_DISTINCT_VALUES} distinct uncensored values "
                "in the complete rows. A copula needs continuous variables."
            )
        risk_sets.append(RiskSets(ranks[:, index], has_event[:, index]))
        cumhaz[:, index] = _estimate_cumhaz(risk_sets[index], has_event[:, index])
    dropped_count = int((~is_complete).sum())
    return PseudoObservations(column_names, cumhaz, has_event, risk_sets, dropped_count)


def _estimate_cumhaz(risk_sets: RiskSets, has_event: np.ndarray) -> np.ndarray:
    """Return -log(u) for each row, where u is its Kaplan-Meier estimate shrunk into (0, 1).

    `risk_sets` and the event indicators `has_event` describe one column. An event takes the
    midpoint of the curve's jump, so without censoring u is the mean rank divided by n + 1.
    """
    row_count = len(has_event)
    ones = np.ones(row_count)
    hazard = risk_sets.sum_by_last_risk_set(ones, has_event) / risk_sets.sum_by_risk_set(ones)
    kaplan_meier = np.append(1, np.cumprod(1 - hazard))
    survival_after = kaplan_meier[risk_sets.stop_indices]
    survival_before = kaplan_meier[risk_sets.stop_indices - 1]
    survival = np.where(has_event, (survival_after + survival_before) / 2, survival_after)
    return -np.log((row_count * survival + 0.5) / (row_count + 1))
