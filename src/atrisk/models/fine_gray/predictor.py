"""A fitted Fine-Gray model without its data."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from atrisk.core.prediction import CurveEstimates, PredictionRequest
from atrisk.data.covariates import Covariates
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ModelError
from atrisk.models.cox.predictor import CoxPredictor

CENSORING_GROUPS = "censoring_groups"  # the name of a design matrix
_CAUSE_SPECIFIC_HINT = 'Fit competing() with model="cause_specific".'


@dataclass(frozen=True, eq=False)
class FineGrayPredictor(CoxPredictor):
    """A Cox predictor of the subdistribution hazard, whose "risk" is the cumulative incidence."""

    saved_kind: ClassVar[str | None] = "fine_gray"
    models_subdistribution: ClassVar[bool] = True

    @property
    def title(self) -> str:
        return "Fine-Gray"

    def with_default_start(self, start: float) -> Self:
        if (self.get_baseline().increments.time <= start).any():
            raise ModelError(
                f"The strata start at different times, and there are events before the last starts "
                f"at {start:g}, so their cumulative incidences cannot be averaged. Fit the "
                "follow-up after that time, or standardise each stratum separately."
            )
        return self

    def describe_model(self, effects_description: str, has_dependence: bool) -> list[str]:
        return [
            "The terms multiply the subdistribution hazard, whose baseline is nonparametric. A "
            "ratio above 1 means a higher cumulative incidence of the cause at all times. It is "
            "not a ratio of rates among those who are still event-free.",
            "A row with a competing event stays in the risk set, weighted by its probability of "
            "still being under observation. Those weights assume that censoring and entry times "
            "do not depend on the terms, within each stratum and censoring group.",
        ]

    def get_likelihood_key(self, dataset: SurvivalDataset) -> list[Any]:
        censoring_groups: object = dataset.covariates.matrices.get(CENSORING_GROUPS, [])
        return [self.title, censoring_groups, *super().get_likelihood_key(dataset)]

    def estimate_curves(
        self,
        request: PredictionRequest,
        covariates: Covariates,
        given: np.ndarray,
        weights: np.ndarray | None,
    ) -> CurveEstimates:
        if request.kind != "linear" and given.any():
            raise ModelError(
                "given= needs the probability of being free of every cause, which a Fine-Gray "
                f"model does not determine. {_CAUSE_SPECIFIC_HINT}"
            )
        return super().estimate_curves(request, covariates, given, weights)
