"""The saved form of a Cox model with time-varying effects."""

from typing import Self

import numpy as np

from atrisk.core.lazy import LazyValue
from atrisk.models.cox.baseline_errors import JackknifeErrors
from atrisk.models.cox.saved import SavedBaseline
from atrisk.models.cox.time_varying.baseline import TimeVaryingJackknifeErrors
from atrisk.models.cox.time_varying.predictor import TimeVaryingCoxPredictor
from atrisk.models.cox.time_varying.time_basis import TimeBasis, TimeFunction, TimeFunctionKind
from atrisk.serialization.codec import CustomMargins, SavedPredictor, SavedStruct
from atrisk.serialization.fields import (
    FloatMatrix,
    FloatVector,
    IntVector,
    validate_column_counts,
    validate_indices,
    validate_lengths,
)


class SavedTimeFunction(SavedStruct, frozen=True):
    """A function of time that multiplies some coefficients."""

    form: TimeFunctionKind
    knots: list[float]  # the knots of a spline, or the cut times between periods
    number: int  # which period or nonlinear basis function, counted from 1; otherwise 0

    def __post_init__(self) -> None:
        max_numbers = {"spline": len(self.knots) - 2, "period": len(self.knots) + 1}
        if self.form in max_numbers and not 1 <= self.number <= max_numbers[self.form]:
            raise ValueError(f"`number` is {self.number}, which `knots` does not define")


class SavedTimeVaryingCoxPredictor(SavedPredictor, frozen=True):
    """The saved form of a fitted Cox model with time-varying effects."""

    ties: str
    coefficients: FloatVector
    covariance_factor: FloatMatrix
    columns: list[str]  # of the design matrix
    functions: list[SavedTimeFunction]
    column_index: IntVector  # by coefficient
    function_index: IntVector  # by coefficient
    baseline: SavedBaseline
    # (training rows, functions). It has rows only for robust errors saved with `exact=True`.
    row_multipliers: FloatMatrix

    def __post_init__(self) -> None:
        validate_lengths(
            len(self.coefficients),
            covariance_factor=self.covariance_factor,
            covariate_centre=self.baseline.covariate_centre,
            column_index=self.column_index,
            function_index=self.function_index,
        )
        validate_indices(len(self.columns), column_index=self.column_index)
        validate_indices(len(self.functions), function_index=self.function_index)
        validate_column_counts(len(self.functions), row_multipliers=self.row_multipliers)

    @classmethod
    def from_object(cls, predictor: TimeVaryingCoxPredictor) -> Self:
        basis = predictor.basis
        baseline = predictor.get_baseline()
        row_multipliers = np.empty((0, 0))
        if isinstance(baseline.errors, TimeVaryingJackknifeErrors):
            row_multipliers = baseline.errors.multipliers
        return cls(
            ties=predictor.ties,
            coefficients=predictor.coefficients,
            covariance_factor=predictor.covariance_factor,
            columns=list(basis.column_names),
            functions=[
                SavedTimeFunction(form=kind, knots=list(knots), number=number)
                for kind, knots, number in basis.functions
            ],
            column_index=basis.column_indices,
            function_index=basis.function_indices,
            baseline=SavedBaseline.from_object(baseline),
            row_multipliers=row_multipliers,
        )

    def to_object(self, custom_margins: CustomMargins) -> TimeVaryingCoxPredictor:
        functions = [
            TimeFunction(saved.form, tuple(saved.knots), saved.number) for saved in self.functions
        ]
        basis = TimeBasis(self.columns, functions, self.column_index, self.function_index)
        baseline = self.baseline.to_object()
        if isinstance(errors := baseline.errors, JackknifeErrors):
            validate_lengths(len(errors.rows.risks), row_multipliers=self.row_multipliers)
            time_varying_errors = TimeVaryingJackknifeErrors(
                coefficient_loadings=errors.coefficient_loadings,
                rows=errors.rows,
                increment_derivatives=errors.increment_derivatives,
                stratum_bounds=errors.stratum_bounds,
                basis=basis,
                event_times=baseline.increments.time,
                multipliers=self.row_multipliers,
            )
            baseline = baseline._replace(errors=time_varying_errors)
        return TimeVaryingCoxPredictor(
            ties=self.ties,
            coefficients=self.coefficients,
            covariance_factor=self.covariance_factor,
            get_baseline=LazyValue.from_value(baseline),
            basis=basis,
        )
