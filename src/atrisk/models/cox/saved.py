"""The saved form of a Cox model, with its baseline hazard."""

from typing import Self

import numpy as np
import pandas as pd

from atrisk.core.lazy import LazyValue
from atrisk.models.cox.baseline import (
    Baseline,
    HazardIncrements,
    SubjectCounts,
    find_stratum_bounds,
)
from atrisk.models.cox.predictor import CoxPredictor
from atrisk.models.cox.saved_errors import SavedBaselineErrors, build_saved_errors
from atrisk.nonparametric.follow_up import FollowUpPeriods
from atrisk.serialization.codec import (
    CustomMargins,
    SavedObject,
    SavedPredictor,
    SavedStruct,
    Tagged,
)
from atrisk.serialization.fields import (
    FloatMatrix,
    FloatVector,
    IntVector,
    restore_columns,
    validate_column_counts,
    validate_indices,
    validate_lengths,
)

_EMPTY_RISK_INTERVAL_COLUMNS = ["strata", "from", "to"]


class SavedSubjectCounts(SavedStruct, frozen=True):
    """Unweighted numbers of subjects, which are needed to anonymise an exact baseline later."""

    at_risk: FloatVector  # by increment
    events: FloatVector  # by increment
    by_stratum: FloatVector

    @classmethod
    def from_object(cls, subject_counts: SubjectCounts) -> Self:
        return cls(
            at_risk=subject_counts.at_risk,
            events=subject_counts.events,
            by_stratum=subject_counts.by_stratum,
        )

    def to_object(self) -> SubjectCounts:
        return SubjectCounts(at_risk=self.at_risk, events=self.events, by_stratum=self.by_stratum)


class SavedBaseline(SavedStruct, frozen=True):
    """A baseline hazard, as its increments at the event times of each stratum in turn."""

    # By increment.
    time: FloatVector
    hazard: FloatVector
    negative_gradient: FloatMatrix  # of `hazard` with respect to the coefficients
    stratum_index: IntVector
    at_risk: FloatVector
    events: FloatVector
    # `hazard` is that of a row whose linear predictor exceeds the centre's by the shift.
    covariate_centre: FloatVector
    linear_predictor_shift: float
    # By stratum.
    strata: list[str]
    start_times: FloatVector
    end_times: FloatVector
    stable_start_times: FloatVector

    empty_risk_intervals: list[tuple[str, float, float]]  # stratum label, start and end
    errors: SavedBaselineErrors
    subject_counts: SavedSubjectCounts | None  # None once the baseline is anonymised
    omitted: bool  # whether every stratum was too small to save

    def __post_init__(self) -> None:
        increment_count = len(self.time)
        stratum_count = len(self.strata)
        coefficient_count = len(self.covariate_centre)
        validate_lengths(
            increment_count,
            hazard=self.hazard,
            negative_gradient=self.negative_gradient,
            stratum_index=self.stratum_index,
            at_risk=self.at_risk,
            events=self.events,
        )
        validate_lengths(
            stratum_count,
            start_times=self.start_times,
            end_times=self.end_times,
            stable_start_times=self.stable_start_times,
        )
        validate_column_counts(coefficient_count, negative_gradient=self.negative_gradient)
        validate_indices(stratum_count, stratum_index=self.stratum_index)
        self.errors.validate_sizes(increment_count, coefficient_count)
        if (subject_counts := self.subject_counts) is not None:
            validate_lengths(
                increment_count, at_risk=subject_counts.at_risk, events=subject_counts.events
            )
            validate_lengths(stratum_count, by_stratum=subject_counts.by_stratum)

    @classmethod
    def from_object(cls, baseline: Baseline) -> Self:
        empty_risk_intervals = baseline.follow_up.empty_risk_intervals[_EMPTY_RISK_INTERVAL_COLUMNS]
        subject_counts = baseline.subject_counts
        return cls(
            time=baseline.increments.time,
            hazard=baseline.increments.hazard,
            negative_gradient=baseline.increments.negative_gradient,
            stratum_index=baseline.stratum_indices,
            at_risk=baseline.at_risk,
            events=baseline.event_totals,
            covariate_centre=baseline.covariate_means,
            linear_predictor_shift=float(baseline.log_shift),
            strata=baseline.stratum_labels,
            start_times=baseline.follow_up.start_times,
            end_times=baseline.follow_up.end_times,
            stable_start_times=baseline.stable_start_times,
            empty_risk_intervals=list(empty_risk_intervals.itertuples(index=False, name=None)),
            errors=build_saved_errors(baseline.errors),
            subject_counts=None
            if subject_counts is None
            else SavedSubjectCounts.from_object(subject_counts),
            omitted=baseline.is_omitted,
        )

    def to_object(self) -> Baseline:
        negative_gradient = restore_columns(self.negative_gradient, len(self.covariate_centre))
        stratum_bounds = find_stratum_bounds(self.stratum_index, len(self.strata))
        return Baseline(
            increments=HazardIncrements(
                time=self.time, hazard=self.hazard, negative_gradient=negative_gradient
            ),
            stratum_indices=self.stratum_index,
            at_risk=self.at_risk,
            event_totals=self.events,
            covariate_means=self.covariate_centre,
            log_shift=self.linear_predictor_shift,
            stratum_labels=self.strata,
            follow_up=self._build_follow_up_periods(),
            errors=self.errors.to_object(stratum_bounds),
            subject_counts=None if self.subject_counts is None else self.subject_counts.to_object(),
            stable_start_times=self.stable_start_times,
            is_omitted=self.omitted,
        )

    def _build_follow_up_periods(self) -> FollowUpPeriods:
        intervals = pd.DataFrame(self.empty_risk_intervals, columns=_EMPTY_RISK_INTERVAL_COLUMNS)
        return FollowUpPeriods(self.start_times, self.end_times, intervals)


