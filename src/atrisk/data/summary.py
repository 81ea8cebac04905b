"""Counts of the rows, censoring types, events and clusters in a dataset."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from atrisk.data.response import SamplingColumns
from atrisk.data.weights import WeightType

RECORD_TYPES = ("exact", "right-censored", "left-censored", "interval-censored")
EXACT, RIGHT_CENSORED, LEFT_CENSORED, INTERVAL_CENSORED = range(len(RECORD_TYPES))


class DataSummary(NamedTuple):
    """The counts that describe the data of a result, with no row-level values.

    Attributes:
        records: The number of rows used, by censoring type ("exact", "right-censored" and so on).
        dropped_count: The number of rows dropped for missing values.
        missing_counts: The number of missing values, by column.
        total_weight: The sum of the weights, or the number of rows if there are no weights.
        event_weight: The same sum over the rows that are not right-censored.
        cluster_count: The number of outermost clusters, or 0 without clusters.
        sampling_columns: The names of the entry, right-truncation and weight columns.
        notes: The assumptions made in reading the data.
        weight_type: "sampling" or "frequency", or None without weights.
    """

    records: dict[str, int]
    dropped_count: int
    missing_counts: dict[str, int]
    total_weight: float
    event_weight: float
    cluster_count: int
    sampling_columns: SamplingColumns
    notes: Sequence[str] = ()
    weight_type: WeightType | None = None

    @property
    def sample_size(self) -> float:
        """The number of observations, which counts frequency weights but not sampling weights."""
        return sum(self.records.values()) if self.weight_type == "sampling" else self.total_weight

    def format_lines(self) -> list[str]:
        """Return summary lines on the censoring types, weights, dropped rows and `notes`."""
        sample_size_text = f"{sum(self.records.values()):,} rows"
        if self.cluster_count:
            sample_size_text += f" in {self.cluster_count:,} clusters"
        has_inexact_events = self.records["left-censored"] or self.records["interval-censored"]
        event_label = "exact event" if has_inexact_events else "event"
        display_labels = {"exact": event_label + "s" * (self.records["exact"] != 1)}
        censoring_count_texts = [
            f"{count:,} {display_labels.get(name, name)}"
            for name, count in self.records.items()
            if count
        ]
        summary_lines = [f"{sample_size_text}: {', '.join(censoring_count_texts)}"]
        if (weight_column := self.sampling_columns.weights) is not None:
            summary_lines.append(
                f"Sampling weights {weight_column}, with a sum of {self.total_weight:,.6g}"
                if self.weight_type == "sampling"
                else f"Frequency weights {weight_column}, so the rows are counted as "
                f"{self.total_weight:,.10g}"
            )
        if (rate_column := self.sampling_columns.background_hazard) is not None:
            summary_lines.append(
                f"Background hazard {rate_column}, so predictions are of net (relative) survival"
            )
        if self.dropped_count:
            missing_counts_text = ", ".join(
                f"{name} ({count:,})" for name, count in self.missing_counts.items()
            )
            summary_lines.append(
                f"{self.dropped_count:,} more left out for missing values in {missing_counts_text}"
            )
        return [*summary_lines, *self.notes]

    def format_truncation_lines(self, unit_possessive: str = "each row's") -> list[str]:
        """Return a summary line on left and right truncation, or no line if there is neither.

        `unit_possessive`, such as "each row's", says in that line whose times are truncated.
        """
        truncation_clauses = []
        if self.sampling_columns.entry:
            truncation_clauses.append(f"survival to {self.sampling_columns.entry}")
        if self.sampling_columns.right_truncation:
            truncation_clauses.append(f"event by {self.sampling_columns.right_truncation}")
        if not truncation_clauses:
            return []
        return [f"Conditional on {unit_possessive} {' and '.join(truncation_clauses)}"]

    def to_dict(self) -> dict[str, Any]:
        """Return the column names and counts as a JSON-compatible dictionary."""
        column_names = self.sampling_columns._asdict()
        optional_fields = {
            "background_hazard": column_names.pop("background_hazard"),
            "clusters": self.cluster_count,
            "weight_type": self.weight_type,
            "reading": list(self.notes),
        }
        return {
            **column_names,
            "n": sum(self.records.values()),
            "records": self.records,
            "dropped": self.dropped_count,
            "missing": self.missing_counts,
            **{key: value for key, value in optional_fields.items() if value},
        }
