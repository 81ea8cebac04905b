"""The result class for survival curves by group, with the log-rank test that compares them.

The Turnbull and copula-graphic modules are imported only when needed, because SciPy and JAX are
slow to import.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from atrisk.core import tables
from atrisk.core.hypothesis_tests import HypothesisTest
from atrisk.core.numeric_options import parse_nonnegative_number
from atrisk.core.prediction import CurveEstimates, PredictionRequest
from atrisk.core.report_content import PlotSpec, ReportContent, format_titled_table
from atrisk.data.event_types import DROPOUT
from atrisk.errors import DataError, ModelError
from atrisk.nonparametric.kaplan_meier import KaplanMeier
from atrisk.nonparametric.logrank_methods import MAX_PAIRWISE_GROUPS, LogrankMethods
from atrisk.nonparametric.plots import list_curve_plots
from atrisk.nonparametric.result import (
    MEAN_CUMULATIVE_FUNCTION,
    insert_before_estimate,
)
from atrisk.nonparametric.step_function import StepFunction
from atrisk.numerics.tied_times import count_times_up_to

if TYPE_CHECKING:
    from atrisk.nonparametric.censoring_copula import CensoringCopula


@dataclass(frozen=True, eq=False, repr=False)
class Curve(LogrankMethods):
    """Nonparametric survival curves by group, from `curve`.

    For recurrent events, the curves are mean cumulative functions.
    """

    _censoring_copula: CensoringCopula | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self._default_step_functions  # raise estimation errors at construction

    @property
    def estimator(self) -> str:
        """The name of the estimator, such as "Kaplan-Meier" or "Turnbull"."""
        if self.recurrent:
            return MEAN_CUMULATIVE_FUNCTION
        if self._censoring_copula:
            return "Copula-graphic"
        return "Kaplan-Meier" if self._dataset.has_only_right_censoring else "Turnbull"

    @property
    def loglik(self) -> float:
        """The maximised nonparametric log-likelihood, summed over the groups.

        Sampling weights are scaled to a mean of 1. It is NaN for recurrent events.
        """
        return np.nan if self.recurrent else sum(curve.loglik for curve in self._step_functions)

    def predict(
        self,
        kind: str | None = None,
        *,
        times: ArrayLike | None = None,
        p: ArrayLike | None = None,
        given: float = 0.0,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Estimate a function of each group's curve, with confidence intervals.

        Args:
            kind: "survival" (the default), "risk", "cumhaz" or "rmst" at `times`, a "quantile" at
                `p`, or "median". Recurrent events have only "mcf", also called "cumhaz".
            times: The times at which to estimate.
            p: The probabilities of the quantiles.
            given: Condition on survival to this time. By default, the start of each curve.
            level: The confidence level.

        Returns:
            A row for each group and time or probability, with the columns "estimate", "std.error",
            "conf.low" and "conf.high". Estimates that are not identifiable are NaN.

        Raises:
            ModelError: If an argument is invalid, a time is before `given`, or the curve is not
                identifiable at `given`.
        """
        if self.recurrent:
            request = self._parse_recurrent_request(kind, times, level)
        else:
            request = PredictionRequest.from_options(
                "survival" if kind is None else kind, times, p, level
            )
        given = parse_nonnegative_number("given", given)
        request.validate_conditioning_time(given)
        group_tables = [self._predict_group(index, request, given) for index in self._group_indices]
        return pd.concat(group_tables, ignore_index=True)

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """Tabulate every step of every curve, with the column names of R's broom package.

        Args:
            level: The confidence level.

        Returns:
            A row for each group and step, with the columns of `predict`, plus "n.event" and
            "n.censor" or, for a Turnbull curve, each interval's "lower" bound and "mass".

        Raises:
            ModelError: If `level` is invalid, or a Turnbull curve has more than 4,000 steps.
        """
        request = PredictionRequest.from_options(
            "cumhaz" if self.recurrent else "survival", 0, None, level
        )
        group_tables = [self._tabulate_steps(index, request) for index in self._group_indices]
        return pd.concat(group_tables, ignore_index=True)

    def summary(self) -> tables.Summary:
        """Summarise the data and the curves.

        Returns:
            Printable text with each group's size, event count and median (or mean count, for
            recurrent events), and the log-rank test where it applies.
        """
        heading = self._format_heading()
        if self._censoring_copula:
            heading.append(self._dataset.get_event_types().description)
            heading.append(self._censoring_copula.format_summary_line())
        overview = self._build_overview()
        table_rows = (
            [
                label or "all",
                f"{group_size:,.10g}",
                f"{event_count:,.10g}",
                *(f"{time:g}" for time in times),
                *tables.format_numbers(estimate),
                tables.format_interval(low, high),
            ]
            for label, group_size, event_count, *times, estimate, low, high in overview.itertuples()
        )
        display_names = {"time": "by time", "estimate": "mean count"}
        column_names = [display_names.get(name, name) for name in overview.columns[:-2]]
        header = ["", *column_names, "95% interval"]
        test_lines = [str(test) for test in self._run_applicable_tests()]
        return tables.Summary.from_sections(
            [heading, tables.format_table(header, table_rows), test_lines]
        )

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to JSON-compatible values.

        Returns:
            A description of the data, the "tests", and the tables "groups", "gaps" and "steps" as
            lists of rows.
        """
        extra_fields: dict[str, Any] = {} if self.recurrent else {"loglik": self.loglik}
        if copula := self._censoring_copula:
            extra_fields |= {"copula": copula.family.__name__, "tau": float(copula.tau)}
        extra_fields["tests"] = [test._asdict() for test in self._run_applicable_tests()]
        return self._build_dict(self._build_overview().reset_index(), **extra_fields)

    def list_plots(self) -> dict[str, PlotSpec]:
        return list_curve_plots(self, has_survival=True)

    def build_report(self) -> ReportContent:
        content = super().build_report()
        group_count = len(self._grouping.group_labels)
        if not (2 < group_count <= MAX_PAIRWISE_GROUPS and self._run_applicable_tests()):
            return content
        title = "Pairwise log-rank tests, with Holm's adjustment"
        pairwise_section = format_titled_table(title, self.pairwise_logrank())
        return content._replace(estimates=[*content.estimates, pairwise_section])

    @property
    def _has_dependent_censoring(self) -> bool:
        return bool(self._censoring_copula and self._censoring_copula.tau)

    @cached_property
    def _step_functions(self) -> list[StepFunction]:
        if not self._dataset.has_only_right_censoring:
            from atrisk.nonparametric.turnbull import Turnbull

            return [Turnbull.from_rows(rows) for rows in self._rows_by_group]
        return [KaplanMeier(rows.records, rows.weights, rows.units) for rows in self._rows_by_group]

    @cached_property
    def _default_step_functions(self) -> list[StepFunction]:
        """Each group's curve, valid from the group's default conditioning time onwards."""
        return [
            self._build_step_function(group_index, start_time)
            for group_index, start_time in enumerate(self._default_start_times)
        ]

    def _build_step_function(self, group_index: int, start_time: float) -> StepFunction:
        """Return the curve of group `group_index` for predictions from `start_time` or later."""
        copula = self._censoring_copula
        if copula is None:
            return self._step_functions[group_index]
        rows = self._rows_by_group[group_index]
        dropout_mask = self._dataset.get_event_types().get_mask(DROPOUT)[
            self._dataset.stratum_indices == group_index
        ]
        return copula.build_step_function(rows, dropout_mask, start_time)

    def _run_applicable_tests(self) -> list[HypothesisTest]:
        """Return a list with the log-rank test, or an empty list if the test does not apply."""
        try:
            return [self.logrank()]
        except ModelError, DataError:
            return []

    def _build_overview(self) -> pd.DataFrame:
        """Tabulate each group's size, event count and median survival time.

        For recurrent events, the mean event count at the earliest end of follow-up replaces the
        median.
        """
        dataset = self._dataset
        counts = self._all_rows.counts
        group_sizes = np.bincount(dataset.stratum_indices, counts)
        if self.recurrent:
            estimates = self.predict(times=self._follow_up.end_times.min())
            estimates = estimates[["time", "estimate", "conf.low", "conf.high"]]
            if dataset.cluster_codes_by_level:
                *_, subject_codes = dataset.cluster_codes_by_level.values()
                subjects = pd.DataFrame({"group": dataset.stratum_indices, "id": subject_codes})
                is_first_row = ~subjects.duplicated().to_numpy()
                group_sizes = np.bincount(dataset.stratum_indices, counts * is_first_row)
        else:
            estimates = self.predict("median").rename(columns={"estimate": "median"})
            estimates = estimates[["median", "conf.low", "conf.high"]]
            if self._default_start_times.any():
                estimates.insert(0, "given", self._follow_up.start_times)
        event_counts = np.bincount(dataset.stratum_indices, counts * dataset.has_event)
        overview = pd.DataFrame({"n": group_sizes, "events": event_counts}).join(estimates)
        return overview.set_axis(dataset.stratum_labels).rename_axis("strata")

    def _tabulate_steps(self, group_index: int, request: PredictionRequest) -> pd.DataFrame:
        """Tabulate the quantity in `request` at every step of the curve of group `group_index`."""
        rows = self._rows_by_group[group_index]
        curve = self._step_functions[group_index]
        start_time = self._default_start_times[group_index]
        start_index = count_times_up_to(curve.upper, start_time) if start_time else 0
        step_slice = slice(start_index, np.searchsorted(curve.upper, np.inf))
        step_request = request._replace(points=curve.upper[step_slice])
        frame = self._predict_group(group_index, step_request, given=0.0)
        if isinstance(curve, KaplanMeier):
            columns = {
                "n.event": curve.risk_sets.sum_by_last_risk_set(rows.counts, rows.records.is_exact)[
                    step_slice
                ],
                "n.censor": curve.count_censored(rows.counts)[step_slice],
            }
        else:
            probability_mass = -np.diff(frame["estimate"], prepend=1)
            columns = {"lower": curve.lower[step_slice], "mass": probability_mass}
        insert_before_estimate(frame, columns)
        return frame

    def _predict_group(
        self, group_index: int, request: PredictionRequest, given: float
    ) -> pd.DataFrame:
        """Tabulate the estimates in `request` for one group, given survival to time `given`."""
        start_time = self._get_start_time(group_index, given)
        if start_time < self._default_start_times[group_index]:
            curve = self._build_step_function(group_index, 0.0)
        else:
            curve = self._default_step_functions[group_index]
        request_from_start_time = request
        if request.point_column == "time":
            request_from_start_time = request._replace(
                points=np.maximum(request.points, start_time)
            )
        estimates = curve.compute_estimates(
            request_from_start_time,
            start_time,
            self._follow_up.end_times[group_index],
            self._conf_type,
        )
        if request.target == "rmst" and start_time and not given:
            # Without `given`, the areas of all groups count from time 0, so they are comparable.
            area_after_start = np.exp(estimates.value)
            loadings = area_after_start[..., None] * estimates.loadings
            estimates = CurveEstimates.from_positive_values(start_time + area_after_start, loadings)
        frame = self._tabulate_estimates(group_index, request, estimates, start_time)
        full_curve = self._step_functions[group_index]
        if isinstance(full_curve, KaplanMeier) and request.target == "cumhaz":
            counts = self._rows_by_group[group_index].counts
            at_risk_counts = full_curve.count_at_risk(request.points, counts)
            insert_before_estimate(frame, {"n.risk": at_risk_counts})
        return frame

    def _differentiate_estimate(
        self, curve_index: int, cause: Any, kind: str, time: float, given: float
    ) -> np.ndarray:
        curve = self._default_step_functions[curve_index]
        start_index = count_times_up_to(curve.upper, given) if given else 0
        if kind == "rmst":
            _, coefficients = curve.differentiate_rmst(start_index, given, time)
            return -curve.compute_row_derivatives(coefficients)
        step_slice = slice(start_index, count_times_up_to(curve.upper, time))
        coefficients = np.zeros(len(curve.upper))
        coefficients[step_slice] = 1
        if kind in ("survival", "risk"):
            survival = np.exp(-curve.hazard[step_slice].sum())
            coefficients *= survival if kind == "risk" else -survival
        elif type(curve) is KaplanMeier:  # its cumulative hazard is Nelson-Aalen's
            return curve.differentiate_rates(coefficients).compute_row_totals(curve.risk_sets)
        return curve.compute_row_derivatives(coefficients)
