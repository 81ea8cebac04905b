"""Contrasts between the curves of groups, and the pseudo-values of their rows."""

from abc import abstractmethod
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from atrisk.core.confidence_level import compute_critical_value
from atrisk.core.hypothesis_tests import compute_normal_p_values
from atrisk.core.numeric_options import parse_nonnegative_number, parse_nonnegative_numbers
from atrisk.core.report_content import ReportContent, format_titled_table
from atrisk.errors import DataError, ModelError, get_choice
from atrisk.nonparametric.result import NonparametricResult

MAX_PSEUDO_VALUES = 10_000_000
_RESTRICTED_MEAN_KINDS = ("rmst", "rmtl")


class ComparableCurves(NonparametricResult):
    """The `contrast` and `pseudo_values` methods of `Curve` and `Incidence`."""

    @abstractmethod
    def _differentiate_estimate(
        self, curve_index: int, cause: Any, kind: str, time: float, given: float
    ) -> np.ndarray:
        """Return the derivative of one estimate with respect to the weight of each of its rows.

        It is the estimate of `kind` at `time`, conditional on survival to `given`, for `cause` (or
        None) in the group `curve_index`.
        """

    @property
    def _causes(self) -> list[Any]:
        """The causes that have separate curves, or `[None]` without competing risks."""
        return [None]

    @property
    def _has_dependent_censoring(self) -> bool:
        return False

    def contrast(
        self,
        kind: str,
        *,
        times: ArrayLike | None = None,
        scale: str = "difference",
        reference: object = None,
        given: float = 0.0,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Compare each group's estimate with the reference group's, within each stratum.

        Args:
            kind: "survival", "risk", "cumhaz" or "rmst" (restricted mean survival time). With
                competing risks, "risk" or "rmtl" (restricted mean time lost). For recurrent events,
                "mcf".
            times: The times at which to compare. A restricted mean is by default up to the last
                time to which every group is followed.
            scale: "difference" or "ratio".
            reference: The value or label of the reference group. By default, the first group.
            given: Condition on survival to this time. By default, the latest start of any curve.
            level: The confidence level.

        Returns:
            A row for each other group, cause and time, with the columns "strata", "reference",
            "time", "estimate", "std.error", "conf.low", "conf.high" and "p.value". Intervals and
            tests are Wald's, on the log scale for a ratio. Undefined values are NaN.

        Raises:
            ModelError: If an argument is invalid, or there is only one group.
            DataError: If there are no more clusters than groups.
        """
        is_ratio = get_choice("scale", scale, {"difference": False, "ratio": True})
        critical_value = compute_critical_value(level)
        self._validate_comparison("A contrast")
        kind = str(kind).casefold()
        if times is None and kind in _RESTRICTED_MEAN_KINDS:
            times = self._follow_up.end_times.min()
        given = parse_nonnegative_number("given", given) or self._follow_up.start_times.max()
        times, estimates, standard_errors = self._predict_arrays(kind, times, given)

        labels = self._dataset.stratum_labels
        contrast_tables = []
        for curve_pair in self._pair_with_reference(reference):
            compared_index, reference_index = curve_pair
            for cause_index, cause in enumerate(self._causes):
                covariances = self._compute_covariances(curve_pair, cause, kind, times, given)
                columns = {"strata": labels[compared_index], "reference": labels[reference_index]}
                columns |= {} if cause is None else {"cause": cause}
                contrast_columns = _compare_estimates(
                    estimates[curve_pair, cause_index],
                    standard_errors[curve_pair, cause_index],
                    covariances,
                    is_ratio,
                    critical_value,
                )
                time_columns = ({"given": given} if given else {}) | {"time": times}
                contrast_tables.append(pd.DataFrame(columns | time_columns | contrast_columns))
        return pd.concat(contrast_tables, ignore_index=True)

    def pseudo_values(self, kind: str, *, times: ArrayLike) -> pd.DataFrame:
        """Compute each row's pseudo-value, which replaces its censored outcome in a regression.

        It is the estimate of the row's group, plus the group's size times the row's influence on
        that estimate (the infinitesimal jackknife, as in R's `survival::pseudo`).

        Args:
            kind: "survival", "risk", "cumhaz" or "rmst". With competing risks, "risk" or "rmtl".
            times: The times of the outcomes.

        Returns:
            A row for each row of the data, cause and time, with the columns "row", "time" and
            "pseudo_value". The value is NaN after the end of the group's follow-up.

        Raises:
            ModelError: If an argument is invalid, the table would be too large, or the data have
                delayed entry, start-stop rows, interval censoring or dependent censoring.
        """
        dataset = self._dataset
        entry = dataset.records.entry
        if entry is not None and entry.any():
            raise ModelError(
                "Pseudo-values are biased under delayed entry, and need one row for each subject "
                "from time 0. Use fit() or competing(), and then standardise()."
            )
        if self.estimator not in ("Kaplan-Meier", "Aalen-Johansen"):
            raise ModelError(
                "Pseudo-values need independent right censoring, so a "
                f"{self.estimator} curve has none. Use fit(), and then standardise()."
            )
        kind = str(kind).casefold()
        causes = self._causes
        shape = len(dataset), len(causes), len(parse_nonnegative_numbers("times", times))
        if (value_count := int(np.prod(shape))) > MAX_PSEUDO_VALUES:
            raise ModelError(
                f"That is {value_count:,} pseudo-values, and the limit is {MAX_PSEUDO_VALUES:,}. "
                "Use fewer times."
            )
        times, estimates, _ = self._predict_arrays(kind, times, 0.0)
        pseudo_values = np.empty(shape)
        for curve_index, group_rows in enumerate(self._rows_by_group):
            row_indices = np.flatnonzero(dataset.stratum_indices == curve_index)
            for cause_index, time_index in np.ndindex(shape[1:]):
                derivatives = self._differentiate_estimate(
                    curve_index, causes[cause_index], kind, times[time_index], 0.0
                )
                estimate = estimates[curve_index, cause_index, time_index]
                pseudo_values[row_indices, cause_index, time_index] = (
                    estimate + group_rows.weights.sum() * derivatives
                )
        row_indices, cause_indices, time_indices = np.indices(shape).reshape(3, -1)
        label_table = pd.DataFrame({"row": dataset.row_labels.to_flat_index()[row_indices]})
        if causes != [None]:
            label_table["cause"] = pd.Index(causes)[cause_indices]
        return label_table.assign(time=times[time_indices], pseudo_value=pseudo_values.ravel())

    def build_report(self) -> ReportContent:
        content = super().build_report()
        sections = list(content.estimates)
        if not self.recurrent:
            kind, quantity = ("rmst", "survival time")
            if self._causes != [None]:
                kind, quantity = ("rmtl", "time lost")
            with suppress(ModelError, DataError):
                title = f"Differences in restricted mean {quantity}"
                sections.append(format_titled_table(title, self.contrast(kind)))
        return content._replace(estimates=sections)

    def _validate_comparison(self, analysis_name: str) -> None:
        """Raise unless there are enough groups and clusters for the analysis `analysis_name`."""
        cluster_count = self._dataset.data_summary.cluster_count if self.robust else 0
        self._grouping.validate_comparison(analysis_name, cluster_count)

    def _predict_arrays(
        self, kind: str, times: ArrayLike | None, given: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return `times` as an array, and the estimates of `kind` with their standard errors.

        They are conditional on survival to `given`, and have shape (curves, causes, times).
        """
        if kind in ("median", "quantile"):
            raise ModelError(
                'The quantiles of a step function have no standard error. Use "rmst" instead.'
            )
        predictions = self.predict(kind, times=times, given=given)
        shape = len(self._group_indices), len(self._causes), -1
        all_times, estimates, standard_errors = (
            predictions[name].to_numpy().reshape(shape)
            for name in ("time", "estimate", "std.error")
        )
        return all_times[0, 0], estimates, standard_errors

    def _pair_with_reference(self, reference: object) -> list[list[int]]:
        """Return the index of each other curve, with that of the `reference` in its stratum."""
        grouping = self._grouping
        reference_group = 0 if reference is None else grouping.find_group("reference", reference)
        is_reference = grouping.group_indices == reference_group
        curve_pairs = [
            [curve_index, reference_index]
            for reference_index in np.flatnonzero(is_reference).tolist()
            for curve_index in np.flatnonzero(~is_reference).tolist()
            if grouping.stratum_indices[curve_index] == grouping.stratum_indices[reference_index]
        ]
        if not curve_pairs:
            raise ModelError(
                f"No other group shares a stratum with {grouping.group_labels[reference_group]}. "
                "Remove the strata() term."
            )
        return curve_pairs

    def _compute_covariances(
        self, curve_pair: list[int], cause: Any, kind: str, times: np.ndarray, given: float
    ) -> np.ndarray:
        """Return the covariance of two curves' estimates of `kind` for `cause`, at `times`.

        It is 0 unless a cluster has rows in both curves of `curve_pair`. The estimates are
        conditional on survival to `given`.
        """
        covariances = np.zeros(len(times))
        cluster_codes = self._dataset.cluster_codes
        if cluster_codes is None or not self.robust:
            return covariances
        codes_by_curve = [cluster_codes[self._dataset.stratum_indices == i] for i in curve_pair]
        if not np.isin(codes_by_curve[0], codes_by_curve[1]).any():
            return covariances
        for time_index, time in enumerate(times):
            influences = []
            for curve_index, codes in zip(curve_pair, codes_by_curve, strict=True):
                derivatives = self._differentiate_estimate(curve_index, cause, kind, time, given)
                row_influences = self._rows_by_group[curve_index].weights * derivatives
                influences.append(np.bincount(codes, row_influences, cluster_codes.max() + 1))
            covariances[time_index] = influences[0] @ influences[1]
        return covariances


@np.errstate(divide="ignore", invalid="ignore")
def _compare_estimates(
    estimates: np.ndarray,
    standard_errors: np.ndarray,
    covariances: np.ndarray,
    is_ratio: bool,
    critical_value: float,
) -> dict[str, Any]:
    """Return the columns that compare the first row of `estimates` with the second.

    `estimates` and `standard_errors` have shape (2, times), and `covariances` has shape (times,).
    The contrast is a ratio if `is_ratio`, and its interval is for the normal `critical_value`.
    """
    if is_ratio:
        standard_errors = standard_errors / estimates
        covariances = covariances / estimates.prod(0)
        estimates = np.log(estimates)
    difference = estimates[0] - estimates[1]
    variance = np.square(standard_errors).sum(0) - 2 * covariances
    standard_error = np.sqrt(variance.clip(0))
    to_reported_scale = np.exp if is_ratio else np.asarray
    return {
        "estimate": to_reported_scale(difference),
        "std.error": standard_error * (np.exp(difference) if is_ratio else 1),
        "conf.low": to_reported_scale(difference - critical_value * standard_error),
        "conf.high": to_reported_scale(difference + critical_value * standard_error),
        "p.value": compute_normal_p_values(difference / standard_error),
    }
