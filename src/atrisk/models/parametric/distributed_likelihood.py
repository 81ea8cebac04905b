"""A log-likelihood summed over partitions, each of which runs the same code as a fit in memory."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple, NoReturn, Protocol, Self

import numpy as np
import pandas as pd

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ModelError
from atrisk.inference.covariance import compute_matrix_factor
from atrisk.inference.design_matrix import WhitenedDesignMatrix
from atrisk.models.parametric.batch_derivatives import BatchQuery
from atrisk.models.parametric.batches import generate_row_batches
from atrisk.models.parametric.families import RegressionFamily
from atrisk.models.parametric.likelihood import InMemoryLikelihood, RegressionLikelihood
from atrisk.models.parametric.linear_predictors import LinearPredictorSpec
from atrisk.optimize.newton import Derivatives

# A computation on the likelihood of one partition, at a parameter vector.
type PartitionTask[T] = Callable[[InMemoryLikelihood, np.ndarray], T]


class PartitionedDependence(Protocol):
    """A dependence structure whose likelihood can be built for each partition separately."""

    def validate_cluster_constants(self, dataset: SurvivalDataset, /) -> None:
        """Raise `DataError` if a cluster-level covariate varies within a cluster of `dataset`."""

    def build_likelihood(
        self,
        family: RegressionFamily,
        designs: Sequence[WhitenedDesignMatrix],
        dataset: SurvivalDataset,
        /,
    ) -> InMemoryLikelihood:
        """Build the likelihood of the partition `dataset`, with marginal distributions `family`.

        `designs` holds the design matrix of each parameter of `family`.
        """

    def copy_without_rows(self) -> Self:
        """Return a copy that holds no data, and so is cheap to send to workers."""


class WorkerSpec(NamedTuple):
    """Everything that a worker needs to build the likelihood of a partition, except the rows."""

    family: RegressionFamily
    predictors: Sequence[LinearPredictorSpec]
    designs: Sequence[WhitenedDesignMatrix]
    dependence: PartitionedDependence | None = None

    def copy_without_rows(self) -> WorkerSpec:
        """Return a copy that holds no data, and so is cheap to send to workers."""
        return self._replace(
            designs=[design.without_rows() for design in self.designs],
            dependence=None if self.dependence is None else self.dependence.copy_without_rows(),
        )

    def build_likelihood(self, partition: SurvivalDataset) -> InMemoryLikelihood:
        """Build the likelihood of `partition`, with design matrices scaled as for the full data."""
        designs = [
            design.transform_covariates(predictor.build_columns(partition.covariates))
            for design, predictor in zip(self.designs, self.predictors, strict=True)
        ]
        if self.dependence is None:
            return InMemoryLikelihood(
                self.family, designs, partition, generate_row_batches(partition)
            )
        self.dependence.validate_cluster_constants(partition)
        return self.dependence.build_likelihood(self.family, designs, partition)

    def run_task[T](
        self, task: PartitionTask[T], parameters: np.ndarray, partition: SurvivalDataset
    ) -> T:
        """Return the result of `task` on the likelihood of `partition` at `parameters`."""
        return task(self.build_likelihood(partition), parameters)


class DistributedLikelihood(RegressionLikelihood):
    """The log-likelihood of partitioned data. Each evaluation is one pass over the partitions."""

    def __init__(
        self,
        dataset: SurvivalDataset,
        worker_spec: WorkerSpec,
        pilot_likelihood: InMemoryLikelihood,
    ) -> None:
        """Store the partitioned `dataset`, and the `worker_spec` for each partition's likelihood.

        `pilot_likelihood` is the likelihood of the subsample that is held in memory.
        """
        self._dataset = dataset
        self._worker_spec = worker_spec.copy_without_rows()
        self._pilot_likelihood = pilot_likelihood
        self._last_evaluation: tuple[np.ndarray, Derivatives] | None = None

    @property
    def total_weight(self) -> float:
        return self._dataset.data_summary.total_weight

    def __call__(self, parameters: np.ndarray) -> Derivatives:
        if self._last_evaluation is not None:
            last_parameters, last_derivatives = self._last_evaluation
            if np.array_equal(parameters, last_parameters):
                return last_derivatives
        partition_derivatives = self._map_partitions(InMemoryLikelihood.__call__, parameters)
        derivatives = reduce(
            lambda total, addend: total.add_weighted(1, addend), partition_derivatives
        )
        self._last_evaluation = parameters.copy(), derivatives
        return derivatives

    def select_subsample(self) -> InMemoryLikelihood:
        return self._pilot_likelihood

    def compute_contributions(self, parameters: np.ndarray) -> NoReturn:
        raise _build_in_memory_error()

    def compute_scores(self, parameters: np.ndarray) -> np.ndarray:
        """Return a matrix S such that `S @ S.T` sums the score outer products at `parameters`.

        The sum is over all rows or clusters, but S has only a few columns for each partition.
        """
        return np.hstack(self._map_partitions(_compute_compressed_scores, parameters))

    def tabulate_contributions(self, parameters: np.ndarray) -> pd.DataFrame:
        return pd.concat(
            self._map_partitions(InMemoryLikelihood.tabulate_contributions, parameters)
        )

    def validate_parameters(self, parameters: np.ndarray) -> None:
        # A family that keeps the default validation accepts any values, so the pass is skipped.
        family_class = type(self._worker_spec.family)
        if family_class.validate_parameters is not RegressionFamily.validate_parameters:
            self._map_partitions(InMemoryLikelihood.validate_parameters, parameters)

    def map_batches(self, query: BatchQuery, parameters: np.ndarray) -> NoReturn:
        raise _build_in_memory_error()

    def _map_partitions[T](self, task: PartitionTask[T], parameters: np.ndarray) -> list[T]:
        """Return the result of `task` at `parameters` for each partition."""
        return self._dataset.map_partitions(partial(self._worker_spec.run_task, task, parameters))


def _compute_compressed_scores(
    likelihood: InMemoryLikelihood, parameters: np.ndarray
) -> np.ndarray:
    """Return the score matrix S at `parameters`, or one with fewer columns and equal `S @ S.T`."""
    scores = likelihood.compute_scores(parameters)
    parameter_count = len(parameters)
    if scores.shape[1] <= 2 * parameter_count:
        return scores
    # The columns of zeros keep the number of units above the number of parameters.
    padding = np.zeros((parameter_count, parameter_count))
    return np.hstack([compute_matrix_factor(scores @ scores.T), padding])


def _build_in_memory_error() -> ModelError:
    return ModelError(
        "This needs the rows in memory, but the model was fitted to partitioned data. Fit a sample "
        "of the rows as a pandas DataFrame."
    )