class SavedCoxCopula(SavedStruct, frozen=True):
    """The copula of a model with Cox margins, with its estimates on the optimiser's scale."""

    sampler: Tagged[SavedObject]
    parameters: FloatVector


class SavedCoxPredictor(SavedPredictor, frozen=True):
    """The saved form of a fitted Cox model.

    Its frailty and copula are `Tagged`, so that loading a model without them does not import JAX.
    """

    ties: str
    coefficients: FloatVector
    covariance_factor: FloatMatrix
    frailty: Tagged[SavedObject] | None
    copula: SavedCoxCopula | None
    cluster_columns: list[str]
    baseline: SavedBaseline

    def __post_init__(self) -> None:
        validate_lengths(
            len(self.coefficients),
            covariance_factor=self.covariance_factor,
            covariate_centre=self.baseline.covariate_centre,
        )

    @classmethod
    def from_object(cls, predictor: CoxPredictor) -> Self:
        frailty = None
        if predictor.frailty is not None:
            frailty = Tagged.from_object(predictor.frailty, kind="frailty_distribution")
        copula = None
        if predictor.copula is not None:
            sampler, parameters = predictor.copula
            copula = SavedCoxCopula(
                sampler=Tagged.from_object(sampler), parameters=np.asarray(parameters)
            )
        return cls(
            ties=predictor.ties,
            coefficients=predictor.coefficients,
            covariance_factor=predictor.covariance_factor,
            frailty=frailty,
            copula=copula,
            cluster_columns=list(predictor.cluster_columns),
            baseline=SavedBaseline.from_object(predictor.get_baseline()),
        )

    def to_object(self, custom_margins: CustomMargins) -> CoxPredictor:
        copula = None
        if self.copula is not None:
            copula = self.copula.sampler.saved.to_object(custom_margins), self.copula.parameters
        return CoxPredictor(
            ties=self.ties,
            coefficients=self.coefficients,
            covariance_factor=self.covariance_factor,
            get_baseline=LazyValue.from_value(self.baseline.to_object()),
            get_frailty=None
            if self.frailty is None
            else LazyValue.from_value(self.frailty.saved.to_object(custom_margins)),
            cluster_columns=self.cluster_columns,
            copula=copula,
        )
