"""The result class for cumulative incidence curves under competing risks."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from atrisk.core import tables
from atrisk.core.hypothesis_tests import HypothesisTest
from atrisk.core.numeric_options import parse_nonnegative_number
from atrisk.core.prediction import PredictionRequest
from atrisk.core.report_content import PlotSpec
from atrisk.errors import DataError, ModelError
from atrisk.nonparametric.aalen_johansen import (
    compute_incidence_functional,
    estimate_cumulative_incidence,
    estimate_time_lost,
    parse_incidence_request,
)
from atrisk.nonparametric.comparison_methods import ComparableCurves
from atrisk.nonparametric.gray_test import compute_gray_scores
from atrisk.nonparametric.interval_scales import apply_interval_scale
from atrisk.nonparametric.kaplan_meier import KaplanMeier
from atrisk.nonparametric.plots import list_curve_plots
from atrisk.nonparametric.result import (
    MEAN_CUMULATIVE_FUNCTION,
    insert_before_estimate,
)
from atrisk.numerics.tied_times import TIE_TOLERANCE, count_times_up_to


@dataclass(frozen=True, eq=False, repr=False)
class Incidence(ComparableCurves):
    """Aalen-Johansen cumulative incidence curves by group and cause, from `curve(cause=...)`."""

    @property
    def estimator(self) -> str:
        """The name of the estimator: "Aalen-Johansen" or "Mean cumulative function"."""
        return MEAN_CUMULATIVE_FUNCTION if self.recurrent else "Aalen-Johansen"

    @property
    def causes(self) -> list[Any]:
        """The labels of the competing causes."""
        return list(self._dataset.get_event_types().labels)

    def predict(
        self,
        kind: str | None = None,
        *,
        times: ArrayLike | None = None,
        given: float = 0.0,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Estimate the cumulative incidence of each cause, with confidence intervals.

        Args:
            kind: "risk" (the default), also called "incidence", or "rmtl", the restricted mean
                time lost to each cause, which is the area under its risk. Recurrent events have
                only "mcf", the mean number of events of each cause since `given`.
            times: The times at which to estimate.
            given: Condition on having no event of any cause by this time. By default, the start of
                each curve.
            level: The confidence level.

        Returns:
            A row for each group, cause and time, with the columns "n.risk", "estimate",
            "std.error", "conf.low" and "conf.high". Estimates that are not identifiable are NaN.

        Raises:
            ModelError: If an argument is invalid, or a time is before `given`.
        """
        request = self._parse_request(kind, times, level)
        given = parse_nonnegative_number("given", given)
        request.validate_conditioning_time(given)
        curve_tables = [
            self._predict_curve(group_index, cause, request, given)
            for group_index, cause in self._group_cause_pairs
        ]
        return pd.concat(curve_tables, ignore_index=True)

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """Tabulate every step of every curve.

        Args:
            level: The confidence level.

        Returns:
            A row for each group, cause and event time, with the columns of `predict` and "n.event".

        Raises:
            ModelError: If `level` is invalid.
        """
        request = self._parse_request(None, 0, level)
        curve_tables = []
        for group_index, cause in self._group_cause_pairs:
            event_counts = self._count_events(group_index, cause)
            times = self._step_functions[group_index].upper
            start_time = self._default_start_times[group_index]
            is_cause_event_time = (event_counts > 0) & (
                (times > start_time * (1 + TIE_TOLERANCE)) | (start_time == 0)
            )
            step_request = request._replace(points=times[is_cause_event_time])
            frame = self._predict_curve(group_index, cause, step_request, given=0.0)
            insert_before_estimate(frame, {"n.event": event_counts[is_cause_event_time]})
            curve_tables.append(frame)
        return pd.concat(curve_tables, ignore_index=True)

    def gray_test(self, *, rho: float = 0.0, given: float = 0.0) -> pd.DataFrame:
        """Test that the groups have the same cumulative incidence of each cause, within strata.

        With robust standard errors, the variance is the infinitesimal jackknife.

        Args:
            rho: Each event time has the weight `(1 - F)**rho`, for the pooled cumulative incidence
                F just before it. A positive value emphasises early differences.
            given: Compare the incidence among those who are event-free at this time. By default,
                the latest start of any curve in the stratum.

        Returns:
            A table indexed by cause, with the columns "statistic", "df" and "p.value". They are NaN
            for a cause with no event while two groups are at risk.

        Raises:
            ModelError: If an argument is invalid, there is only one group or more than 50, or the
                events are recurrent.
            DataError: If a robust test has no more clusters than groups.
        """
        rho = parse_nonnegative_number("rho", rho)
        given = parse_nonnegative_number("given", given)
        self._validate_comparison("Gray's test")
        if self.recurrent:
            raise ModelError(
                "Gray's test needs competing risks, and these events are recurrent. Compare them "
                'with contrast("mcf", times=...).'
            )
        grouping = self._grouping
        curve_indices = self._dataset.stratum_indices
        start_times = np.full(len(grouping.stratum_indices), given)
        if not given:
            np.maximum.at(start_times, grouping.stratum_indices, self._follow_up.start_times)
        row_start_times = start_times[grouping.stratum_indices[curve_indices]]
        is_used = (row_start_times == 0) | (
            self._dataset.records.lower > row_start_times * (1 + TIE_TOLERANCE)
        )
        if not is_used.any():
            raise ModelError(f"No row is at risk after given={given:g}.")
        used_rows = self._all_rows.select_rows(is_used)
        group_indices, _ = pd.factorize(grouping.group_indices[curve_indices[is_used]])
        stratum_indices = grouping.stratum_indices[curve_indices[is_used]]
        table_rows = []
        for cause in self.causes:
            event_mask = self._dataset.get_event_types().get_mask(cause)[is_used]
            scores = compute_gray_scores(used_rows, event_mask, group_indices, stratum_indices, rho)
            try:
                table_rows.append(scores.to_test("")[1:])
            except DataError:
                table_rows.append((np.nan, 0, np.nan))
        cause_index = pd.Index(self.causes, name="cause")
        return pd.DataFrame(table_rows, cause_index, ["statistic", "df", "p.value"])

    def summary(self) -> tables.Summary:
        """Summarise the data and the curves.

        Returns:
            Printable text with each curve's event count, and its estimate at the last time to which
            every group is followed, and Gray's tests where they apply.
        """
        overview = self._build_overview().to_numpy()
        table_rows = (
            [
                f"{label}: {cause}" if label else str(cause),
                f"{event_count:,.10g}",
                f"{time:g}",
                *tables.format_numbers(estimate),
                tables.format_interval(conf_low, conf_high),
            ]
            for label, cause, event_count, time, estimate, conf_low, conf_high in overview
        )
        estimate_name = "mean count" if self.recurrent else "risk"
        header = ["", "events", "by time", estimate_name, "95% interval"]
        test_lines = [str(test) for test in self._run_applicable_tests()]
        return tables.Summary.from_sections(
            [self._format_heading(), tables.format_table(header, table_rows), test_lines]
        )

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to JSON-compatible values.

        Returns:
            A description of the data, the "tests", and the tables "groups", "gaps" and "steps" as
            lists of rows.
        """
        tests = [test._asdict() for test in self._run_applicable_tests()]
        return self._build_dict(self._build_overview(), tests=tests)

    def list_plots(self) -> dict[str, PlotSpec]:
        return list_curve_plots(self, has_survival=False)

    @cached_property
    def _step_functions(self) -> list[KaplanMeier]:
        return [KaplanMeier(rows.records, rows.weights, rows.units) for rows in self._rows_by_group]

    @property
    def _group_cause_pairs(self) -> list[tuple[int, Any]]:
        """The group index and cause of each curve, in the order of the output tables."""
        return [(index, cause) for index in self._group_indices for cause in self.causes]

    @property
    def _causes(self) -> list[Any]:
        return self.causes

    def _run_applicable_tests(self) -> list[HypothesisTest]:
        """Return Gray's test of each cause for which it is defined."""
        try:
            gray_tests = self.gray_test().dropna()
        except ModelError, DataError:
            return []
        test_name = "Robust Gray's test" if self.robust else "Gray's test"
        return [
            HypothesisTest(f"{test_name} for {cause}", statistic, df, p_value)
            for cause, statistic, df, p_value in gray_tests.itertuples()
        ]

    def _differentiate_estimate(
        self, curve_index: int, cause: Any, kind: str, time: float, given: float
    ) -> np.ndarray:
        curve = self._step_functions[curve_index]
        event_mask = self._get_event_mask(curve_index, cause)
        if self.recurrent:
            coefficients = np.zeros(len(curve.upper))
            start_index = count_times_up_to(curve.upper, given) if given else 0
            coefficients[start_index : count_times_up_to(curve.upper, time)] = 1
            influence_term = curve.differentiate_rates(coefficients, event_mask)
        else:
            functional = compute_incidence_functional(
                curve, event_mask, given, time, kind == "rmtl"
            )
            influence_term = functional.differentiate_by_row(curve, event_mask)
        return influence_term.compute_row_totals(curve.risk_sets)

    def _build_overview(self) -> pd.DataFrame:
        """Tabulate each curve's event count, and its estimate at the earliest end of follow-up."""
        estimates = self.predict(times=self._follow_up.end_times.min())
        table_rows = [
            (
                self._dataset.stratum_labels[group_index],
                cause,
                self._count_events(group_index, cause).sum(),
            )
            for group_index, cause in self._group_cause_pairs
        ]
        overview = pd.DataFrame(table_rows, columns=["strata", "cause", "events"])
        return overview.join(estimates[["time", "estimate", "conf.low", "conf.high"]])

    def _parse_request(
        self, kind: str | None, times: ArrayLike | None, level: float
    ) -> PredictionRequest:
        """Validate the `kind`, `times` and `level` arguments of `predict`, and return a request."""
        if self.recurrent:
            return self._parse_recurrent_request(kind, times, level)
        if str(kind).casefold() == "rmtl":
            if times is None:
                raise ModelError("'rmtl' takes times=, as in times=[12, 24].")
            return PredictionRequest.from_options("rmst", times, None, level)
        return parse_incidence_request("risk" if kind is None else kind, times, level)

    def _get_event_mask(self, group_index: int, cause: Any) -> np.ndarray:
        """Return which rows of group `group_index` have an event of `cause`."""
        return self._dataset.get_event_types().get_mask(cause)[
            self._dataset.stratum_indices == group_index
        ]

    def _count_events(self, group_index: int, cause: Any) -> np.ndarray:
        """Return the number of events of `cause` at each event time of group `group_index`."""
        counts = self._rows_by_group[group_index].counts
        event_mask = self._get_event_mask(group_index, cause)
        return self._step_functions[group_index].risk_sets.sum_by_last_risk_set(counts, event_mask)

    def _predict_curve(
        self, group_index: int, cause: Any, request: PredictionRequest, given: float
    ) -> pd.DataFrame:
        """Tabulate one group's cumulative incidence of `cause` at the times in `request`.

        It is conditional on no event by time `given`. For recurrent events it is the mean count,
        and if `request` is for a restricted mean it is the time lost.
        """
        rows = self._rows_by_group[group_index]
        all_cause_curve = self._step_functions[group_index]
        event_mask = self._get_event_mask(group_index, cause)
        start_time = self._get_start_time(group_index, given)
        follow_up_end = self._follow_up.end_times[group_index]
        times = np.maximum(request.points, start_time)
        if self.recurrent:
            records = rows.records._replace(upper=np.where(event_mask, rows.records.upper, np.inf))
            cause_curve = KaplanMeier(records, rows.weights, rows.units)
            estimates = cause_curve.compute_estimates(
                request._replace(points=times), start_time, follow_up_end
            )
        elif request.target == "rmst":
            estimates = estimate_time_lost(
                all_cause_curve, event_mask, start_time, times, follow_up_end
            )
        else:
            estimates = estimate_cumulative_incidence(
                all_cause_curve, event_mask, start_time, times, follow_up_end
            )
            estimates = apply_interval_scale(
                estimates, self._conf_type, request.critical_value, transforms_risk=True
            )
        frame = self._tabulate_estimates(group_index, request, estimates, start_time, cause=cause)
        at_risk_counts = all_cause_curve.count_at_risk(request.points, rows.counts)
        insert_before_estimate(frame, {"n.risk": at_risk_counts})
        return frame
