"""The saved form of a `CompetingFit`."""

from typing import Annotated, Self

from msgspec import Meta, structs

from atrisk.models.competing_risks.result import CompetingFit
from atrisk.regression.anonymisation import anonymise_fits
from atrisk.regression.result import Fit
from atrisk.regression.saved import SavedFit
from atrisk.serialization.codec import CustomMargins, SavedResult, SavedStruct
from atrisk.serialization.fields import Label


class SavedCause(SavedStruct, frozen=True):
    """One cause, and the fit of its cause-specific hazard."""

    cause: Label
    fit: SavedFit


class SavedCompetingFit(SavedResult, frozen=True):
    """A competing risks regression, whose `call` is stored in the fit of each cause."""

    causes: Annotated[list[SavedCause], Meta(min_length=1)]

    @classmethod
    def anonymise(cls, result: CompetingFit) -> CompetingFit:
        fits = anonymise_fits(list(result.fits.values()))
        return _build_result(dict(zip(result.fits, fits, strict=True)), result.call)

    @classmethod
    def from_object(cls, result: CompetingFit) -> Self:
        return cls(
            causes=[
                SavedCause(
                    cause=cause, fit=structs.replace(SavedFit.from_object(fit), call=result.call)
                )
                for cause, fit in result.fits.items()
            ]
        )

    def to_object(self, custom_margins: CustomMargins) -> CompetingFit:
        fits = {
            saved.cause: structs.replace(saved.fit, call=None).to_object(custom_margins)
            for saved in self.causes
        }
        return _build_result(fits, self.causes[0].fit.call)


def _build_result(fits: dict[Label, Fit], call: str | None) -> CompetingFit:
    """Return a `CompetingFit` of `fits`, by cause, with the original call's text `call`."""
    result = CompetingFit(fits=fits)
    vars(result)["call"] = call  # the result is frozen, and `call` is not a dataclass field
    return result
