"""The validated rows that a model is fitted to: records, covariates, weights and clusters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from atrisk.core.records import Records
from atrisk.core.row_violations import RowViolation, raise_for_violations
from atrisk.data.covariates import CovariateReader, Covariates
from atrisk.data.recurrence import detect_recurrent_events
from atrisk.data.response import SamplingColumns
from atrisk.data.summary import LEFT_CENSORED, RECORD_TYPES, RIGHT_CENSORED, DataSummary
from atrisk.data.weights import WeightType
from atrisk.formula.parser import Formula
from atrisk.numerics.moments import Moments

_NO_LABELS = pd.Index([])


class EventTypes(NamedTuple):
    """The type of event that ended each row's follow-up, such as its cause."""

    labels: Sequence[Any]
    codes: np.ndarray  # by row: an index into `labels`, or -1 if the row is censored
    description: str = ""  # a line for the summary

    def get_mask(self, label: object) -> np.ndarray:
        """Return a boolean mask of the rows whose event has the type `label`."""
        return self.codes == self.labels.index(label)


@dataclass(frozen=True, eq=False)
class SurvivalDataset:
    """The rows of a table that have no missing values and a positive weight.

    Attributes:
        formula: The parsed model formula.
        sampling_columns: The names of the entry, right-truncation and weight columns.
        records: The event times, with bounds clipped to the entry and right-truncation times.
        right_truncation_times: The time by which each row's event must occur, or None.
        weights: The weight of each row, or None.
        covariates: The design matrices, offset and strata.
        covariate_reader: The fitted reader, which encodes new data in the same way.
        cluster_codes_by_level: Each row's cluster code at each level, outermost first.
        cluster_labels_by_level: The cluster identifiers that those codes index.
        row_labels: The labels that identify the rows in the input table.
        used_row_mask: For each row of the input table, whether the dataset includes it.
        dropped_count: The number of rows dropped for missing values.
        missing_counts: The number of missing values, by column.
        notes: The assumptions made in reading the table.
        weight_type: The type set by `with_weight_type`, or None without weights.
        end_reasons: The values of the `cause` or `administrative` column, or None.
        event_types: The type of each event, or None if there is only one type.
        background_hazards: The known hazard to which the model's is added at each event, or None.
        covariate_values: The covariate, offset and stratum columns, for all rows of the input.
    """

    formula: Formula
    sampling_columns: SamplingColumns
    records: Records
    right_truncation_times: np.ndarray | None
    weights: np.ndarray | None
    covariates: Covariates
    covariate_reader: CovariateReader
    cluster_codes_by_level: dict[str, np.ndarray]
    cluster_labels_by_level: dict[str, pd.Index]
    row_labels: pd.Index
    used_row_mask: np.ndarray
    dropped_count: int
    missing_counts: dict[str, int]
    notes: Sequence[str] = ()
    weight_type: WeightType | None = None
    end_reasons: pd.Series | None = None
    event_types: EventTypes | None = None
    background_hazards: np.ndarray | None = None
    covariate_values: Mapping[str, pd.Series] = field(default_factory=dict)

    is_partitioned: ClassVar[bool] = False  # true for a pilot sample of distributed data

    def __len__(self) -> int:
        return len(self.row_labels)

    def with_weight_type(self, requested: WeightType | None, robust: bool) -> SurvivalDataset:
        """Return the dataset with its weight type resolved.

        Unless a type is `requested`, weights are sampling weights if any is fractional or the
        standard errors are `robust`, and otherwise frequency weights.
        """
        if self.weights is None:
            return self
        has_sampling_weights = robust or bool((self.weights % 1).any())
        return replace(
            self, weight_type=requested or ("sampling" if has_sampling_weights else "frequency")
        )

    def get_event_types(self) -> EventTypes:
        """Return `event_types`, or a single type named "event" if there are none."""
        return self.event_types or EventTypes(["event"], np.where(self.has_event, 0, -1))

    def select_event_type(self, label: object) -> SurvivalDataset:
        """Return the dataset whose events are those of type `label`, with other rows censored."""
        time, _, entry = self.records
        upper = np.where(self.get_event_types().get_mask(label), time, np.inf)
        return replace(self, records=Records(time, upper, entry), event_types=None)

    def map_partitions[T](self, job: Callable[[SurvivalDataset], T]) -> list[T]:
        """Return a list of `job(partition)` for each partition of a distributed dataset.

        This in-memory dataset is a single partition, so the list is `[job(self)]`.
        """
        return [job(self)]

    def get_pooled_moments(self, matrix_name: str | None, stratum_count: int) -> Moments | None:
        """Return None, since the caller can compute an in-memory dataset's moments from its rows.

        A distributed dataset overrides this to return the moments, over all partitions, of the
        columns of the design matrix `matrix_name` followed by `stratum_count` stratum indicators.
        """
        return None

    def collect_events(self) -> SurvivalDataset:
        """Return the dataset from whose event times spline knots are chosen.

        In memory that is this dataset; a distributed one gathers the events of all partitions.
        Sampling weights are divided by their maximum, so that knots do not depend on their scale.
        """
        if self.weight_type == "sampling":
            return replace(self, weights=self.row_weights / self.row_weights.max())
        return self

    @cached_property
    def has_recurrent_events(self) -> bool:
        """Whether the rows are start-stop rows in which subjects stay at risk after an event."""
        stop, _, start = self.records
        innermost_cluster_codes = next(reversed(self.cluster_codes_by_level.values()), None)
        return self.is_start_stop and detect_recurrent_events(
            start, stop, self.has_event, innermost_cluster_codes
        )

    @property
    def has_count_weights(self) -> bool:
        """Whether each row represents a whole number of subjects, as it does without weights."""
        return self.weights is None or (
            self.weight_type != "sampling" and not (self.weights % 1).any()
        )

    @property
    def is_start_stop(self) -> bool:
        """Whether the response is in counting-process form, `Surv(start, stop, event)`."""
        return "start" in self.formula.response

    @cached_property
    def row_weights(self) -> np.ndarray:
        """The weight of each row, which is 1 if the dataset has no weights."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def cluster_codes(self) -> np.ndarray | None:
        """Each row's cluster code at the outermost level, or None without clusters."""
        return next(iter(self.cluster_codes_by_level.values()), None)

    @property
    def cluster_labels(self) -> pd.Index:
        """The identifiers of the outermost clusters, which are empty without clusters."""
        return next(iter(self.cluster_labels_by_level.values()), _NO_LABELS)

    @property
    def stratum_labels(self) -> list[str]:
        """The label of each stratum. An unstratified dataset has one empty label."""
        return (
            [""]
            if self.covariate_reader.stratum_encoder is None
            else self.covariate_reader.stratum_encoder.labels
        )

    @property
    def stratum_indices(self) -> np.ndarray:
        """The index of each row's stratum, which is 0 in an unstratified dataset."""
        return self.covariates.get_stratum_indices()

    @cached_property
    def record_type_codes(self) -> np.ndarray:
        """Each row's censoring type (exact, right, left or interval), indexing `RECORD_TYPES`."""
        lower, upper, _ = self.records
        has_finite_interval = (lower < upper) & (upper < np.inf)
        # Left- or interval-censored.
        left_or_interval_censored_codes = np.int8(LEFT_CENSORED) + (lower > 0)
        return (upper == np.inf) + has_finite_interval * left_or_interval_censored_codes

    @property
    def has_event(self) -> np.ndarray:
        """A boolean mask of the rows that are not right-censored."""
        return self.record_type_codes != RIGHT_CENSORED

    @property
    def has_only_right_censoring(self) -> bool:
        """Whether all rows are exact or right-censored, and none is right-truncated."""
        return self.right_truncation_times is None and bool(
            self.record_type_codes.max() <= RIGHT_CENSORED
        )

    @cached_property
    def data_summary(self) -> DataSummary:
        """The counts of rows, censoring types, events and clusters."""
        censoring_type_counts = np.bincount(
            self.record_type_codes, minlength=len(RECORD_TYPES)
        ).tolist()
        return DataSummary(
            records=dict(zip(RECORD_TYPES, censoring_type_counts, strict=True)),
            dropped_count=self.dropped_count,
            missing_counts=self.missing_counts,
            total_weight=float(self.row_weights.sum()),
            event_weight=float(self.row_weights @ self.has_event),
            cluster_count=len(self.cluster_labels),
            sampling_columns=self.sampling_columns,
            notes=self.notes,
            weight_type=self.weight_type,
        )

    def build_response_matrix(self) -> np.ndarray:
        """Return the responses and weights as an array of shape (5, rows).

        It holds the lower and upper bounds on the event time, the entry time, the right-truncation
        time and the weight. Any background hazards follow. Two likelihoods are comparable only if
        these values are equal.
        """
        lower, upper, entry = self.records
        entry = 0.0 if entry is None else entry
        truncation_times = (
            np.inf if self.right_truncation_times is None else self.right_truncation_times
        )
        responses = [lower, upper, entry, truncation_times, self.row_weights]
        if self.background_hazards is not None:
            responses.append(self.background_hazards)
        return np.array(np.broadcast_arrays(*responses))

    @property
    def response_checksum(self) -> int:
        """A checksum of the responses and weights, which is a sum of the hashes of the rows.

        It does not depend on row order, and the checksums of partitions add up to the total.
        """
        rows = pd.DataFrame(self.build_response_matrix().T + 0.0)  # adding 0.0 converts -0.0 to 0.0
        row_hashes = pd.util.hash_pandas_object(rows, index=False).to_numpy()
        return int((row_hashes >> 32).sum())

    def tabulate_records(self) -> pd.DataFrame:
        """Return a table of each row's censoring type, event-time bounds and truncation times."""
        record_types = pd.Categorical.from_codes(self.record_type_codes, pd.Index(RECORD_TYPES))
        columns = {
            "kind": record_types,
            **self.records._asdict(),
            "limit": self.right_truncation_times,
        }
        non_null_columns = {name: values for name, values in columns.items() if values is not None}
        return pd.DataFrame(non_null_columns, self.row_labels)

    def raise_for_rows(
        self, mask: np.ndarray, message: str, hint: str, /, **columns: np.ndarray
    ) -> None:
        """Raise DataError if `mask` selects any row, listing those rows' values in `columns`.

        `message` completes "3 of 10 rows ...", and `hint` says how to correct the data.
        """
        raise_for_violations([RowViolation(mask, message, hint)], columns, self.row_labels)
