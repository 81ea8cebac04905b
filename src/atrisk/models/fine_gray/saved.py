"""The saved form of a Fine-Gray model."""

from atrisk.models.cox.saved import SavedCoxPredictor
from atrisk.models.fine_gray.predictor import FineGrayPredictor
from atrisk.serialization.codec import CustomMargins


class SavedFineGrayPredictor(SavedCoxPredictor, frozen=True):
    """The saved form of a fitted Fine-Gray model, which has the keys of a Cox model."""

    def to_object(self, custom_margins: CustomMargins) -> FineGrayPredictor:
        return FineGrayPredictor(**vars(super().to_object(custom_margins)))
