"""The predictor of one cause's cumulative incidence, from all the cause-specific hazards."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from atrisk.core.prediction import CurveEstimates, PredictionRequest
from atrisk.data.covariates import Covariates
from atrisk.nonparametric.aalen_johansen import to_cloglog_estimates
from atrisk.prediction.predictor import Predictor


@dataclass(frozen=True, eq=False)
class IncidencePredictor(Predictor):
    """Predicts the cumulative incidence of the cause that `predictors[cause_index]` models.

    The causes' likelihoods are separate factors, so their model-based errors are independent. Their
    `robust` errors share the same standard normal variables.
    """

    predictors: Sequence[Predictor]
    cause_index: int
    robust: bool

    @property
    def title(self) -> str:
        return self.predictors[self.cause_index].title

    @property
    def scale(self) -> str:
        return self.predictors[self.cause_index].scale

    def get_conditioning_times(self, covariates: Covariates, given: np.ndarray) -> np.ndarray:
        start_times = [
            predictor.get_conditioning_times(covariates, given) for predictor in self.predictors
        ]
        return np.max(start_times, axis=0)

    def with_default_start(self, start: float) -> Self:
        predictors = [predictor.with_default_start(start) for predictor in self.predictors]
        return replace(self, predictors=predictors)

    @np.errstate(all="ignore")
    def estimate_curves(
        self,
        request: PredictionRequest,
        covariates: Covariates,
        given: np.ndarray,
        weights: np.ndarray | None,
    ) -> CurveEstimates:
        incidence, loadings = self.predictors[self.cause_index].estimate_incidence(
            self.predictors, request, covariates, given, weights, self.robust
        )
        estimates = to_cloglog_estimates(incidence, loadings)
        return self.predictors[self.cause_index].limit_curves(
            estimates, request, covariates, weights
        )
