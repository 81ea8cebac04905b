"""The saved forms of the sampling errors of a Cox baseline hazard.

In each `to_object`, stratum s has the increments `stratum_bounds[s]` to `stratum_bounds[s + 1]`.
"""

from typing import Self

import numpy as np

from atrisk.errors import ModelError
from atrisk.models.cox.baseline_errors import (
    BaselineErrors,
    IndependentErrors,
    InfluenceRows,
    JackknifeErrors,
    SegmentErrors,
)
from atrisk.serialization.codec import SavedStruct
from atrisk.serialization.fields import (
    FloatMatrix,
    FloatVector,
    IntVector,
    restore_columns,
    validate_column_counts,
    validate_indices,
    validate_lengths,
)


class SavedIndependentErrors(SavedStruct, frozen=True, tag_field="kind", tag="independent"):
    """The model-based variances of a Cox model's baseline hazard increments."""

    variance: FloatVector  # by increment

    def validate_sizes(self, increment_count: int, coefficient_count: int) -> None:
        """Raise ValueError unless array shapes match `increment_count` and `coefficient_count`."""
        validate_lengths(increment_count, variance=self.variance)

    @classmethod
    def from_object(cls, errors: IndependentErrors) -> Self:
        return cls(variance=errors.variance)

    def to_object(self, stratum_bounds: np.ndarray) -> IndependentErrors:
        return IndependentErrors(variance=self.variance, stratum_bounds=stratum_bounds)


class SavedSegmentErrors(SavedStruct, frozen=True, tag_field="kind", tag="segments"):
    """Robust errors of sums of consecutive baseline hazard increments, without row-level data."""

    coefficient_loadings: FloatMatrix  # (coefficients, shared variables)
    segment_loadings: FloatMatrix  # (segments, shared variables)
    segment_index: IntVector  # by increment
    variance_proportion: FloatVector  # by increment, of its segment's variance

    @property
    def _shared_variable_count(self) -> int:
        # Either matrix can have no rows, and is then read with no columns.
        return max(self.coefficient_loadings.shape[1], self.segment_loadings.shape[1])

    def validate_sizes(self, increment_count: int, coefficient_count: int) -> None:
        """Raise ValueError unless array shapes match `increment_count` and `coefficient_count`."""
        validate_lengths(coefficient_count, coefficient_loadings=self.coefficient_loadings)
        validate_lengths(
            increment_count,
            segment_index=self.segment_index,
            variance_proportion=self.variance_proportion,
        )
        validate_indices(len(self.segment_loadings), segment_index=self.segment_index)
        validate_column_counts(
            self._shared_variable_count,
            coefficient_loadings=self.coefficient_loadings,
            segment_loadings=self.segment_loadings,
        )

    @classmethod
    def from_object(cls, errors: SegmentErrors) -> Self:
        return cls(
            coefficient_loadings=errors.coefficient_loadings,
            segment_loadings=errors.segment_loadings,
            segment_index=errors.segment_indices,
            variance_proportion=errors.variance_proportions,
        )

    def to_object(self, stratum_bounds: np.ndarray) -> SegmentErrors:
        return SegmentErrors(
            coefficient_loadings=restore_columns(
                self.coefficient_loadings, self._shared_variable_count
            ),
            segment_loadings=restore_columns(self.segment_loadings, self._shared_variable_count),
            segment_indices=self.segment_index,
            variance_proportions=self.variance_proportion,
            stratum_bounds=stratum_bounds,
        )


class SavedInfluenceRows(SavedStruct, frozen=True):
    """The saved jackknife influence of each training row on the baseline hazard increments."""

    stratum_index: IntVector
    start_index: IntVector
    stop_index: IntVector
    risk: FloatVector
    jump: FloatVector
    unit_index: IntVector

    def __post_init__(self) -> None:
        validate_lengths(
            len(self.stratum_index),
            start_index=self.start_index,
            stop_index=self.stop_index,
            risk=self.risk,
            jump=self.jump,
            unit_index=self.unit_index,
        )

    @property
    def unit_count(self) -> int:
        return int(self.unit_index.max(initial=0)) + 1

    @classmethod
    def from_object(cls, rows: InfluenceRows) -> Self:
        return cls(
            stratum_index=rows.stratum_indices,
            start_index=rows.start_indices,
            stop_index=rows.stop_indices,
            risk=rows.risks,
            jump=rows.event_jumps,
            unit_index=rows.unit_codes,
        )

    def to_object(self) -> InfluenceRows:
        return InfluenceRows(
            stratum_indices=self.stratum_index,
            start_indices=self.start_index,
            stop_indices=self.stop_index,
            risks=self.risk,
            event_jumps=self.jump,
            unit_codes=self.unit_index,
        )


class SavedJackknifeErrors(SavedStruct, frozen=True, tag_field="kind", tag="jackknife"):
    """Row-level robust errors by the infinitesimal jackknife, saved only with `exact=True`."""

    coefficient_loadings: FloatMatrix  # (coefficients, sampling units)
    rows: SavedInfluenceRows
    derivative: FloatVector  # by increment

    def validate_sizes(self, increment_count: int, coefficient_count: int) -> None:
        """Raise ValueError unless array shapes match `increment_count` and `coefficient_count`."""
        validate_lengths(increment_count, derivative=self.derivative)
        validate_lengths(coefficient_count, coefficient_loadings=self.coefficient_loadings)
        validate_column_counts(self.rows.unit_count, coefficient_loadings=self.coefficient_loadings)

    @classmethod
    def from_object(cls, errors: JackknifeErrors) -> Self:
        return cls(
            coefficient_loadings=errors.coefficient_loadings,
            rows=SavedInfluenceRows.from_object(errors.rows),
            derivative=errors.increment_derivatives,
        )

    def to_object(self, stratum_bounds: np.ndarray) -> JackknifeErrors:
        return JackknifeErrors(
            coefficient_loadings=restore_columns(self.coefficient_loadings, self.rows.unit_count),
            rows=self.rows.to_object(),
            increment_derivatives=self.derivative,
            stratum_bounds=stratum_bounds,
        )


type SavedBaselineErrors = SavedIndependentErrors | SavedSegmentErrors | SavedJackknifeErrors


def build_saved_errors(errors: BaselineErrors) -> SavedBaselineErrors:
    """Return the serialisable form of `errors`, the sampling errors of a baseline hazard."""
    match errors:
        case IndependentErrors():
            return SavedIndependentErrors.from_object(errors)
        case SegmentErrors():
            return SavedSegmentErrors.from_object(errors)
        case JackknifeErrors():
            return SavedJackknifeErrors.from_object(errors)
    raise ModelError(f"A baseline hazard with {type(errors).__name__} cannot be saved.")
