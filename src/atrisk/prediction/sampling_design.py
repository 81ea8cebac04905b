"""The description of how the fitted rows were sampled, which predictions depend on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from atrisk.core.row_violations import RowViolation
from atrisk.data.response import to_float_array
from atrisk.data.sampling_units import SamplingUnits
from atrisk.data.summary import DataSummary
from atrisk.data.weights import WeightType
from atrisk.errors import DataError, ModelError
from atrisk.formula.expression import Expression
from atrisk.formula.parser import Formula
from atrisk.io.column_types import ColumnType
from atrisk.io.table import Table
from atrisk.prediction.new_data import read_cluster_codes


class SamplingDesign(NamedTuple):
    """The weights, clusters and response of a fit, as names and counts that can be saved."""

    weight_column: str | None
    weight_type: WeightType | None
    cluster_column: str | None  # the column of the outermost cluster level
    response_columns: Sequence[str]
    start_stop_columns: Sequence[str]  # empty unless the rows are start-stop rows
    row_count: int
    has_recurrent_events: bool
    is_cause_specific: bool = False  # whether competing risks were treated as censoring

    @staticmethod
    def from_data_summary(
        data_summary: DataSummary, formula: Formula, cluster: str | None, has_recurrent_events: bool
    ) -> SamplingDesign:
        """Return the sampling design of a fit of `formula`, whose rows `data_summary` counts.

        `cluster` names the outermost cluster column, if there is one.
        """
        response = formula.response
        endpoint_names = ("start", "stop") if "start" in response else ()
        return SamplingDesign(
            data_summary.sampling_columns.weights,
            data_summary.weight_type,
            cluster,
            response_columns=[name for part in response.values() for name in part.columns],
            start_stop_columns=[response[name].text for name in endpoint_names],
            row_count=sum(data_summary.records.values()),
            has_recurrent_events=has_recurrent_events,
        )

    @property
    def population_columns(self) -> list[str]:
        """The columns that `Fit.standardise` reads from a population besides its covariates."""
        column_names = self.weight_column, self.cluster_column, *self.response_columns
        return [name for name in column_names if name]

    def _has_response(self, table: Table) -> bool:
        return all(map(table.has_column, self.response_columns))

    def validate_one_row_per_subject(self, table: Table) -> None:
        """Raise DataError if `table` appears to hold several start-stop rows for each subject.

        That is assumed if most of its positive start times are also stop times.
        """
        if not (self.start_stop_columns and self._has_response(table)):
            return
        start_times, stop_times = (
            to_float_array(Expression(column).read_values(table, ColumnType.NUMBER))
            for column in self.start_stop_columns
        )
        has_positive_start = start_times > 0
        continues_earlier_row = has_positive_start & np.isin(start_times, stop_times)
        if self.cluster_column and table.has_column(self.cluster_column):
            cluster_labels = table.read_column(self.cluster_column, ColumnType.IDENTIFIER)
            continues_earlier_row &= cluster_labels.duplicated(keep=False).to_numpy()
        if continues_earlier_row.sum() > has_positive_start.sum() / 2:
            hint = (
                "An average over start-stop rows counts a subject once for each row. Give one row "
                "for each subject, such as the first. If these rows are subjects, give only their "
                "covariates."
            )
            violation = RowViolation(continues_earlier_row, "continue an earlier row", hint)
            table.raise_for_violations([violation], {"start": start_times})

    def find_sampling_units(
        self,
        table: Table,
        is_used: np.ndarray,
        weights: np.ndarray,
        sampled: bool | None,
        dependence_levels: Sequence[str],
    ) -> SamplingUnits | None:
        """Return the independent sampling units of `table`, or None if it is not a sample.

        Args:
            table: The population to average over.
            is_used: Whether each row of `table` is complete.
            weights: The weights of the used rows.
            sampled: Whether the rows are a random sample. If None, it is inferred from `table`.
            dependence_levels: The cluster columns of the fit's copula or random effect.
        """
        if sampled not in (None, True, False):
            raise ModelError(f"sampled must be True or False, not {sampled!r}.")
        if sampled is None:
            sampled = self._has_response(table) or len(weights) == self.row_count
        if not sampled:
            return None
        cluster_codes = None
        if self.cluster_column:
            hint = (
                "The population is a sample of clusters, so its confidence intervals need the "
                f"column {self.cluster_column!r}. Add it, or give sampled=False to treat the rows "
                "as fixed."
            )
            if not table.has_column(self.cluster_column):
                raise DataError(hint)
            cluster_codes = read_cluster_codes(table, self.cluster_column, is_used, hint)
        return SamplingUnits.from_rows(
            weights, self.weight_type, cluster_codes, bool(dependence_levels)
        )
