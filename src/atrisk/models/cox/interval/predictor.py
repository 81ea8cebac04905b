"""A fitted interval-censored Cox model without its data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from atrisk.core.lazy import LazyValue
from atrisk.core.prediction import CurveEstimates, PredictionRequest
from atrisk.data.covariates import Covariates
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ModelError
from atrisk.models.cox.baseline_coarsening import MIN_SUBJECTS
from atrisk.models.cox.interval.step_baseline import StepBaseline
from atrisk.models.cox.predictor import CoxPredictor
from atrisk.prediction.predictor import AnonymisedPredictors
from atrisk.prediction.row_groups import group_rows_by_start_time


@dataclass(frozen=True, eq=False, kw_only=True)
class IntervalCoxPredictor(CoxPredictor):
    """The coefficients and baseline hazard of a Cox model for interval-censored times.

    Attributes:
        get_steps: Returns the estimated baseline hazard, which `get_baseline` interpolates.
    """

    get_steps: Callable[[], StepBaseline]

    saved_kind: ClassVar[str | None] = "interval_cox"
    uses_partial_likelihood: ClassVar[bool] = False

    @classmethod
    def from_steps(
        cls,
        coefficients: np.ndarray,
        covariance_factor: np.ndarray,
        get_steps: Callable[[], StepBaseline],
    ) -> Self:
        """Build the predictor with these `coefficients` and the baseline from `get_steps`."""
        get_baseline = LazyValue(lambda: get_steps().interpolate_baseline())
        return cls("", coefficients, covariance_factor, get_baseline, get_steps=get_steps)

    def format_heading_lines(self) -> list[str]:
        _, *follow_up_lines = super().format_heading_lines()  # the first is on ties
        return ["Full likelihood, with a nonparametric baseline hazard", *follow_up_lines]

    def describe_model(self, effects_description: str, has_dependence: bool) -> list[str]:
        return [
            f"The baseline hazard is nonparametric. {effects_description}",
            "Each row contributes the probability that its event lies between its bounds. The "
            "likelihood is maximised over the coefficients and a step function for the baseline, "
            "and inference on the coefficients uses its profile.",
        ]

    def tabulate_baseline(self) -> pd.DataFrame:
        return self._limit_baseline(self.get_steps().to_frame(self.coefficients))

    def get_likelihood_key(self, dataset: SurvivalDataset) -> list[Any]:
        return [pd.factorize(dataset.stratum_indices)[0]]

    @classmethod
    def anonymise(cls, predictors: Sequence[Self]) -> AnonymisedPredictors:
        (predictor,) = predictors
        baseline = predictor.get_steps()
        if baseline.min_stratum_size is None:
            return AnonymisedPredictors(predictors)
        if baseline.min_stratum_size < MIN_SUBJECTS:
            raise ModelError(
                f"The baseline hazard of a stratum with fewer than {MIN_SUBJECTS} subjects would "
                "reveal their data. Merge small strata, or save with exact=True."
            )
        rounded_baseline = baseline._replace(
            strata=[steps.round_estimates() for steps in baseline.strata], min_stratum_size=None
        )
        rounded_predictor = replace(
            predictor,
            get_steps=LazyValue.from_value(rounded_baseline),
            get_baseline=LazyValue(rounded_baseline.interpolate_baseline),
        )
        return AnonymisedPredictors([rounded_predictor])

    def estimate_curves(
        self,
        request: PredictionRequest,
        covariates: Covariates,
        given: np.ndarray,
        weights: np.ndarray | None,
    ) -> CurveEstimates:
        """Estimate the quantity in `request`, as `CoxPredictor.estimate_curves` does.

        Before the first step, the cumulative hazard is estimated as 0 and has no standard error. A
        row's upper confidence bound is then that at the end of the step.
        """
        estimates = super().estimate_curves(request, covariates, given, weights)
        if request.target != "cumhaz" or not request.needs_standard_errors:
            return estimates
        start_times = self.get_conditioning_times(covariates, given)[:, None]
        if weights is not None:
            start_times = start_times.max(keepdims=True)
        is_zero = (estimates.value == -np.inf) & (request.points > start_times)
        if not is_zero.any():
            return estimates
        loadings = np.where(is_zero[..., None], np.nan, estimates.loadings)
        if weights is not None:
            return estimates._replace(loadings=loadings)
        lower_bounds, upper_bounds = estimates.compute_confidence_bounds(request.critical_value)
        row_indices = np.flatnonzero(is_zero.any(1))
        first_step_bounds = np.full(len(given), np.inf)
        first_step_bounds[row_indices] = self._compute_first_step_bounds(
            request, covariates.select_rows(row_indices), given[row_indices]
        )
        upper_bounds = np.where(is_zero, first_step_bounds[:, None], upper_bounds)
        return CurveEstimates(estimates.value, loadings, (lower_bounds, upper_bounds))

    def _compute_first_step_bounds(
        self, request: PredictionRequest, covariates: Covariates, given: np.ndarray
    ) -> np.ndarray:
        """Return each row's upper bound on the log cumulative hazard after its first step.

        The rows are `covariates`, conditional on survival to `given`. The bound has the confidence
        level of `request`, and is infinite if there is no step.
        """
        row_strata = covariates.get_stratum_indices()
        start_times = self.get_conditioning_times(covariates, given)
        bounds = np.full(len(given), np.inf)
        for row_indices in group_rows_by_start_time(start_times, row_strata, len(given)):
            steps = self.get_steps().strata[row_strata[row_indices[0]]]
            is_later = steps.lower >= start_times[row_indices[0]]
            step_end_times = steps.upper[is_later & (np.diff(steps.cumhaz, prepend=0) > 0)]
            if len(step_end_times):
                step_estimates = super().estimate_curves(
                    request._replace(points=step_end_times[:1]),
                    covariates.select_rows(row_indices),
                    given[row_indices],
                    None,
                )
                _, step_bounds = step_estimates.compute_confidence_bounds(request.critical_value)
                bounds[row_indices] = step_bounds[:, 0]
        return bounds
