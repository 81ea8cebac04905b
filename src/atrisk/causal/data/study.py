"""A cohort followed over scheduled visits."""

import copy
from bisect import bisect_right
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from atrisk.causal.data.follow_up import compute_follow_up
from atrisk.causal.data.history import History
from atrisk.causal.data.layout import ColumnNames, Layout, build_wide_layout, parse_column_names
from atrisk.causal.data.likelihood_factors import (
    HISTORY_ROLES,
    Factor,
    factorize_likelihood,
    tabulate_factors,
)
from atrisk.causal.data.person_period import (
    PersonPeriodTable,
    convert_to_wide,
    read_long_sampling_table,
)
from atrisk.causal.data.series import VariableSeries
from atrisk.causal.data.variables import build_variable
from atrisk.causal.numerics.arrays import Array
from atrisk.causal.numerics.families import LINEAR, LOGISTIC, MULTINOMIAL, Family
from atrisk.causal.numerics.splines import DoseBasis
from atrisk.core.call_repr import record_call
from atrisk.core.row_violations import RowViolation
from atrisk.core.types import DataLike
from atrisk.errors import DataError, ModelError
from atrisk.io.column_types import ColumnType
from atrisk.io.table import Table


class Study:
    """A longitudinal cohort in wide format, with one row per person, and the role of each column.

    After `baseline`, each visit records `covariates`, `treatment`, `censoring`, `competing` and
    `outcome`, in that order. A list has an entry for each visit, with None where there is none.

    Args:
        data: A data frame, the path of a file, or a `Source`.
        treatment: The treatment column of each visit, or one column for treatment at baseline only.
        outcome: One binary or continuous column, measured at the end. A list means a survival
            outcome, with a column for each interval that is 1 once the event has happened.
        baseline: The baseline covariates.
        covariates: A list of time-varying covariates for each visit.
        censoring: The censoring indicator of each interval.
        competing: For competing risks, the indicator of a competing event in each interval.
        weights: The column of sampling weights.
        cluster: The column that identifies clusters.
        censored_when: The value in a censoring column that means newly censored.

    Raises:
        ModelError: If the lists of columns are inconsistent.
        DataError: If a column is absent, or a row has a missing value while at risk, a value after
            censoring, or contradictory events.
    """

    # All arrays are sorted by decreasing follow-up, so every risk set is a leading slice.

    @record_call
    def __init__(
        self,
        data: DataLike,
        *,
        treatment: ColumnNames,
        outcome: ColumnNames,
        baseline: ColumnNames = None,
        covariates: Sequence[ColumnNames] | None = None,
        censoring: ColumnNames = None,
        competing: ColumnNames = None,
        weights: str | None = None,
        cluster: str | None = None,
        censored_when: int | str = 1,
    ) -> None:
        layout = build_wide_layout(baseline, covariates, treatment, censoring, competing, outcome)
        self._read_wide_data(data, layout, censored_when)
        self._read_sampling_table = partial(_read_wide_sampling_table, data)
        self._read_sampling_columns(weights, cluster)

    @classmethod
    @record_call
    def from_long(
        cls,
        data: DataLike,
        *,
        id: str,
        time: str,
        treatment: str,
        outcome: str,
        survival: bool,
        baseline: ColumnNames = None,
        covariates: ColumnNames = None,
        censoring: str | None = None,
        competing: str | None = None,
        weights: str | None = None,
        cluster: str | None = None,
        censored_when: int | str = 1,
        end_time: float | None = None,
    ) -> Study:
        """Build a study from long (person-period) data, with one row per person and visit.

        Args:
            data: A data frame, the path of a file, or a `Source`.
            id: The column that identifies people.
            time: The column of visit times, which all people must share.
            treatment: The treatment column.
            outcome: The column with the outcome of the interval after each visit.
            survival: Whether `outcome` is an event indicator. If not, only the last visit's
                outcome is used.
            baseline: The covariates that are constant for each person.
            covariates: The time-varying covariates.
            censoring: The censoring indicator. Without it, people are censored after their last
                row or where their outcome is missing.
            competing: For competing risks, the indicator of a competing event.
            weights: The column of sampling weights, constant for each person.
            cluster: The column that identifies clusters, constant for each person.
            censored_when: The value in `censoring` that means newly censored.
            end_time: The end of the last interval. By default it is as long as the one before.

        Returns:
            The study, in which column L at visit 0 is named "L_0".

        Raises:
            ModelError: If the arguments are inconsistent.
            DataError: If rows are duplicated, skip a visit or contradict each other.
        """
        single_column_arguments = [
            id,
            time,
            treatment,
            outcome,
            censoring,
            competing,
            weights,
            cluster,
        ]
        if not all(isinstance(name, str | None) for name in single_column_arguments):
            raise ModelError("In long data, only baseline and covariates take several columns.")
        if competing and not survival:
            raise ModelError("Competing risks need a survival outcome: pass survival=True.")
        baseline_names = parse_column_names("baseline", baseline)
        covariate_names = parse_column_names("covariates", covariates)
        column_names = [*baseline_names, *covariate_names, *single_column_arguments]
        table = PersonPeriodTable(data, column_names, id, time)
        wide_data, layout = convert_to_wide(
            table,
            baseline=baseline_names,
            covariates=covariate_names,
            treatment=treatment,
            censoring=censoring,
            competing=competing,
            outcome=outcome,
            is_survival=survival,
            end_time=end_time,
        )
        study = cls.__new__(cls)
        study._read_wide_data(wide_data, layout, censored_when if censoring else 1)
        study.notes = table.notes
        study._read_sampling_table = partial(read_long_sampling_table, data, id, time)
        study._read_sampling_columns(weights, cluster)
        return study

    def _read_wide_data(self, data: Any, layout: Layout, censored_when: object) -> None:
        """Read and validate the columns of `layout`, and sort the subjects by follow-up.

        `data` has one row per subject. `censored_when` is the value that marks censoring.
        """
        self.layout = layout
        table = Table(data, layout.columns)
        event_names = {name for visit in layout.visits for name in (visit.outcome, visit.competing)}
        self._row_labels = table.row_labels
        columns = {
            name: _read_column(
                table, name, ColumnType.NUMBER if name in event_names else ColumnType.INFERRED
            )
            for name in layout.columns
        }
        self.notes = list(table.notes.values())  # the assumptions made in reading the columns
        follow_up_lengths = compute_follow_up(table, columns, layout, censored_when)
        self.subject_count = len(follow_up_lengths)
        self._source_rows = np.argsort(-follow_up_lengths, kind="stable")
        subject_counts_by_length = np.bincount(
            follow_up_lengths, minlength=2 * len(layout.visits) + 1
        )
        remaining_subject_counts = subject_counts_by_length[::-1].cumsum()[::-1]
        # `at_risk_counts` has an extra entry, for the subjects who remain after the last step.
        self.at_risk_counts: list[int] = remaining_subject_counts[::2].tolist()
        self.uncensored_counts: list[int] = remaining_subject_counts[1::2].tolist()
        self.likelihood_factors = factorize_likelihood(
            layout, self.at_risk_counts, self.uncensored_counts
        )
        self._build_history(columns)
        self._read_outcomes(columns)
        self.weights: Array = np.ones(self.subject_count)
        self.clusters = self._source_rows
        self.cluster_count = self.subject_count

    def _build_history(self, columns: dict[str, pd.Series]) -> None:
        """Set `history` and the variable series from the covariates and treatments in `columns`."""
        values_by_variable = {}
        start_column = 1
        for factor in self.likelihood_factors:
            if factor.role in HISTORY_ROLES:
                variable, values = build_variable(
                    columns[factor.name],
                    self._source_rows[: factor.at_risk_count],
                    factor.role,
                    self.layout.visits[factor.step].number,
                    start_column,
                )
                values_by_variable[variable] = values
                start_column = variable.stop_column
        self.history = History(values_by_variable, self.subject_count)
        for variable, values in values_by_variable.items():
            self.history.set_values(variable.name, values)
        series_column_names = [[name] for name in self.layout.baseline]
        series_column_names += [
            list(columns_by_visit.values()) for columns_by_visit in self.layout.repeated_columns
        ]
        self.series = [
            VariableSeries(self.layout.get_source_name(column_names[0]), column_names, self.history)
            for column_names in series_column_names
        ]
        self.covariate_series = self.series[:-1]
        self.treatment_series = self.series[-1]

    def _read_outcomes(self, columns: dict[str, pd.Series]) -> None:
        """Set `outcomes` to each step's outcome among the uncensored, scaled to lie from 0 to 1."""
        self.outcomes = [
            np.nan_to_num(columns[visit.outcome].to_numpy()[self._source_rows[:uncensored_count]])
            if visit.outcome
            else np.zeros(uncensored_count)
            for visit, uncensored_count in zip(
                self.layout.visits, self.uncensored_counts, strict=True
            )
        ]
        final_outcome = self.outcomes[-1]
        self.has_binary_outcome = bool(((final_outcome == 0) | (final_outcome == 1)).all())
        self.outcome_offset = 0.0
        self.outcome_scale = 1.0
        if not self.has_binary_outcome and final_outcome.min() == final_outcome.max():
            raise DataError(f"The outcome is {final_outcome[0]:g} for everybody. Check its column.")
        if final_outcome.min() < 0 or final_outcome.max() > 1:
            self.outcome_offset = float(final_outcome.min())
            self.outcome_scale = float(np.ptp(final_outcome))
            self.outcomes[-1] = (final_outcome - self.outcome_offset) / self.outcome_scale

    def _read_sampling_columns(self, weights: str | None, cluster: str | None) -> None:
        """Read the sampling `weights` and `cluster` columns, skipping a name that is None."""
        for option, name in (("weights", weights), ("cluster", cluster)):
            if not isinstance(name, str | None):
                raise ModelError(f"{option} must be the name of a column.")
        if not (weights or cluster):
            return
        table = self._read_sampling_table(weights, cluster)
        if not table.row_labels.equals(self._row_labels):
            raise DataError("The data has changed since the Study was created. Create it again.")
        if weights:
            weight_values = _read_column(table, weights, ColumnType.NUMBER).to_numpy(float)
            is_invalid = ~(np.isfinite(weight_values) & (weight_values >= 0)) | ~weight_values.any()
            message = f"have no usable weight in {weights!r}"
            table.raise_for_violations(
                [RowViolation(is_invalid, message, "Give a positive number.")],
                {weights: weight_values},
            )
            self.weights = weight_values[self._source_rows] / weight_values.mean()
        if cluster:
            cluster_column = table.read_column(cluster, ColumnType.IDENTIFIER)
            cluster_codes, cluster_ids = pd.factorize(cluster_column)
            message = f"have no cluster in {cluster!r}"
            violation = RowViolation(cluster_codes < 0, message, "Fill in the missing values.")
            table.raise_for_violations([violation], {cluster: cluster_column.to_numpy()})
            if len(cluster_ids) < 2:
                raise DataError(f"{cluster!r} has one cluster. Standard errors need at least two.")
            self.clusters = cluster_codes[self._source_rows]
            self.cluster_count = len(cluster_ids)

    def with_sampling_columns(self, weights: str | None, cluster: str | None) -> Study:
        """Return a shallow copy that uses the columns `weights` and `cluster`, unless None."""
        study = copy.copy(self)
        study._read_sampling_columns(weights, cluster)
        return study

    def compute_source_order(self, row_count: int) -> Array:
        """Return the permutation that puts the first `row_count` subjects in the data's row order.

        A larger `row_count` than the study's is a simulated cohort, which repeats the subjects.
        """
        return np.argsort(np.resize(self._source_rows, row_count), kind="stable")

    def get_history_columns(self, step: int) -> tuple[str, ...]:
        """Return the names of the covariate and treatment columns up to visit index `step`.

        The columns of that visit are included.
        """
        factor_count = bisect_right(self.likelihood_factors, step, key=lambda factor: factor.step)
        last_factor = self.likelihood_factors[factor_count - 1]
        if last_factor.name in self.history.variables:
            return (*last_factor.past_columns, last_factor.name)
        return last_factor.past_columns

    def get_previous_treatment(self, factor: Factor) -> str | None:
        """Return the last treatment column before the one that `factor` models, or None."""
        treatment_count = self.treatment_series.count_preceding_columns(factor)
        return self.treatment_series.column_names[treatment_count - 1] if treatment_count else None

    def get_family(self, factor: Factor) -> Family:
        """Return the GLM family for regressing the column of `factor` on earlier columns."""
        if factor.name not in self.history.variables:
            return LOGISTIC
        if (discrete_values := self.history.get_discrete_values(factor.name)) is None:
            return LINEAR
        return MULTINOMIAL if len(discrete_values) > 2 else LOGISTIC

    def get_dose_basis(self, factor: Factor) -> DoseBasis | None:
        """Return the spline basis of the dose that `factor` models, or None for other columns."""
        is_dose = factor.role == "treatment" and self.history.variables[factor.name].levels is None
        return self.treatment_series.dose_basis if is_dose else None

    def get_observed_values(self, factor: Factor) -> Array:
        """Return the column of `factor` for the subjects at risk, as numbers or level indices.

        For a censoring column, 1 means uncensored.
        """
        step = factor.step
        rows = np.arange(factor.at_risk_count)
        if factor.role == "censoring":
            return 1.0 * (rows < self.uncensored_counts[step])
        if factor.role == "competing":
            return (rows >= self.at_risk_counts[step + 1]) * (1 - self.outcomes[step])
        return self.outcomes[step] if factor.role == "outcome" else self.history.values[factor.name]

    def get_response_codes(self, factor: Factor) -> Array:
        """Return the observed values that `factor` models, as category indices if discrete."""
        values = self.get_observed_values(factor)
        discrete_values = (
            self.history.get_discrete_values(factor.name) if factor.role == "covariate" else None
        )
        return values if discrete_values is None else 1.0 * discrete_values.searchsorted(values)

    def get_model_response(self, factor: Factor) -> Array:
        """Return the response for regressing the column of `factor` on earlier columns.

        A multinomial response has an indicator for each level but the first, and a continuous dose
        is on the scale of its spline.
        """
        codes = self.get_response_codes(factor)
        if self.get_family(factor) is MULTINOMIAL:
            return 1.0 * (codes[:, None] == np.arange(1, codes.max() + 1))
        basis = self.get_dose_basis(factor)
        return codes if basis is None else basis.to_spline_scale(codes)

    def get_contribution_mask(self, factor: Factor) -> Array:
        """Return a mask of the subjects at risk who contribute to the likelihood `factor`.

        A subject with a competing event does not contribute to that interval's outcome.
        """
        if factor.role == "outcome" and self.layout.visits[factor.step].competing:
            return self.get_observed_values(factor._replace(role="competing")) == 0
        return np.ones(factor.at_risk_count, bool)

    def factors(self) -> pd.DataFrame:
        """List the factors of the observed-data likelihood, in time order.

        Returns:
            A row for each factor, with its role, visit, the columns that it conditions on
            ("given"), the number at risk, and how each estimator represents it.
        """
        at_risk_counts = (
            int(self.get_contribution_mask(factor).sum()) for factor in self.likelihood_factors
        )
        return tabulate_factors(self.layout, self.likelihood_factors, at_risk_counts)

    @property
    def last_step(self) -> int:
        """The index of the last entry of `layout.visits`."""
        return len(self.layout.visits) - 1

    @property
    def outcome_type(self) -> str:
        """The type of the outcome: "survival", "binary" or "continuous"."""
        if self.layout.is_survival:
            return "survival"
        return "binary" if self.has_binary_outcome else "continuous"

    def __repr__(self) -> str:
        return (
            f"Study({self.subject_count} people, {self.layout.visit_count} visits, "
            f"{self.outcome_type} outcome)"
        )


def _read_column(table: Table, name: str, column_type: ColumnType) -> pd.Series:
    """Return column `name` of `table` as floats or categories. Booleans become floats."""
    column = table.read_column(name, column_type)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.astype(float) if column.cat.categories.inferred_type == "boolean" else column
    if column.dtype.kind != "f":
        raise DataError(
            f"{name!r} holds dates or durations. Convert them to numbers, such as days."
        )
    return column


def _read_wide_sampling_table(data: Any, weights: str | None, cluster: str | None) -> Table:
    return Table(data, [name for name in (weights, cluster) if name])
