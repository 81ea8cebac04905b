"""The interface that a model implements to support checks and residuals.

A check that needs a method which the model does not override is reported as "not run".
"""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.diagnostics.scores import ScoreContributions
from atrisk.errors import ModelError
from atrisk.inference.fitted_model import FittedModel
from atrisk.optimize.problem import OptimizationProblem


class RowDiagnostics(ABC):
    """Residuals and scores that compare each fitted row with its own survival curve."""

    dataset: SurvivalDataset

    @abstractmethod
    def compute_cox_snell_residuals(self) -> np.ndarray:
        """Return each row's Cox-Snell residual: its cumulative hazard while at risk."""

    @abstractmethod
    def compute_martingale_residuals(self) -> np.ndarray:
        """Return each row's martingale residual."""

    @abstractmethod
    def compute_cumhaz_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's cumulative hazard at the (lower, upper) bounds of its event time."""

    @abstractmethod
    def compute_log_selection_probabilities(self) -> np.ndarray:
        """Return each row's log probability of being selected into the data, under truncation."""

    @abstractmethod
    def compute_test_scores(self, x: np.ndarray, trend: bool) -> tuple[ScoreContributions, int]:
        """Compute the scores for a test of adding the terms `x` to the log hazard.

        Args:
            x: The added terms, with shape (terms, rows).
            trend: Whether each added term is multiplied by an increasing function of time.

        Returns:
            The scores for the nuisance parameters followed by the added terms, and the number of
            nuisance parameters.
        """

    def compute_interval_deviances(self) -> np.ndarray:
        """Return half of each row's deviance, valid only for left- and interval-censored rows."""
        raise ModelError(
            "This model has no deviance residuals for left- or interval-censored rows. Use "
            '"martingale" residuals.'
        )

    def compute_schoenfeld_residuals(self) -> pd.DataFrame:
        """Return the Schoenfeld residuals, with a row for each event and a column for each term."""
        raise ModelError('Schoenfeld residuals need dist="cox". Use "score" residuals, or check().')


class RoundedRefit(NamedTuple):
    """A model refitted with each rounded event time as an interval."""

    rows: RowDiagnostics  # for the score tests
    parameter_indices: np.ndarray  # of the parameters that were refitted
    parameter_values: np.ndarray  # of those parameters, on the scale of their links


class BaselineAssessment(NamedTuple):
    """The inputs of the goodness-of-fit test of a parametric baseline hazard."""

    # For the model's parameters, and then for a factor on each period's hazard.
    scores: ScoreContributions
    period_count: int
    curves: pd.DataFrame | None  # fitted and nonparametric survival, if the latter exists


class ModelDiagnostics:
    """The model-specific computations behind `Fit.check` and `Fit.residuals`."""

    has_parametric_baseline: ClassVar[bool] = False
    refits_rounded_times: ClassVar[bool] = True  # if false, score tests use the original fit
    rounding_hint: ClassVar[str] = ""  # appended to the hint on rounded times
    time_varying_hint: ClassVar[str] = "a model with time-varying effects"

    def __init__(self, fit: FittedModel) -> None:
        self.fit = fit

    @property
    def has_schoenfeld_residuals(self) -> bool:
        """Whether the fit has Schoenfeld residuals that assess its proportional hazards."""
        return False

    def build_row_diagnostics(self) -> RowDiagnostics:
        """Return the object that computes each row's residuals and scores.

        Raises ModelError for dependent censoring, or for dependent rows that are truncated.
        """
        dataset = self.fit.get_dataset()
        dependence = self.fit.dependence_summary
        if dependence is not None and not dependence.is_within_clusters:
            raise build_row_error("dropout depends on the event time")
        if dependence and dataset.right_truncation_times is not None:
            raise build_row_error("dependent rows are right-truncated")
        if dependence and dataset.is_start_stop:
            raise build_row_error("dependent rows are start-stop rows")
        if dependence and dataset.records.entry is not None:
            raise build_row_error("the rows of a copula are left-truncated")
        return self._build_rows()

    def _build_rows(self) -> RowDiagnostics:
        raise self._build_unsupported_error("residuals by row")

    def compute_unit_scores(self, problem: OptimizationProblem) -> tuple[np.ndarray, np.ndarray]:
        """Compute the score of each independent unit, which is a row or a dependent cluster.

        Returns:
            The weighted scores in the coordinates of `problem`, with shape (parameters, units), and
            the index of the first row of each unit.
        """
        raise self._build_unsupported_error("score residuals")

    def refit_for_rounded_times(self, times: np.ndarray) -> RoundedRefit:
        """Refit the model, allowing for its event times having been rounded to `times`."""
        raise self._build_unsupported_error("fit to rounded times")

    def compute_censoring_scores(self) -> ScoreContributions | None:
        """Return the scores for effects of the terms on the censoring and entry times.

        The result is None unless the fit has censoring weights that assume no such effects.
        """
        return None

    def assess_baseline(self, rows: RowDiagnostics) -> BaselineAssessment:
        """Return the scores and curves for the goodness-of-fit test of the baseline hazard.

        It is called only if `has_parametric_baseline` is true.
        """
        raise self._build_unsupported_error("test of its baseline hazard")

    def _build_unsupported_error(self, description: str) -> ModelError:
        return ModelError(f"The {self.fit.predictor.title} model has no {description}.")


def build_row_error(condition: str) -> ModelError:
    """Return the error that row-level diagnostics are unavailable.

    `condition` completes the sentence "... are unavailable when".
    """
    return ModelError(
        f"Row-level residuals and tests are unavailable when {condition}. Check the fit that "
        "assumes independence."
    )


def build_dependent_rounding_error() -> ModelError:
    """Return the error that a copula or random effect cannot be refitted to rounded times."""
    return ModelError("With a random effect or a copula, write rounded times as Interval().")
