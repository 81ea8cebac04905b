"""The interface through which a dependence structure extends a parametric fit."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from atrisk.inference.dependence import DependenceSummary
from atrisk.models.parametric.cluster_sampler import ClusterSampler
from atrisk.models.parametric.likelihood import RegressionLikelihood
from atrisk.models.parametric.linear_predictors import LinearPredictorSpec
from atrisk.models.parametric.multistart import MultiStartOptimizer
from atrisk.optimize.newton import OptimizeResult
from atrisk.optimize.problem import OptimizationProblem


class FitState(NamedTuple):
    """A likelihood, its optimisation problem, and the maximum likelihood estimate."""

    likelihood: RegressionLikelihood
    problem: OptimizationProblem
    solution: OptimizeResult  # in the coordinates of `problem`
    parameters: np.ndarray  # the same maximum, in the parameters that `likelihood` takes
    loglik_gain: float  # the increase in log-likelihood over the model with independent rows


class PredictionState(NamedTuple):
    """The part of a dependence structure that prediction and simulation need."""

    cluster_sampler: ClusterSampler | None
    predictor_specs: Sequence[LinearPredictorSpec]  # these follow the predictors of the family
    # Maps the dependence coordinates to the coefficients of `predictor_specs`.
    coefficient_map: np.ndarray


class Dependence(ABC):
    """A copula or a random effect that is fitted together with a parametric family."""

    title: str
    parameter_names: list[str]  # of its parameters, as they are reported
    levels: list[str]  # the cluster columns, outermost first
    convergence_hint: str  # ends the error message if the data do not determine its parameters

    @abstractmethod
    def maximise_likelihood(
        self, optimizer: MultiStartOptimizer, independent_fit: FitState, /
    ) -> FitState:
        """Return the joint fit of the event time distribution and the dependence parameters.

        It starts from `independent_fit`, which `optimizer` found with the rows independent.
        """

    @abstractmethod
    def to_reported_parameters(self, coordinates: np.ndarray, /) -> tuple[np.ndarray, np.ndarray]:
        """Convert the optimiser's `coordinates` to the dependence parameters that a fit reports.

        Returns those parameters, and their Jacobian with respect to `coordinates`.
        """

    @abstractmethod
    def build_summary(
        self, fit_state: FitState, covariance_factor: np.ndarray, /
    ) -> DependenceSummary:
        """Return the summary of the copula or random effect estimated in `fit_state`.

        `covariance_factor` is a square root of the covariance of the dependence parameters, with a
        row for each, in the optimiser's coordinates.
        """

    @abstractmethod
    def build_prediction_state(self) -> PredictionState:
        """Return the cluster sampler and linear predictors that prediction and simulation need."""
