"""The base class of dependence within clusters, and the optimisation that its subclasses share."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np

from atrisk.core.confidence_level import CRITICAL_VALUE_95
from atrisk.core.hypothesis_tests import HypothesisTest
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.inference.design_matrix import WhitenedDesignMatrix
from atrisk.models.parametric.dependence import Dependence, FitState, PredictionState
from atrisk.models.parametric.families import RegressionFamily
from atrisk.models.parametric.likelihood import InMemoryLikelihood, RegressionLikelihood
from atrisk.models.parametric.linear_predictors import LinearPredictorSpec
from atrisk.models.parametric.multistart import MultiStartOptimizer
from atrisk.optimize.newton import OptimizationError, OptimizeResult
from atrisk.optimize.problem import OptimizationProblem

BOUNDARY_TOLERANCE = 1e-5  # a standard deviation below this is reported as 0


class ClusteredDependence(Dependence):
    """The base class of within-cluster dependence models: copulas, frailties and random effects.

    Its "coordinates" are its parameters on the optimiser's scale. They are the last entries of the
    optimiser's vector, one for each of `parameter_names`.
    """

    # Each of these two has one value for all the coordinates, or a list with one for each.
    lower_bounds: float | list[float] = -np.inf  # the lower bound
    is_sign_invariant: bool | list[bool] = False  # whether the likelihood is even in the coordinate
    convergence_hint = (
        "Either times within clusters are (nearly) identical, as when rows are duplicated, or too "
        "few clusters have two events."
    )

    def __init__(self, dataset: SurvivalDataset) -> None:
        self.dataset = dataset
        self.levels = list(dataset.cluster_codes_by_level)
        self.validate_cluster_constants(dataset)

    def validate_cluster_constants(self, dataset: SurvivalDataset) -> None:
        """Raise `DataError` if a cluster-level value, such as a weight, varies within a cluster."""
        if dataset.weights is None or dataset.cluster_codes is None:
            return
        cluster_weights = np.empty(dataset.cluster_codes.max() + 1)
        cluster_weights[dataset.cluster_codes] = dataset.weights
        dataset.raise_for_rows(
            dataset.weights != cluster_weights[dataset.cluster_codes],
            "differ in weight from others of their cluster",
            "With a copula or a frailty, a weight is the frequency of a whole cluster.",
            weight=dataset.weights,
        )

    @abstractmethod
    def build_likelihood(
        self,
        family: RegressionFamily,
        designs: Sequence[WhitenedDesignMatrix],
        dataset: SurvivalDataset,
    ) -> InMemoryLikelihood:
        """Return the likelihood of `dataset`, which may be one partition of the training data.

        `family` is the event time distribution, and `designs` holds the design matrices of its
        linear predictors.
        """

    def build_full_likelihood(
        self, optimizer: MultiStartOptimizer, independent_fit: FitState
    ) -> RegressionLikelihood:
        """Return the likelihood with this dependence, over all partitions of the training data.

        `optimizer` supplies the family and design matrices. `independent_fit` is the fit that
        assumes independent rows.
        """
        local_partition_likelihood = self.build_likelihood(
            optimizer.family, optimizer.designs, self.dataset
        )
        return optimizer.extend_to_partitions(local_partition_likelihood, self)

    def copy_without_rows(self) -> Self:
        """Return a copy that holds no training rows, and so is small enough to send to workers."""
        copy_without_dataset = copy.copy(self)
        for attribute in ("dataset", "_optimizer"):
            vars(copy_without_dataset).pop(attribute, None)
        return copy_without_dataset

    @abstractmethod
    def build_initial_coordinates(self) -> np.ndarray:
        """Return the optimiser's starting value for each dependence parameter."""

    def find_nearby_independence(self, coordinates: np.ndarray) -> np.ndarray | None:
        """Return the dependence parameters of the independence model, if `coordinates` is close.

        `coordinates` holds the dependence parameters at which the optimiser failed, and the result
        is None if they are not near independence. This default always returns None.
        """
        return None

    def build_constant_prediction_state(self, sampler: Any) -> PredictionState:
        """Return the `PredictionState` of a dependence whose parameters have no covariates.

        `sampler` is the `ClusterSampler` that draws the dependent clusters.
        """
        predictors = [
            LinearPredictorSpec.build_intercept_only(name) for name in self.parameter_names
        ]
        return PredictionState(sampler, predictors, np.eye(len(predictors)))

    def select_coordinates(self, full_vector: np.ndarray) -> np.ndarray:
        """Return the entries of `full_vector` that belong to the dependence parameters.

        `full_vector` has one entry per model parameter, with the dependence parameters last.
        """
        return full_vector[len(full_vector) - len(self.parameter_names) :]

    def build_problem(
        self, optimizer: MultiStartOptimizer, likelihood: RegressionLikelihood
    ) -> OptimizationProblem:
        """Return the problem of maximising `likelihood` within this dependence's bounds."""
        lower_bounds = np.full(len(self.parameter_names), self.lower_bounds)
        problem = optimizer.build_problem(likelihood, lower_bounds.tolist())
        is_sign_invariant = np.append(
            np.zeros(optimizer.coefficient_boundaries[-1], bool),
            np.full(len(self.parameter_names), self.is_sign_invariant),
        )
        return problem._replace(is_sign_invariant=is_sign_invariant)

    def maximise_likelihood(
        self, optimizer: MultiStartOptimizer, independent_fit: FitState
    ) -> FitState:
        """Fit the marginal and the dependence parameters jointly, and return the fitted state.

        `optimizer` starts from `independent_fit`, the fit that assumes independent rows.
        """
        likelihood = self.build_full_likelihood(optimizer, independent_fit)
        problem = self.build_problem(optimizer, likelihood)
        independent_solution = independent_fit.solution
        initial_values = np.append(independent_solution.x, self.build_initial_coordinates())

        solution = None
        subsample = likelihood.select_subsample()
        full_to_subsample_ratio = likelihood.total_weight / subsample.total_weight
        if full_to_subsample_ratio > 3 and subsample.total_weight > 1000 * problem.objective_scale:
            with suppress(OptimizationError):
                subsample_objective = self.build_problem(optimizer, subsample).objective
                solution = problem.maximise_with_subsample(
                    subsample_objective, full_to_subsample_ratio, initial_values
                )
        try:
            solution = solution or problem.maximise(initial_values)
        except OptimizationError as optimization_error:
            independence_coordinates = self.find_nearby_independence(
                self.select_coordinates(optimization_error.x)
            )
            improves_on_independence = optimization_error.value > independent_solution.value + 1e-4
            if (
                independence_coordinates is None
                or optimization_error.direction is None
                or improves_on_independence
            ):
                raise
            is_fixed = np.arange(len(optimization_error.x)) >= len(independent_fit.parameters)
            independence_parameters = np.append(independent_solution.x, independence_coordinates)
            solution = problem.maximise(independence_parameters, is_fixed)

        parameters = optimizer.reparameterization.with_extra_parameters(
            len(self.parameter_names)
        ).to_parameters(solution.x)
        loglik_gain = solution.value - independent_solution.value
        return FitState(likelihood, problem, solution, parameters, loglik_gain)

    def compute_independence_test(
        self, state: FitState, is_null_on_boundary: bool = True
    ) -> HypothesisTest:
        """Return the likelihood ratio test of the fit in `state` against independent rows.

        `is_null_on_boundary` is true if independence is on the boundary of the parameter space.
        """
        return HypothesisTest.from_chi_squared(
            "Against independence",
            2 * state.loglik_gain,
            len(self.parameter_names),
            is_null_on_boundary,
        )


