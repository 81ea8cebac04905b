"""The log-likelihood of a parametric regression, summed over batches of independent units."""

import copy
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from atrisk.compilation.execution import expect_calls
from atrisk.data.sampling_units import SamplingUnits
from atrisk.data.summary import RECORD_TYPES
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.inference.design_matrix import WhitenedDesignMatrix
from atrisk.models.parametric.batch_derivatives import (
    BatchEvaluator,
    BatchQuery,
    LikelihoodContributions,
    SupportsBatchEvaluation,
)
from atrisk.models.parametric.batches import Batch, IndependentLikelihood
from atrisk.models.parametric.families import RegressionFamily
from atrisk.optimize.newton import Derivatives

_LARGE_STEP_THRESHOLD = (
    0.02  # a change in any parameter, after which coarser quadrature is tried again
)
_SUBSAMPLE_STRIDE = 8  # in batches
_MIN_EVALUATION_COUNT = 4  # of the log-likelihood, in a typical fit


class RegressionLikelihood(ABC):
    """A log-likelihood of data that is either in memory or in partitions.

    In each method, `parameters` holds the coefficients of each linear predictor in turn, and then
    the dependence parameters.
    """

    @property
    @abstractmethod
    def total_weight(self) -> float:
        """The sum of the weights of the rows."""

    @abstractmethod
    def __call__(self, parameters: np.ndarray) -> Derivatives:
        """Return the log-likelihood at `parameters`, with its gradient and Hessian."""

    @abstractmethod
    def select_subsample(self) -> InMemoryLikelihood:
        """Return the likelihood of a subsample of the data, for the optimiser's first steps."""

    @abstractmethod
    def compute_contributions(self, parameters: np.ndarray) -> LikelihoodContributions:
        """Return the log-likelihood terms and score of each row or cluster at `parameters`."""

    @abstractmethod
    def compute_scores(self, parameters: np.ndarray) -> np.ndarray:
        """Return the log-likelihood gradient at `parameters` of each independent row or cluster.

        The shape is (parameters, rows or clusters).
        """

    @abstractmethod
    def tabulate_contributions(self, parameters: np.ndarray) -> pd.DataFrame:
        """Tabulate the likelihood contribution of each row or cluster at `parameters`.

        The log numerator is that of the observed times, and the log denominator is that of the
        probability of selection under truncation.
        """

    @abstractmethod
    def validate_parameters(self, parameters: np.ndarray) -> None:
        """Raise an error if `parameters` give some row an invalid distribution."""

    @abstractmethod
    def map_batches(self, query: BatchQuery, parameters: np.ndarray) -> Iterator[tuple[Batch, Any]]:
        """Yield each batch together with the result of `query` on it at `parameters`."""


