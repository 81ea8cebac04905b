"""The saved form of a Cox model with crossed or nested random intercepts."""

from typing import Self

from atrisk.models.cox.mixed.predictor import MixedCoxPredictor
from atrisk.models.cox.saved import SavedCoxPredictor
from atrisk.serialization.codec import CustomMargins, SavedPredictor
from atrisk.serialization.fields import FloatVector, validate_lengths, validate_name


class SavedMixedCoxPredictor(SavedPredictor, frozen=True):
    """The saved form of a `MixedCoxPredictor`. It holds no level's label or intercept."""

    cox: SavedCoxPredictor
    groupings: list[list[str]]
    variances: FloatVector

    def __post_init__(self) -> None:
        validate_lengths(len(self.groupings), variances=self.variances)
        for columns in self.groupings:
            for column in columns:
                validate_name(column, self.cox.cluster_columns)

    @classmethod
    def from_object(cls, predictor: MixedCoxPredictor) -> Self:
        return cls(
            cox=SavedCoxPredictor.from_object(predictor),
            groupings=predictor.groupings,
            variances=predictor.variances,
        )

    def to_object(self, custom_margins: CustomMargins) -> MixedCoxPredictor:
        cox_fields = vars(self.cox.to_object(custom_margins))
        return MixedCoxPredictor(**cox_fields, groupings=self.groupings, variances=self.variances)
