"""The saved form of an interval-censored Cox model."""

from typing import Self

import numpy as np
import pandas as pd

from atrisk.core.lazy import LazyValue
from atrisk.models.cox.interval.predictor import IntervalCoxPredictor
from atrisk.models.cox.interval.step_baseline import StepBaseline, StratumSteps
from atrisk.nonparametric.follow_up import FollowUpPeriods
from atrisk.serialization.codec import CustomMargins, SavedPredictor, SavedStruct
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


class SavedStratumSteps(SavedStruct, frozen=True):
    """The baseline hazard of one stratum. `StratumSteps` documents the arrays."""

    label: str
    start_time: float
    end_time: float
    stable_start_time: float
    lower: FloatVector
    upper: FloatVector
    cumhaz: FloatVector
    local_variances: FloatVector
    node_indices: IntVector
    node_loadings: FloatMatrix

    def __post_init__(self) -> None:
        step_count = len(self.cumhaz)
        validate_lengths(
            step_count, lower=self.lower, upper=self.upper, local_variances=self.local_variances
        )
        validate_indices(step_count, node_indices=self.node_indices)
        validate_lengths(len(self.node_indices), node_loadings=self.node_loadings)
        bounds = np.column_stack([self.lower, self.upper]).ravel()
        times = np.concatenate([[self.start_time], bounds, [self.end_time]])
        if step_count and not (len(self.node_indices) and (np.diff(times) >= 0).all()):
            raise ValueError("The steps must have a node, and be ordered within the follow-up")

    def to_object(self, variable_count: int) -> StratumSteps:
        """Return the steps, whose errors involve `variable_count` standard normal variables."""
        node_loadings = restore_columns(self.node_loadings, variable_count)
        return StratumSteps(
            self.lower,
            self.upper,
            self.cumhaz,
            self.local_variances,
            self.node_indices,
            node_loadings,
        )


class SavedIntervalCoxPredictor(SavedPredictor, frozen=True):
    """The saved form of an `IntervalCoxPredictor`. `StepBaseline` documents its baseline."""

    coefficients: FloatVector
    covariance_factor: FloatMatrix
    coefficient_loadings: FloatMatrix
    covariate_centre: FloatVector
    mean_offset: float
    strata: list[SavedStratumSteps]
    empty_risk_intervals: list[tuple[str, float, float]]  # stratum label, start and end
    min_stratum_size: float | None

    @property
    def variable_count(self) -> int:
        """The number of shared standard normal variables: one per coefficient and node."""
        return len(self.coefficients) + sum(len(steps.node_indices) for steps in self.strata)

    def __post_init__(self) -> None:
        validate_lengths(
            len(self.coefficients),
            covariance_factor=self.covariance_factor,
            coefficient_loadings=self.coefficient_loadings,
            covariate_centre=self.covariate_centre,
        )
        validate_column_counts(self.variable_count, coefficient_loadings=self.coefficient_loadings)
        for steps in self.strata:
            validate_column_counts(self.variable_count, node_loadings=steps.node_loadings)

    @classmethod
    def from_object(cls, predictor: IntervalCoxPredictor) -> Self:
        baseline = predictor.get_steps()
        follow_up = baseline.follow_up
        empty_risk_intervals = follow_up.empty_risk_intervals[_EMPTY_RISK_INTERVAL_COLUMNS]
        return cls(
            coefficients=predictor.coefficients,
            covariance_factor=predictor.covariance_factor,
            coefficient_loadings=baseline.coefficient_loadings,
            covariate_centre=baseline.covariate_means,
            mean_offset=baseline.mean_offset,
            strata=[
                SavedStratumSteps(
                    label=baseline.stratum_labels[index],
                    start_time=float(follow_up.start_times[index]),
                    end_time=float(follow_up.end_times[index]),
                    stable_start_time=float(baseline.stable_start_times[index]),
                    **steps._asdict(),
                )
                for index, steps in enumerate(baseline.strata)
            ],
            empty_risk_intervals=list(empty_risk_intervals.itertuples(index=False, name=None)),
            min_stratum_size=baseline.min_stratum_size,
        )

    def to_object(self, custom_margins: CustomMargins) -> IntervalCoxPredictor:
        follow_up = FollowUpPeriods(
            np.array([steps.start_time for steps in self.strata]),
            np.array([steps.end_time for steps in self.strata]),
            pd.DataFrame(self.empty_risk_intervals, columns=_EMPTY_RISK_INTERVAL_COLUMNS),
        )
        baseline = StepBaseline(
            strata=[steps.to_object(self.variable_count) for steps in self.strata],
            coefficient_loadings=restore_columns(self.coefficient_loadings, self.variable_count),
            covariate_means=self.covariate_centre,
            mean_offset=self.mean_offset,
            stratum_labels=[steps.label for steps in self.strata],
            follow_up=follow_up,
            stable_start_times=np.array([steps.stable_start_time for steps in self.strata]),
            min_stratum_size=self.min_stratum_size,
        )
        return IntervalCoxPredictor.from_steps(
            self.coefficients, self.covariance_factor, LazyValue.from_value(baseline)
        )