class InMemoryLikelihood(RegressionLikelihood):
    """The log-likelihood of a dataset that is in memory."""

    def __init__(
        self,
        family: RegressionFamily,
        designs: Sequence[WhitenedDesignMatrix],
        dataset: SurvivalDataset,
        batches: Iterable[Batch],
        dependence_matrices: Sequence[np.ndarray] = (),
        evaluator_class: type[SupportsBatchEvaluation] = BatchEvaluator,
    ) -> None:
        """Prepare the likelihood of `dataset`, with an `evaluator_class` for each of `batches`.

        `designs` holds the design matrix of each parameter of `family`. `dependence_matrices` holds
        the (columns, rows) design matrices of any copula or random effect parameters.
        """
        matrices = [*(design.matrix for design in designs), *dependence_matrices]
        column_counts = [len(matrix) for matrix in matrices]
        has_covariates = (
            True,
            *(
                len(design.matrix) > 1 or not evaluator_class.supports_shared_predictors
                for design in designs[1:]
            ),
            *[True] * len(dependence_matrices),
        )
        coefficient_mask = np.repeat(has_covariates, column_counts)
        self._coefficient_indices = np.flatnonzero(coefficient_mask)
        self._shared_indices = np.flatnonzero(~coefficient_mask)
        covariate_matrices = [
            matrix
            for matrix, is_varying in zip(matrices, has_covariates, strict=True)
            if is_varying
        ]
        self._evaluators = [
            evaluator_class(family, covariate_matrices, has_covariates, dataset, batch)
            for batch in batches
        ]
        self._batch_count_by_shape = Counter(
            evaluator.batch.indices.rows.shape for evaluator in self._evaluators
        )
        self._family = family
        self._designs = designs
        self._dataset = dataset
        self._last_evaluation: tuple[np.ndarray, Derivatives] | None = None

    @property
    def total_weight(self) -> float:
        return sum(evaluator.total_weight for evaluator in self._evaluators)

    @property
    def _is_clustered(self) -> bool:
        return not isinstance(self._evaluators[0].batch.cluster_likelihood, IndependentLikelihood)

    def __call__(self, parameters: np.ndarray) -> Derivatives:
        is_large_step = False
        if self._last_evaluation is not None:
            last_parameters, last_derivatives = self._last_evaluation
            if np.array_equal(parameters, last_parameters):
                return last_derivatives
            is_large_step = bool(np.abs(parameters - last_parameters).max() > _LARGE_STEP_THRESHOLD)
        coefficients, shared_parameters, parameter_order = self._split_parameters(parameters)
        loglik = 0.0
        gradient = np.zeros(len(parameter_order))
        hessian = np.zeros((len(parameter_order), len(parameter_order)))
        for evaluator in self._evaluators:
            batch_count = self._batch_count_by_shape[evaluator.batch.indices.rows.shape]
            with expect_calls(_MIN_EVALUATION_COUNT * batch_count):
                batch_derivatives = evaluator.compute_derivatives(
                    coefficients, shared_parameters, is_large_step
                )
            loglik += batch_derivatives.value
            gradient += batch_derivatives.gradient
            hessian += batch_derivatives.hessian
        derivatives = Derivatives(
            loglik, gradient[parameter_order], hessian[parameter_order][:, parameter_order]
        )
        self._last_evaluation = parameters.copy(), derivatives
        return derivatives

    def select_subsample(self) -> InMemoryLikelihood:
        first_batch_index = len(self._evaluators) // 2 % _SUBSAMPLE_STRIDE
        subsample = copy.copy(self)
        subsample._evaluators = self._evaluators[first_batch_index::_SUBSAMPLE_STRIDE]
        subsample._last_evaluation = None
        return subsample

    def compute_contributions(self, parameters: np.ndarray) -> LikelihoodContributions:
        coefficients, shared_parameters, parameter_order = self._split_parameters(parameters)
        batch_contributions = [
            evaluator.compute_contributions(coefficients, shared_parameters)
            for evaluator in self._evaluators
        ]
        contributions = LikelihoodContributions(
            *(np.concatenate(arrays, axis=-1) for arrays in zip(*batch_contributions, strict=True))
        )
        return contributions._replace(scores=contributions.scores[parameter_order])

    def compute_scores(self, parameters: np.ndarray) -> np.ndarray:
        contributions = self.compute_contributions(parameters)
        row_scores = np.zeros((len(contributions.scores), len(self._dataset)))
        row_scores[:, contributions.first_row_indices] = contributions.scores
        return SamplingUnits.from_dataset(self._dataset, self._is_clustered).sum_by_unit(row_scores)

    def tabulate_contributions(self, parameters: np.ndarray) -> pd.DataFrame:
        dataset = self._dataset
        contributions = self.compute_contributions(parameters)
        if self._is_clustered and dataset.cluster_codes is not None:
            cluster_order = np.argsort(dataset.cluster_codes[contributions.first_row_indices])
            contributions = contributions.select_units(cluster_order)
            counts_by_censoring_type = {
                kind: np.bincount(dataset.cluster_codes, dataset.record_type_codes == code)
                for code, kind in enumerate(RECORD_TYPES)
            }
            table = pd.DataFrame(counts_by_censoring_type, dataset.cluster_labels).astype(int)
        else:
            table = dataset.tabulate_records()
        return table.assign(
            weight=dataset.row_weights[contributions.first_row_indices],
            log_numerator=contributions.log_numerator,
            log_denominator=contributions.log_denominator,
        )

    def validate_parameters(self, parameters: np.ndarray) -> None:
        coefficient_boundaries = np.cumsum([len(design.matrix) for design in self._designs])
        coefficient_blocks = np.split(parameters, coefficient_boundaries)
        self._family.validate_parameters(
            coefficients @ design.matrix
            for coefficients, design in zip(coefficient_blocks, self._designs, strict=False)
        )

    def map_batches(self, query: BatchQuery, parameters: np.ndarray) -> Iterator[tuple[Batch, Any]]:
        coefficients, shared_parameters, _ = self._split_parameters(parameters)
        return (
            (evaluator.batch, evaluator.evaluate_query(query, coefficients, shared_parameters))
            for evaluator in self._evaluators
        )

    def _split_parameters(
        self, parameters: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return (coefficients, shared parameters, permutation) for the vector `parameters`.

        Coefficients belong to the linear predictors that have covariates. Shared parameters are the
        same in every row. The permutation puts their concatenation in the original order.
        """
        predictor_parameter_count = len(self._coefficient_indices) + len(self._shared_indices)
        dependence_indices = np.arange(predictor_parameter_count, len(parameters))
        shared_indices = np.concatenate([self._shared_indices, dependence_indices])
        parameter_order = np.concatenate([self._coefficient_indices, shared_indices]).argsort()
        return parameters[self._coefficient_indices], parameters[shared_indices], parameter_order
