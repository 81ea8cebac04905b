"""The interface through which a Cox or parametric model is fitted with a penalty."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ConvergenceError, format_items
from atrisk.inference.design_matrix import WhitenedDesignMatrix
from atrisk.inference.parameters import Parameters
from atrisk.inference.training_state import TrainingState
from atrisk.optimize.elastic_net import WideLikelihood
from atrisk.optimize.newton import OptimizeResult
from atrisk.prediction.predictor import Predictor
from atrisk.regression.result import Fit
from atrisk.regression.spec import ModelSpec


class ColumnScaling(NamedTuple):
    """The weighted `means` and standard deviations (`scales`) of the main design matrix's columns.

    A constant column has the scale 1.
    """

    means: np.ndarray
    scales: np.ndarray

    @staticmethod
    def from_dataset(dataset: SurvivalDataset) -> ColumnScaling:
        """Return the scaling of `dataset`, whose variances have the total weight as divisor."""
        columns = dataset.covariates.matrices[MAIN_MATRIX_NAME].to_numpy(float)
        proportions = dataset.row_weights / dataset.row_weights.sum()
        is_constant = (columns == columns[0]).all(0)
        means = np.where(is_constant, columns[0], proportions @ columns)
        centred_columns = columns - means
        variances = proportions @ np.square(centred_columns, out=centred_columns)
        return ColumnScaling(means, np.where(is_constant, 1.0, np.sqrt(variances)))

    def standardise_columns(self, dataset: SurvivalDataset) -> np.ndarray:
        """Return the centred and scaled columns of `dataset`, with shape (columns, rows)."""
        columns = dataset.covariates.matrices[MAIN_MATRIX_NAME].to_numpy(float).T
        standardised_columns: np.ndarray = np.subtract(columns, self.means[:, None], order="C")
        standardised_columns /= self.scales[:, None]
        return standardised_columns

    def build_design(self) -> WhitenedDesignMatrix:
        """Return the transformation of the coefficients, as a design matrix without rows."""
        transform = np.diag(np.append(1, 1 / self.scales))
        transform[0, 1:] = -self.means / self.scales
        return WhitenedDesignMatrix(
            np.empty((len(transform), 0)), transform, self.scales, self.means
        )


class PenalisedModel(ABC):
    """A model whose coordinates are the coefficients of its standardised columns, then the rest.

    Attributes:
        dataset: The fitted rows.
        scaling: The standardisation of the columns.
        is_penalised: Whether each coordinate has a penalty.
        start: The maximum likelihood estimate with the penalised coordinates at 0.
        likelihood: The log-likelihood of `dataset`.
    """

    dataset: SurvivalDataset
    scaling: ColumnScaling
    is_penalised: np.ndarray
    start: np.ndarray
    likelihood: WideLikelihood

    @abstractmethod
    def build_likelihood(self, dataset: SurvivalDataset) -> WideLikelihood:
        """Return the log-likelihood of `dataset`, a subset of the rows, in the same coordinates."""

    @abstractmethod
    def compute_unit_scores(self, x: np.ndarray) -> np.ndarray:
        """Return the scores at `x`, with shape (coordinates, independent units)."""

    @abstractmethod
    def build_estimates(
        self, x: np.ndarray, covariance_factor: np.ndarray | None, robust: bool = False
    ) -> tuple[Predictor, Parameters]:
        """Return the predictor and the reported parameters at `x`.

        Their errors are NaN without `covariance_factor`, a factor of the covariance of `x`. If
        `robust`, its first columns are the influences of the independent units.
        """

    @abstractmethod
    def tabulate_contributions(self, x: np.ndarray) -> pd.DataFrame:
        """Return the table of `Fit.contributions` at `x`."""

    def build_training_state(self, x: np.ndarray, loglik: float) -> TrainingState:
        """Return the state of a fit at `x`, which maximises no unpenalised likelihood."""
        empty_matrix = np.empty((0, 0))
        solution = OptimizeResult(x, loglik, np.empty(0), empty_matrix, ~self.is_penalised)
        return TrainingState(
            self.dataset, {}, None, solution, empty_matrix, lambda: self.tabulate_contributions(x)
        )


def fit_unpenalised_columns(
    spec: ModelSpec, dataset: SurvivalDataset, is_penalised: np.ndarray
) -> Fit:
    """Fit `spec` to `dataset` without the columns that `is_penalised` marks.

    Raise ConvergenceError if an estimate is infinite.
    """
    matrices = dataset.covariates.matrices
    unpenalised_matrix = matrices[MAIN_MATRIX_NAME].loc[:, ~is_penalised]
    covariates = dataset.covariates._replace(
        matrices=matrices | {MAIN_MATRIX_NAME: unpenalised_matrix}
    )
    fit = spec.fit(replace(dataset, covariates=covariates), False)
    if fit.predictor.eventless_groups is not None:
        raise ConvergenceError(
            f"The unpenalised terms {format_items(fit.coef.index[~np.isfinite(fit.coef)])} have no "
            "finite estimate, since a level has no events. Merge levels, or penalise the terms."
        )
    return fit
