"""A fitted Cox model with time-varying effects, without its data."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from atrisk.core.prediction import CurveEstimates, PredictionRequest
from atrisk.data.covariates import MAIN_MATRIX_NAME, Covariates
from atrisk.errors import ModelError, format_items
from atrisk.models.cox.baseline_errors import IndependentErrors
from atrisk.models.cox.incidence import CauseHazard
from atrisk.models.cox.predictor import CoxPredictor
from atrisk.models.cox.time_varying.curves import TimeVaryingCurveEstimator
from atrisk.models.cox.time_varying.time_basis import TimeBasis
from atrisk.numerics.tied_times import TIE_TOLERANCE
from atrisk.prediction.predictor import Predictor
from atrisk.prediction.standardisation import Population, standardise_curves


@dataclass(frozen=True, eq=False, kw_only=True)
class TimeVaryingCoxPredictor(CoxPredictor):
    """A Cox model in which each coefficient multiplies a column and a function of time.

    Attributes:
        basis: The column and the function of each coefficient.
    """

    basis: TimeBasis

    saved_kind: ClassVar[str | None] = "cox_time_varying"

    @property
    def time_varying_columns(self) -> Sequence[str]:
        return self.basis.varying_column_names

    def get_cut_times(self, column_name: str) -> Sequence[float]:
        basis = self.basis
        is_in_column = basis.column_indices == list(basis.column_names).index(column_name)
        first_function = basis.functions[int(basis.function_indices[is_in_column][0])]
        return first_function.knots if first_function.kind == "period" else ()

    def get_baseline_times(self) -> np.ndarray:
        return self.get_baseline().increments.time

    def explain_varying_effects(self, ancillary_names: Sequence[str]) -> str:
        return f"time_varying= applies to {format_items(self.time_varying_columns)}"

    def format_heading_lines(self) -> list[str]:
        lines = []
        for function in self.basis.functions:
            knot_text = ", ".join(f"{knot:.5g}" for knot in function.knots)
            if function.number == 1:
                title = "Periods cut" if function.kind == "period" else "Spline effects with knots"
                lines.append(f"{title} at {knot_text}")
        return [*super().format_heading_lines(), *lines]

    def contains_baseline(self, other: Predictor, varying_parameters: Collection[str]) -> bool:
        return isinstance(other, CoxPredictor)

    def tabulate_baseline(self) -> pd.DataFrame:
        baseline = self.get_baseline()
        increments = baseline.increments
        (multipliers,) = self.basis.compute_multipliers(
            baseline.covariate_means[None], self.coefficients, 0.0
        )
        with np.errstate(over="ignore"):
            hazard = increments.hazard * np.exp(-self.basis.evaluate(increments.time) @ multipliers)
        uncentred_baseline = baseline._replace(increments=increments._replace(hazard=hazard))
        return uncentred_baseline.to_frame(np.zeros_like(self.coefficients))

    @np.errstate(all="ignore")
    def estimate_curves(
        self,
        request: PredictionRequest,
        covariates: Covariates,
        given: np.ndarray,
        weights: np.ndarray | None,
    ) -> CurveEstimates:
        if request.target == "linear":
            raise ModelError(
                "With time_varying= the linear predictor depends on time. Use contrast() with "
                "times= for hazard ratios, or predict the risk at chosen times."
            )
        if request.target == "quantile":
            return self._estimate_quantiles(request, covariates, given)
        if request.target not in ("cumhaz", "rmst"):
            raise ModelError(
                f"A Cox model with time_varying= cannot predict {request.kind!r}, since its "
                'baseline is a step function. Use dist="spline".'
            )
        estimator = self._build_time_varying_estimator(covariates, given)
        end_times = self._get_end_times(covariates)[:, None]
        default_start_times = self.stratum_start_times[covariates.get_stratum_indices()]
        start_times = np.where(given > 0, 0, default_start_times)[:, None]
        if weights is None:
            estimates = estimator.estimate_rows(request)
        else:
            estimates = estimator.estimate_population(request, weights)
            start_times, end_times = start_times.max(keepdims=True), end_times.min(keepdims=True)
        self._warn_of_empty_risk_sets(covariates, given, request.points.max())
        is_before_start = request.points * (1 + TIE_TOLERANCE) < start_times
        is_after_end = request.points > end_times * (1 + TIE_TOLERANCE)
        return estimates.mask_with_nan(is_before_start | is_after_end)

    def estimate_log_hazard_ratios(
        self, request: PredictionRequest, compared: Covariates, reference: Covariates
    ) -> CurveEstimates:
        if self.basis.uses_log_time and not request.points.all():
            raise ModelError("An effect in log(t) is undefined at time 0. Give times above 0.")
        compared_row, reference_row = (
            row.matrices[MAIN_MATRIX_NAME].to_numpy(float)[0] for row in (compared, reference)
        )
        differences = (compared_row - reference_row)[self.basis.column_indices]
        function_values = self.basis.evaluate(request.points)
        gradients = differences * function_values[:, self.basis.function_indices]
        log_ratios = gradients @ self.coefficients
        if compared.offset is not None and reference.offset is not None:
            log_ratios += compared.offset - reference.offset
        return CurveEstimates(log_ratios[None], (gradients @ self.covariance_factor)[None])

    def _build_cause_hazard(self) -> CauseHazard:
        basis = self.basis
        return (
            super()
            ._build_cause_hazard()
            ._replace(
                column_indices=basis.column_indices,
                evaluate_time_functions=lambda times: basis.evaluate(times)[
                    :, basis.function_indices
                ],
            )
        )

    @np.errstate(over="ignore")
    def sample_event_times(
        self,
        rng: np.random.Generator,
        covariates: Covariates,
        clusters: list[np.ndarray],
        given: np.ndarray,
        draws: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        event_cumhaz = rng.exponential(size=(covariates.row_count, draws))
        estimator = self._build_time_varying_estimator(covariates, given)
        return estimator.invert_cumhaz(event_cumhaz), self._get_end_times(covariates)

    def _estimate_quantiles(
        self, request: PredictionRequest, covariates: Covariates, given: np.ndarray
    ) -> CurveEstimates:
        """Return the log quantiles in `request` of each row of `covariates`, given `given`.

        Under robust errors each row is a population of one, whose curve is evaluated on a grid.
        """
        if isinstance(self.get_baseline().errors, IndependentErrors):
            estimator = self._build_time_varying_estimator(covariates, given)
            estimates = estimator.estimate_quantiles(request)
            log_horizon = np.nan_to_num(estimates.value, nan=np.inf).max()
            self._warn_of_empty_risk_sets(covariates, given, np.exp(log_horizon))
            return estimates

        def build_population(row_index: int) -> Population:
            row = slice(row_index, row_index + 1)
            return Population(covariates.select_rows(row), given[row], np.ones(1), None)

        _, row_estimates = standardise_curves(self, request, build_population, len(given), None)
        quantiles = np.concatenate([estimates.value for estimates in row_estimates])
        row_bounds = [
            estimates.compute_confidence_bounds(request.critical_value)
            for estimates in row_estimates
        ]
        lower_bounds, upper_bounds = np.concatenate(row_bounds, axis=1)
        nan_loadings = quantiles[..., None] * np.nan
        return CurveEstimates(quantiles, nan_loadings, (lower_bounds, upper_bounds))

    def _build_time_varying_estimator(
        self, covariates: Covariates, given: np.ndarray
    ) -> TimeVaryingCurveEstimator:
        """Return the estimator for the rows of `covariates`, conditional on survival to `given`."""
        return TimeVaryingCurveEstimator(
            baseline=self.get_baseline(),
            basis=self.basis,
            coefficients=self.coefficients,
            covariance_factor=self.covariance_factor,
            default_start_times=self.stratum_start_times,
            covariates=covariates,
            given=given,
        )
