"""The estimated baseline hazard of a Cox model."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from atrisk.errors import ModelError
from atrisk.models.cox.baseline_errors import BaselineErrors
from atrisk.nonparametric.follow_up import FollowUpPeriods
from atrisk.numerics.tied_times import count_times_up_to


class HazardIncrements(NamedTuple):
    """The increments of a baseline cumulative hazard.

    Attributes:
        time: The event time of each increment.
        hazard: The size of each increment.
        negative_gradient: Minus its gradient in the coefficients, of shape (times, coefficients).
    """

    time: np.ndarray
    hazard: np.ndarray
    negative_gradient: np.ndarray

    def count_up_to(self, times: np.ndarray | float) -> Any:
        """Return the number of baseline hazard increments at or before each of `times`."""
        return count_times_up_to(self.time, times)

    def select_after(self, start_time: float) -> HazardIncrements:
        """Return the hazard increments after `start_time`, or all of them if it is 0."""
        skipped_count = self.count_up_to(start_time) if start_time else 0
        return self.select_subset(slice(skipped_count, None))

    def select_subset(self, selection: slice | np.ndarray) -> HazardIncrements:
        """Return the hazard increments that `selection`, a slice or a boolean mask, indexes."""
        return HazardIncrements(*(column[selection] for column in self))


class SubjectCounts(NamedTuple):
    """Numbers of subjects at risk and of events by event time, and of subjects by stratum.

    Frequency weights are counted, and sampling weights are ignored.
    """

    at_risk: np.ndarray  # by event time
    events: np.ndarray  # by event time
    by_stratum: np.ndarray  # a lower bound if a subject can have several rows


class Baseline(NamedTuple):
    """Breslow's baseline hazard estimate, or its counterpart for Efron ties, as in R's survfit.

    Attributes:
        increments: The increments, sorted by stratum and time, for a row whose linear predictor
            exceeds that at `covariate_means` by `log_shift`.
        stratum_indices: The stratum of each increment.
        at_risk: The weighted size of each increment's risk set.
        event_totals: The weighted number of events at each increment.
        covariate_means: The mean of each column of the design matrix.
        log_shift: A constant that keeps the increments in floating-point range.
        stratum_labels: The label of each stratum.
        follow_up: The period of follow-up in each stratum.
        errors: The sampling error of the increments.
        subject_counts: The counts that anonymisation needs. None once the baseline is anonymised.
        stable_start_times: By stratum, the default start of curves whose first risk sets are too
            small, or 0.
        is_omitted: Whether saving dropped every stratum for having too few subjects.
    """

    increments: HazardIncrements
    stratum_indices: np.ndarray
    at_risk: np.ndarray
    event_totals: np.ndarray
    covariate_means: np.ndarray
    log_shift: float
    stratum_labels: list[str]
    follow_up: FollowUpPeriods
    errors: BaselineErrors
    subject_counts: SubjectCounts | None
    stable_start_times: np.ndarray
    is_omitted: bool = False

    @property
    def stratum_bounds(self) -> np.ndarray:
        """The index of each stratum's first hazard increment, then the total increment count."""
        return find_stratum_bounds(self.stratum_indices, len(self.stratum_labels))

    def get_stratum_increments(self, stratum_index: int) -> HazardIncrements:
        """Return the baseline hazard increments of stratum `stratum_index`.

        Raise `ModelError` if the model was saved without its baseline hazard.
        """
        if self.is_omitted:
            raise ModelError(
                "The saved model has no baseline hazard, since with so few subjects it would "
                "reveal their covariates. Save the fit with exact=True, or merge small strata."
            )
        start, stop = np.searchsorted(self.stratum_indices, [stratum_index, stratum_index + 1])
        return self.increments.select_subset(slice(start, stop))

    def to_frame(self, coefficients: np.ndarray) -> pd.DataFrame:
        """Tabulate the cumulative hazard and survival at covariates of 0, given `coefficients`."""
        with np.errstate(over="ignore"):
            hazard = self.increments.hazard * np.exp(
                -self.covariate_means @ coefficients - self.log_shift
            )
        cumhaz = pd.Series(hazard).groupby(self.stratum_indices).cumsum()
        table_columns = (
            {"strata": np.array(self.stratum_labels, object)[self.stratum_indices]}
            if self.stratum_labels[0]
            else {}
        )
        table_columns |= {
            "time": self.increments.time,
            "n.risk": self.at_risk,
            "n.event": self.event_totals,
        }
        return pd.DataFrame(table_columns | {"cumhaz": cumhaz, "survival": np.exp(-cumhaz)})


def find_stratum_bounds(stratum_indices: np.ndarray, stratum_count: int) -> np.ndarray:
    """Return each stratum's first index in the sorted `stratum_indices`, then the array length."""
    return np.searchsorted(stratum_indices, np.arange(stratum_count + 1))
