"""Residuals and score tests of an excess hazard model."""

from functools import cached_property
from typing import NoReturn

import numpy as np

from atrisk.diagnostics.base import BaselineAssessment, RowDiagnostics
from atrisk.errors import ModelError
from atrisk.inference.fitted_model import FittedModel
from atrisk.models.parametric.diagnostics import ParametricDiagnostics
from atrisk.models.parametric.row_diagnostics import ParametricRows


class ExcessHazardRows(ParametricRows):
    """Rows whose events count in proportion to the probability that the excess hazard caused them.

    The data give the background hazard only at the end of follow-up, so quantities that need its
    integral raise `ModelError`.
    """

    def __init__(self, fit: FittedModel) -> None:
        super().__init__(fit)
        self._has_expected_information = False

    @cached_property
    def _event_scores(self) -> np.ndarray:
        background_hazards = self.dataset.background_hazards
        assert background_hazards is not None
        event_scores = np.zeros(self.row_count)
        if len(exact_indices := np.flatnonzero(self._is_exact)):
            event_times = self.lower[exact_indices]
            log_hazards, _ = self._curves.evaluate(exact_indices, event_times, is_hazard=True)
            hazard_ratios = background_hazards[exact_indices] * np.exp(-log_hazards)
            event_scores[exact_indices] = 1 / (1 + hazard_ratios)
        is_interval = self._is_interval_censored
        excess_cumhaz = self.event_interval.cumhaz[is_interval]
        interval_widths = (self.upper - self.lower)[is_interval]
        total_cumhaz = excess_cumhaz + background_hazards[is_interval] * interval_widths
        event_scores[is_interval] = excess_cumhaz * np.exp(-total_cumhaz) / -np.expm1(-total_cumhaz)
        return event_scores

    def compute_cumhaz_bounds(self) -> NoReturn:
        raise ModelError(
            "These residuals need each row's cumulative background hazard, and background_hazard= "
            'gives one rate. Use "martingale", "score" or "dfbeta" residuals.'
        )

    def compute_log_selection_probabilities(self) -> NoReturn:
        raise ModelError("It needs each row's cumulative background hazard up to its entry time.")


class ExcessHazardDiagnostics(ParametricDiagnostics):
    """The diagnostics of a parametric fit with `background_hazard`."""

    def _build_rows(self) -> ParametricRows:
        return ExcessHazardRows(self.fit)

    def _build_refit_rows(self, refit: FittedModel) -> ParametricRows:
        return ExcessHazardRows(refit)

    def assess_baseline(self, rows: RowDiagnostics) -> BaselineAssessment:
        """Return the period scores of `rows`, and no curves: Kaplan-Meier is not net survival."""
        assert isinstance(rows, ParametricRows)
        return BaselineAssessment(rows.compute_period_scores(), rows.period_count, None)
