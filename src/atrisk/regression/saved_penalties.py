"""The saved forms of a fit's elastic net penalty and smooth terms."""

from typing import Any, Self

from atrisk.inference.smooth_terms import SmoothTerm
from atrisk.regression.penalty_summary import CrossValidation, PenaltySummary
from atrisk.serialization.codec import SavedStruct
from atrisk.serialization.fields import FloatVector, validate_lengths


class SavedCrossValidation(SavedStruct, frozen=True):
    """The attributes of a `CrossValidation`."""

    penalties: FloatVector
    deviances: FloatVector
    standard_errors: FloatVector
    fold_count: int

    def __post_init__(self) -> None:
        validate_lengths(
            len(self.penalties), deviances=self.deviances, standard_errors=self.standard_errors
        )

    def to_object(self) -> CrossValidation:
        return CrossValidation(
            self.penalties, self.deviances, self.standard_errors, self.fold_count
        )


class SavedPenalty(SavedStruct, frozen=True):
    """The attributes of a `PenaltySummary`."""

    penalty: float
    l1_ratio: float
    standardise: bool
    unpenalised: list[str]
    column_scales: FloatVector
    cross_validation: SavedCrossValidation | None

    @classmethod
    def from_object(cls, summary: PenaltySummary) -> Self:
        results = summary.cross_validation
        saved_results = None if results is None else SavedCrossValidation(**results._asdict())
        fields: dict[str, Any] = {**summary._asdict(), "cross_validation": saved_results}
        return cls(**fields)

    def to_object(self) -> PenaltySummary:
        return PenaltySummary(
            self.penalty,
            self.l1_ratio,
            self.standardise,
            self.unpenalised,
            self.column_scales,
            None if self.cross_validation is None else self.cross_validation.to_object(),
        )


class SavedSmoothTerm(SavedStruct, frozen=True):
    """The name of a smooth term, and the attributes of its `SmoothTerm`."""

    name: str
    column_count: int
    edf: float
    statistic: float
    df: int
    p_value: float

    def to_object(self) -> SmoothTerm:
        return SmoothTerm(self.column_count, self.edf, self.statistic, self.df, self.p_value)
