"""The period of follow-up in each stratum, and the intervals in which its risk set is empty."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import EmptyRiskSetWarning
from atrisk.numerics.tied_times import TIE_TOLERANCE

_MAX_LISTED_INTERVALS = 3


@dataclass(eq=False)
class FollowUpPeriods:
    """The period during which each stratum of a dataset has rows at risk.

    Attributes:
        start_times: The first entry time in each stratum.
        end_times: The last finite event or censoring time in each stratum.
        empty_risk_intervals: The intervals between those times with an empty risk set, in the
            columns "strata", "from" and "to".
    """

    start_times: np.ndarray
    end_times: np.ndarray
    empty_risk_intervals: pd.DataFrame

    @classmethod
    def from_dataset(cls, dataset: SurvivalDataset) -> Self:
        """Return the follow-up of each stratum of `dataset`."""
        lower, upper, entry = dataset.records
        stop = np.where(upper < np.inf, upper, lower)
        labels = np.array(dataset.stratum_labels, object)
        start_times = np.zeros(len(labels))
        end_times = np.zeros(len(labels))
        np.maximum.at(end_times, dataset.stratum_indices, stop)
        columns = ["strata", "from", "to"]
        if entry is None:
            return cls(start_times, end_times, pd.DataFrame(columns=columns))

        # The risk set is empty from the latest stop time of the earlier entrants to a row's entry.
        rows = pd.DataFrame({"stratum": dataset.stratum_indices, "to": entry, "stop": stop})
        rows = rows[stop > entry].sort_values("to").sort_values("stratum", kind="stable")
        rows["from"] = rows.groupby("stratum")["stop"].cummax().shift()
        is_first_entry = ~rows["stratum"].duplicated()
        start_times[rows["stratum"][is_first_entry]] = rows["to"][is_first_entry]
        follows_empty_risk_set = ~is_first_entry & (rows["to"] > rows["from"] * (1 + TIE_TOLERANCE))
        intervals = rows[follows_empty_risk_set].reset_index()
        intervals = intervals.assign(strata=labels[intervals["stratum"]])
        return cls(start_times, end_times, intervals[columns])

    def format_summary_lines(self) -> list[str]:
        """Return the summary lines that report delayed entry and empty risk sets."""
        summary_lines = []
        if (self.start_times > 0).any():
            entry_time_labels = dict.fromkeys(
                f"{time:g}" for time in (self.start_times.min(), self.start_times.max())
            )
            summary_lines.append(
                f"Curves are conditional on survival to the first entry, at "
                f"{' to '.join(entry_time_labels)}"
            )
        if len(self.empty_risk_intervals):
            summary_lines.append(_format_empty_risk_intervals(self.empty_risk_intervals))
        return summary_lines


def warn_of_empty_risk_sets(intervals: pd.DataFrame) -> None:
    """Issue an `EmptyRiskSetWarning` if the table of empty-risk-set `intervals` has any rows."""
    if len(intervals):
        message = (
            f"{_format_empty_risk_intervals(intervals)}. The hazard is not identifiable where the "
            "risk set is empty, so survival across such an interval is not estimated. Predict "
            "with given= at or after its end."
        )
        warnings.warn(message, EmptyRiskSetWarning, stacklevel=2)


def _format_empty_risk_intervals(intervals: pd.DataFrame) -> str:
    """Return a sentence that lists the first few `intervals` with nobody at risk.

    `intervals` is a table with the columns "strata", "from" and "to".
    """
    interval_descriptions = [
        f"({start:g}, {end:g}]" + (f" for {label}" if label else "")
        for label, start, end in intervals.head(_MAX_LISTED_INTERVALS).itertuples(False)
    ]
    omitted_count = len(intervals) - len(interval_descriptions)
    omitted_count_suffix = f" and {omitted_count} more" if omitted_count else ""
    return f"Nobody is at risk in {', '.join(interval_descriptions)}{omitted_count_suffix}"
