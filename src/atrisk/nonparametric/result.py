"""The base class of survival curves and cumulative incidence curves by group."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from atrisk.core import tables
from atrisk.core.prediction import CurveEstimates, PredictionRequest
from atrisk.core.report_content import ReportContent
from atrisk.core.result import ResultBase
from atrisk.data.descriptions import describe_truncation, tabulate_record_types
from atrisk.data.recurrence import FIRST_EVENT_HINT, detect_rows_after_events
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ModelError
from atrisk.nonparametric.descriptions import ESTIMATOR_DESCRIPTIONS
from atrisk.nonparametric.follow_up import FollowUpPeriods
from atrisk.nonparametric.grouping import Grouping
from atrisk.nonparametric.interval_scales import DEFAULT_CONF_TYPE
from atrisk.nonparametric.start_time import find_stable_start_time
from atrisk.nonparametric.step_function import StepFunction
from atrisk.nonparametric.weighted_records import WeightedRecords
from atrisk.numerics.tied_times import TIE_TOLERANCE

MEAN_CUMULATIVE_FUNCTION = "Mean cumulative function"


@dataclass(frozen=True, eq=False, repr=False)
class NonparametricResult(ResultBase):
    """A nonparametric estimate for each group, where the groups are the dataset's strata."""

    _dataset: SurvivalDataset
    _compared_column_count: int  # the leading grouping columns; the others are strata() terms
    _robust: bool | None = field(default=None, kw_only=True)
    _conf_type: str = field(default=DEFAULT_CONF_TYPE, kw_only=True)

    def __post_init__(self) -> None:
        if self._dataset.weight_type is None:
            is_robust = (
                self._dataset.cluster_codes is not None if self._robust is None else self._robust
            )
            object.__setattr__(self, "_dataset", self._dataset.with_weight_type(None, is_robust))

    @property
    @abstractmethod
    def estimator(self) -> str:
        """The name of the estimator."""

    @abstractmethod
    def predict(
        self,
        kind: str | None = None,
        *,
        times: ArrayLike | None = None,
        given: float = 0.0,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Return each curve's estimate of `kind` at `times`, conditional on survival to `given`."""

    @abstractmethod
    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """Return a table with a row for each step, with confidence intervals at `level`."""

    @property
    @abstractmethod
    def _step_functions(self) -> Sequence[StepFunction]:
        """Each group's curve for an event of any cause, from the group's first entry time."""

    @property
    def n(self) -> int:
        """The number of rows used."""
        return len(self._dataset)

    @property
    def robust(self) -> bool:
        """Whether standard errors and tests are robust (infinitesimal jackknife)."""
        if self._robust is not None:
            return self._robust
        return self._dataset.cluster_codes is not None or self._dataset.weight_type == "sampling"

    @cached_property
    def recurrent(self) -> bool:
        """Whether subjects stay at risk after an event, so that the curves are mean counts."""
        dataset = self._dataset
        stop, _, entry = dataset.records
        if (
            dataset.is_start_stop
            or entry is None
            or not dataset.cluster_codes_by_level
            or not dataset.has_only_right_censoring
        ):
            return dataset.has_recurrent_events
        *_, subject_codes = dataset.cluster_codes_by_level.values()
        return bool(detect_rows_after_events(entry, stop, dataset.has_event, subject_codes))

    @property
    def gaps(self) -> pd.DataFrame:
        """A table of the periods after the first entry in which nobody is at risk.

        Its columns are "strata", "from" and "to".
        """
        return self._full_follow_up.empty_risk_intervals

    def build_report(self) -> ReportContent:
        content = super().build_report()
        data_summary = self._dataset.data_summary
        data_sections = list(content.data)
        model_paragraphs = [ESTIMATOR_DESCRIPTIONS[self.estimator]]
        if not self.recurrent:
            data_sections.append(tabulate_record_types(data_summary))
            model_paragraphs += describe_truncation(data_summary, "row")
        if self._default_start_times.any():
            model_paragraphs.append(
                "A curve whose first events had very few at risk starts after them, and is "
                "conditional on survival to its start."
            )
        if self.robust:
            model_paragraphs.append("Standard errors are robust, by the infinitesimal jackknife.")
        if self.estimator != "Copula-graphic":
            model_paragraphs.append(
                "Censoring is assumed to be independent of the event time, within each group."
            )
        return content._replace(data=data_sections, model=model_paragraphs)

    @property
    def _group_indices(self) -> range:
        return range(len(self._dataset.stratum_labels))

    @cached_property
    def _grouping(self) -> Grouping:
        return Grouping.from_dataset(self._dataset, self._compared_column_count)

    @cached_property
    def _all_rows(self) -> WeightedRecords:
        return WeightedRecords.from_dataset(self._dataset, self.robust)

    @cached_property
    def _rows_by_group(self) -> list[WeightedRecords]:
        stratum_indices = self._dataset.stratum_indices
        return [
            self._all_rows.select_rows(stratum_indices == index) for index in self._group_indices
        ]

    @cached_property
    def _full_follow_up(self) -> FollowUpPeriods:
        """Each group's period of follow-up, starting at its first entry time."""
        return FollowUpPeriods.from_dataset(self._dataset)

    @cached_property
    def _default_start_times(self) -> np.ndarray:
        """By group, the time to which survival is assumed by default, or 0.

        It is positive if delayed entry makes the first risk sets too small for a stable estimate.
        """
        start_times = map(
            find_stable_start_time, self._rows_by_group, self._step_functions, strict=True
        )
        return np.array(list(start_times))

    @cached_property
    def _follow_up(self) -> FollowUpPeriods:
        """Each group's period of follow-up, excluding any initial period with too few at risk."""
        follow_up = copy.copy(self._full_follow_up)
        follow_up.start_times = np.maximum(follow_up.start_times, self._default_start_times)
        return follow_up

    def _parse_recurrent_request(
        self, kind: str | None, times: ArrayLike | None, level: float
    ) -> PredictionRequest:
        """Return the request for the mean number of events by `times`, with confidence `level`.

        Raise `ModelError` unless `kind` is None, "mcf" or "cumhaz".
        """
        if kind is not None and str(kind).casefold() not in ("mcf", "cumhaz"):
            raise ModelError(
                f"The data have recurrent events, for which {kind!r} is not defined. Predict "
                f'"mcf", the mean number of events per subject. {FIRST_EVENT_HINT}'
            )
        return PredictionRequest.from_options("cumhaz", times, None, level)

    def _get_start_time(self, group_index: int, given: float) -> float:
        """Return the time to which survival is assumed in group `group_index`.

        It is `given`, or the default start of the group's curve if `given` is 0.
        """
        return given or float(self._default_start_times[group_index])

    def _tabulate_estimates(
        self,
        group_index: int,
        request: PredictionRequest,
        estimates: CurveEstimates,
        start_time: float,
        **label_columns: Any,
    ) -> pd.DataFrame:
        """Return the table of `estimates` for `request` in group `group_index`.

        They are conditional on survival to `start_time`. `label_columns` are constant columns, such
        as the cause, that identify the curve within the group.
        """
        group_label = self._dataset.stratum_labels[group_index]
        constant_columns = ({"strata": group_label} if group_label else {}) | label_columns
        first_entry_times = self._full_follow_up.start_times
        if start_time or first_entry_times.any() or self._default_start_times.any():
            constant_columns["given"] = max(start_time, first_entry_times[group_index])
        if request.point_column == "time":
            estimates = estimates.mask_with_nan(request.points * (1 + TIE_TOLERANCE) < start_time)
        return request.tabulate_estimates(
            estimates, {name: [value] for name, value in constant_columns.items()}
        )

    def _format_heading(self) -> list[str]:
        """Return the summary lines that describe the estimator, the data and the follow-up."""
        data_summary = self._dataset.data_summary
        title = f"{self.estimator} estimate"
        if self.recurrent:
            title = f"{self.estimator} of recurrent events (Nelson-Aalen estimate)"
        lines = [
            title,
            self._dataset.formula.text,
            *data_summary.format_lines(),
            *data_summary.format_truncation_lines(),
        ]
        if self.robust:
            unit_name = self._dataset.cluster_labels.name or "row"
            lines.append(f"Robust standard errors, with each {unit_name} as one unit")
        if self._conf_type != DEFAULT_CONF_TYPE:
            lines.append(f"Confidence intervals for probabilities use the {self._conf_type} scale")
        if data_summary.weight_type == "sampling":
            lines.append("Numbers at risk and of events are unweighted")
        lines += self._full_follow_up.format_summary_lines()
        lines += [
            f"{label or 'The curve'} starts at {start_time:g}: earlier events had too few at risk"
            for label, start_time in zip(
                self._dataset.stratum_labels, self._default_start_times, strict=True
            )
            if start_time
        ]
        if self._default_start_times.any() and np.ptp(self._follow_up.start_times):
            lines.append("The curves start at different times. To compare them, give landmark=")
        return lines

    def _build_dict(self, overview: pd.DataFrame, **extra_fields: Any) -> dict[str, Any]:
        """Return the dictionary for `to_dict`.

        `overview` is the summary table by group, and `extra_fields` are additional top-level
        entries.
        """
        result: dict[str, Any] = {
            "formula": self._dataset.formula.text,
            "estimator": self.estimator,
        }
        result |= self._dataset.data_summary.to_dict() | {"robust": self.robust} | extra_fields
        tables_by_name = {"groups": overview, "gaps": self.gaps, "steps": self.tidy()}
        return result | {
            name: tables.replace_nonfinite_with_none(frame).to_dict("records")
            for name, frame in tables_by_name.items()
        }


def insert_before_estimate(table: pd.DataFrame, columns: dict[str, np.ndarray]) -> None:
    """Insert `columns` into `table`, in order, before its "estimate" column."""
    for name, column in columns.items():
        table.insert(table.columns.tolist().index("estimate"), name, column)
