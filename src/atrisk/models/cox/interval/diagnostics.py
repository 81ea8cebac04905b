"""The residuals and score tests of an interval-censored Cox model."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy.special import xlog1py

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.diagnostics.base import ModelDiagnostics, RowDiagnostics
from atrisk.diagnostics.scores import ScoreContributions
from atrisk.errors import ModelError
from atrisk.inference.fitted_model import FittedModel
from atrisk.models.cox.interval.profile_likelihood import ProfileLikelihood
from atrisk.models.cox.interval.stratum_likelihood import StratumMaximum, TermBlock
from atrisk.optimize.problem import OptimizationProblem


class IntervalRowDiagnostics(RowDiagnostics):
    """The rows of `dataset` under its profile `likelihood`, at the whitened `coefficients`."""

    def __init__(
        self, dataset: SurvivalDataset, likelihood: ProfileLikelihood, coefficients: np.ndarray
    ) -> None:
        self.dataset = dataset
        self._design_matrix = likelihood.design_matrix
        self._maxima = likelihood.maximise_baselines(coefficients)
        self._survived_cumhaz = self._collect_rows(lambda maximum: maximum.survived_cumhaz)
        self._event_cumhaz = self._collect_rows(lambda maximum: maximum.event_cumhaz)

    def _collect_rows(self, get_values: Callable[[StratumMaximum], np.ndarray]) -> np.ndarray:
        """Return `get_values(maximum)` of all strata, with the last axis in the dataset's order."""
        row_indices = np.concatenate([maximum.stratum.row_indices for maximum in self._maxima])
        row_values = np.concatenate([get_values(maximum) for maximum in self._maxima], axis=-1)
        return row_values[..., row_indices.argsort()]

    def tabulate_contributions(self) -> pd.DataFrame:
        """Tabulate each row's log probability, and its log probability of surviving to entry."""
        log_denominators = self.compute_log_selection_probabilities()
        row_logliks = self._collect_rows(lambda maximum: maximum.row_logliks)
        return self.dataset.tabulate_records().assign(
            weight=self.dataset.row_weights,
            log_numerator=row_logliks + log_denominators,
            log_denominator=log_denominators,
        )

    def compute_martingale_residuals(self) -> np.ndarray:
        return self._collect_rows(
            lambda maximum: maximum.differentiate_rows(maximum.hazard.cumsum())
        )

    def compute_cox_snell_residuals(self) -> np.ndarray:
        return self.dataset.has_event - self.compute_martingale_residuals()

    def compute_cumhaz_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self._survived_cumhaz, self._survived_cumhaz + self._event_cumhaz

    def compute_log_selection_probabilities(self) -> np.ndarray:
        return -self._collect_rows(lambda maximum: maximum.entry_cumhaz)

    def compute_interval_deviances(self) -> np.ndarray:
        # The maximum over m of -m A + log(1 - exp(-m B)) depends only on A / B.
        cumhaz_ratios = self._survived_cumhaz / self._event_cumhaz
        saturated_logliks = -xlog1py(cumhaz_ratios, 1 / cumhaz_ratios) - np.log1p(cumhaz_ratios)
        return saturated_logliks - self._collect_rows(lambda maximum: maximum.row_logliks)

    def compute_test_scores(self, x: np.ndarray, trend: bool) -> tuple[ScoreContributions, int]:
        def list_term_blocks(maximum: StratumMaximum) -> list[TermBlock]:
            row_indices = maximum.stratum.row_indices
            # The time function is the baseline risk in the middle of each step.
            baseline_risks = -np.expm1(maximum.hazard / 2 - maximum.hazard.cumsum())
            time_function = baseline_risks - baseline_risks.max(initial=0) / 2 if trend else 1.0
            return [
                TermBlock(self._design_matrix[:, row_indices]),
                TermBlock(x[:, row_indices], time_function),
            ]

        scores = self._collect_rows(
            lambda maximum: np.vstack(
                [maximum.compute_efficient_scores(*block) for block in list_term_blocks(maximum)]
            )
        )
        stratum_informations = [
            maximum.compute_profile_information(list_term_blocks(maximum))
            for maximum in self._maxima
        ]
        # As a variance, the observed information is too noisy with one inspection per subject.
        weighted_scores = scores * self.dataset.row_weights
        contributions = ScoreContributions(
            weighted_scores, weighted_scores @ scores.T, np.sum(stratum_informations, axis=0)
        )
        return contributions, len(self._design_matrix)

    def compute_schoenfeld_residuals(self) -> pd.DataFrame:
        raise ModelError(
            'Schoenfeld residuals need exact event times. Use "score" residuals, or check().'
        )


class IntervalCoxDiagnostics(ModelDiagnostics):
    """The diagnostics of `fit`, an interval-censored Cox model with the profile `likelihood`."""

    time_varying_hint: ClassVar[str] = 'dist="spline" with time-varying effects'

    def __init__(self, fit: FittedModel, likelihood: ProfileLikelihood) -> None:
        super().__init__(fit)
        self._likelihood = likelihood

    def _build_rows(self) -> IntervalRowDiagnostics:
        coefficients = self.fit.get_training_state().solution.x
        return IntervalRowDiagnostics(self.fit.get_dataset(), self._likelihood, coefficients)

    def compute_unit_scores(self, problem: OptimizationProblem) -> tuple[np.ndarray, np.ndarray]:
        coefficients = self.fit.get_training_state().solution.x
        return self._likelihood.compute_row_scores(coefficients), np.arange(self.fit.n)