def profile_standard_deviation_interval(
    problem: OptimizationProblem,
    solution: OptimizeResult,
    index: int,
    unidentified_count: int = 0,
    loglik_at_zero: float | None = None,
) -> np.ndarray:
    """Return the 95% profile likelihood interval for the absolute value of `solution.x[index]`.

    The likelihood of `problem` must be even in that parameter. The next `unidentified_count`
    parameters are not identified when it is 0. `loglik_at_zero` is the maximum there, if it is
    known. A bound is NaN if its optimisation fails.
    """
    indices = np.arange(len(solution.x))
    absolute_estimate = abs(solution.x[index])
    direction_away_from_zero = np.copysign(indices == index, solution.x[index])

    if loglik_at_zero is None:
        is_fixed = np.isin(indices, index + np.arange(1 + unidentified_count))
        initial_values = np.where(is_fixed, 1e-7, solution.x)
        initial_values[index + 1 :] += 0.3 * ~is_fixed[index + 1 :]  # avoids a saddle point at 0
        try:
            loglik_at_zero = problem.maximise(initial_values, is_fixed).value
        except OptimizationError as optimization_error:
            loglik_at_zero = optimization_error.value

    def find_profile_bound(direction: np.ndarray, max_distance: float, default: float) -> float:
        try:
            parameters_at_bound = problem.find_profile_bound(
                solution, direction, CRITICAL_VALUE_95, max_distance
            )
        except OptimizationError:
            return np.nan
        return default if parameters_at_bound is None else abs(parameters_at_bound[index])

    interval_includes_zero = (
        solution.value - loglik_at_zero <= CRITICAL_VALUE_95 * CRITICAL_VALUE_95 / 2
    )
    lower_bound = (
        0.0
        if interval_includes_zero
        else find_profile_bound(-direction_away_from_zero, absolute_estimate, 0.0)
    )
    return np.array([lower_bound, find_profile_bound(direction_away_from_zero, np.inf, np.inf)])
