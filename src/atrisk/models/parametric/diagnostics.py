"""Checks and residuals of a parametric fit."""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, cast

import numpy as np

from atrisk.core.records import Records
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.diagnostics.base import (
    BaselineAssessment,
    ModelDiagnostics,
    RoundedRefit,
    RowDiagnostics,
    build_dependent_rounding_error,
)
from atrisk.errors import AtriskError, DataError, ModelError
from atrisk.inference.fitted_model import FittedModel
from atrisk.inference.parameters import ParameterRole
from atrisk.models.parametric.curve_comparison import compare_curves
from atrisk.models.parametric.entrant_rows import EntrantRows
from atrisk.models.parametric.multistart import ReparameterizedObjective
from atrisk.models.parametric.row_diagnostics import ParametricRows
from atrisk.optimize.problem import OptimizationProblem

# Where an event's interval ends, as a fraction of the way to the next recorded time: for times
# that were rounded up, to the nearest value, and down.
_INTERVAL_END_FRACTIONS = 0.0, 0.5, 1.0


class ParametricDiagnostics(ModelDiagnostics):
    """The diagnostics of a fit by the full likelihood of a parametric family."""

    has_parametric_baseline: ClassVar[bool] = True
    time_varying_hint: ClassVar[str] = 'time_varying= for it, with dist="spline"'

    def __init__(self, fit: FittedModel, refit: Callable[[SurvivalDataset], FittedModel]) -> None:
        """Store `fit`, and `refit`, which fits the same model to a dataset of independent rows."""
        super().__init__(fit)
        self._refit = refit

    def build_row_diagnostics(self) -> RowDiagnostics:
        dataset = self.fit.get_dataset()
        is_only_left_truncated = (
            dataset.records.entry is not None
            and not dataset.is_start_stop
            and dataset.right_truncation_times is None
        )
        if self.fit.predictor.has_random_effect and is_only_left_truncated:
            return EntrantRows(self.fit)
        return super().build_row_diagnostics()

    def _build_rows(self) -> ParametricRows:
        return ParametricRows(self.fit)

    def _build_refit_rows(self, refit: FittedModel) -> ParametricRows:
        return ParametricRows(refit)

    def compute_unit_scores(self, problem: OptimizationProblem) -> tuple[np.ndarray, np.ndarray]:
        objective = cast(ReparameterizedObjective, problem.objective)
        reparameterization = objective.reparameterization
        coordinates = self.fit.get_training_state().solution.x
        contributions = objective.likelihood.compute_contributions(
            reparameterization.to_parameters(coordinates)
        )
        contributions = contributions.select_units(np.argsort(contributions.first_row_indices))
        unit_scores = reparameterization.compute_jacobian(coordinates).T @ contributions.scores
        return unit_scores, contributions.first_row_indices

    def assess_baseline(self, rows: RowDiagnostics) -> BaselineAssessment:
        rows = cast(ParametricRows, rows)
        try:
            curves = compare_curves(rows, self.fit.robust or bool(self.fit.dependence_summary))
        except DataError:  # the truncation leaves no nonparametric curve
            curves = None
        return BaselineAssessment(rows.compute_period_scores(), rows.period_count, curves)

    def refit_for_rounded_times(self, times: np.ndarray) -> RoundedRefit:
        if self.fit.dependence_summary is not None:
            raise build_dependent_rounding_error()
        refit = self._refit_intervals(times)
        indices = self.fit.parameters.get_indices(*ParameterRole)
        return RoundedRefit(self._build_refit_rows(refit), indices, refit.parameters.values)

    def _refit_intervals(self, times: np.ndarray) -> FittedModel:
        """Refit with each event censored to the interval that rounds to its recorded time.

        `times` are the distinct recorded times. Of rounding up, down and to the nearest value, the
        fit with the highest likelihood is returned.
        """
        dataset = self.fit.get_dataset()
        refits = []
        error_message = ""
        for fraction in _INTERVAL_END_FRACTIONS:
            try:
                refits.append(self._refit(_convert_to_intervals(dataset, times, fraction)))
            except AtriskError as error:
                error_message = str(error)
        if not refits:
            raise ModelError(
                f"With the rounded times as intervals, the model has no fit. {error_message}"
            )
        # With few distinct times the directions can fit equally well, and the first is then kept.
        min_loglik = max(refit.loglik for refit in refits) - 1e-3 * dataset.row_weights.mean()
        return next(refit for refit in refits if refit.loglik >= min_loglik)


def _convert_to_intervals(
    dataset: SurvivalDataset, times: np.ndarray, end_fraction: float
) -> SurvivalDataset:
    """Return `dataset` with each event censored to the interval that rounds to its recorded time.

    `times` are the distinct recorded times. Each interval ends `end_fraction` of the distance from
    its recorded time to the next.
    """
    grid = np.append(0, times)
    time_spacings = np.diff(grid)
    grid_time_shifts = end_fraction * np.concatenate([[0], time_spacings[1:], time_spacings[-1:]])

    def shift_times(unshifted_times: np.ndarray) -> np.ndarray:
        return unshifted_times + np.interp(unshifted_times, grid, grid_time_shifts)

    recorded_times, upper, entry = dataset.records
    previous_times = grid[np.searchsorted(times, recorded_times, "right").clip(1) - 1]
    lower = np.where(dataset.has_event, previous_times, recorded_times)
    if entry is not None:
        lower = np.maximum(lower, entry)
        entry = shift_times(entry)
    records = Records(shift_times(lower), shift_times(upper), entry)
    right_truncation_times = (
        None
        if dataset.right_truncation_times is None
        else shift_times(dataset.right_truncation_times)
    )
    return replace(dataset, records=records, right_truncation_times=right_truncation_times)
