"""The Cox-specific computations behind model checks and residuals."""

from typing import ClassVar, cast

import numpy as np

from atrisk.diagnostics.base import (
    ModelDiagnostics,
    RoundedRefit,
    RowDiagnostics,
    build_dependent_rounding_error,
    build_row_error,
)
from atrisk.inference.parameters import ParameterRole
from atrisk.models.cox.grouped_times import GroupedTimeDiagnostics
from atrisk.models.cox.partial_likelihood import PartialLikelihood
from atrisk.models.cox.row_diagnostics import CoxRowDiagnostics
from atrisk.optimize.problem import OptimizationProblem


class CoxDiagnostics(ModelDiagnostics):
    """The diagnostics of a fit by partial likelihood."""

    rounding_hint: ClassVar[str] = ', and use dist="spline" or "piecewise"'
    time_varying_hint: ClassVar[str] = "time_varying= for it"

    @property
    def has_schoenfeld_residuals(self) -> bool:
        return self.fit.dependence_summary is None and bool(np.isfinite(self.fit.se).all())

    def build_row_diagnostics(self) -> RowDiagnostics:
        if self.fit.has_rows and self.fit.predictor.has_random_effect:
            raise build_row_error("the Cox model has a frailty")
        return super().build_row_diagnostics()

    def _build_rows(self) -> CoxRowDiagnostics:
        return CoxRowDiagnostics(self.fit)

    def compute_unit_scores(self, problem: OptimizationProblem) -> tuple[np.ndarray, np.ndarray]:
        likelihood = cast(PartialLikelihood, problem.objective)
        coefficients = self.fit.get_training_state().solution.x
        return likelihood.compute_row_scores(coefficients), np.arange(self.fit.n)

    def refit_for_rounded_times(self, times: np.ndarray) -> RoundedRefit:
        if self.fit.predictor.has_random_effect:
            raise build_dependent_rounding_error()
        rows = GroupedTimeDiagnostics(self.fit)
        parameter_indices = self.fit.parameters.get_indices(ParameterRole.EFFECT)
        return RoundedRefit(rows, parameter_indices, rows.coefficients)
