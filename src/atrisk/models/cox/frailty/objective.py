"""Newton's method for a Cox model with a frailty of known variance.

There is a nuisance parameter for each cluster or each event. Newton steps are solved by conjugate
gradients, so that memory use is linear in the number of parameters.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from atrisk.errors import ConvergenceError
from atrisk.models.cox.frailty.effect_design import EffectDesign
from atrisk.models.cox.partial_likelihood import PartialLikelihood

_MAX_NEWTON_STEP_LENGTH = 3.0
_MAX_NEWTON_ITERATIONS = 200
_MAX_STEP_HALVINGS = 40
_SCALED_GRADIENT_TOLERANCE = 1e-9


class ObjectiveEvaluation(NamedTuple):
    """The value and derivatives of a concave `FrailtyObjective` at one point.

    Attributes:
        parameters: The whitened coefficients, followed by the nuisance parameters.
        theta: The variance parameter of the frailty.
        value: The value of the objective.
        gradient: Its gradient in `parameters`.
        multiply_information: Returns minus the Hessian times a vector.
        preconditioner: An approximation to the diagonal of minus the Hessian.
        log_frailties: By cluster, the offset to use when estimating the baseline hazard.
    """

    parameters: np.ndarray
    theta: float
    value: float
    gradient: np.ndarray
    multiply_information: Callable[[np.ndarray], np.ndarray]
    preconditioner: np.ndarray
    log_frailties: np.ndarray

    def solve_information(self, vector: np.ndarray, tolerance: float) -> np.ndarray:
        """Return the inverse of the information times `vector`, to a relative `tolerance`."""
        shape = len(vector), len(vector)
        information = LinearOperator(shape, self.multiply_information, dtype=float)
        approximate_inverse = LinearOperator(
            shape, lambda residual: residual / self.preconditioner, dtype=float
        )
        solution, exit_code = cg(
            information, vector, rtol=tolerance, M=approximate_inverse, maxiter=2000
        )
        if exit_code:
            raise _build_convergence_error(self.theta)
        return solution

    def compute_covariance_factor(self, coefficient_count: int) -> np.ndarray:
        """Return the Cholesky factor of the covariance of the first `coefficient_count` parameters.

        It treats the frailty variance as known.
        """
        unit_vectors = np.eye(coefficient_count, len(self.parameters))
        solutions = np.empty_like(unit_vectors)
        residuals = unit_vectors.copy()
        for index, unit_vector in enumerate(unit_vectors):
            solutions[index] = self.solve_information(unit_vector, 1e-6)
            residuals[index] -= self.multiply_information(solutions[index])
        # With this correction, the error is of second order in the residuals.
        return np.linalg.cholesky(solutions[:, :coefficient_count].T + solutions @ residuals.T)


class FrailtyObjective(ABC):
    """A frailty model's objective function of the coefficients and nuisance parameters.

    `cluster_codes` holds the cluster of each row of `likelihood`. Each array in `factor_codes` adds
    a coefficient for each of its levels, after those of the covariates.
    """

    def __init__(
        self,
        likelihood: PartialLikelihood,
        cluster_codes: np.ndarray,
        factor_codes: Sequence[np.ndarray] = (),
    ) -> None:
        self.likelihood = likelihood
        self.cluster_codes = cluster_codes
        self.design = EffectDesign(likelihood.design_matrix, factor_codes)
        self.coefficient_count = self.design.coefficient_count
        self.event_counts = self.sum_by_cluster(likelihood.is_event)

    def compute_fixed_predictor(self, coefficients: np.ndarray) -> np.ndarray:
        """Return each row's linear predictor at `coefficients`, with any offset but no frailty."""
        linear_predictor = self.design.multiply(coefficients)
        offset = self.likelihood.offset
        return linear_predictor if offset is None else linear_predictor + offset

    def sum_by_cluster(self, row_values: np.ndarray) -> np.ndarray:
        """Return the sum of `row_values` over each cluster."""
        return np.bincount(self.cluster_codes, row_values)

    @abstractmethod
    def build_initial_values(self, coefficients: np.ndarray) -> np.ndarray:
        """Return initial parameters for `find_maximum`: the optimum at a frailty variance of 0.

        `coefficients` are the estimates of the Cox model without a frailty.
        """

    @abstractmethod
    def evaluate_at(self, parameters: np.ndarray, theta: float) -> ObjectiveEvaluation:
        """Evaluate the objective at `parameters` and the frailty variance `theta`."""

    @abstractmethod
    def compute_loglik(self, maximum: ObjectiveEvaluation) -> float:
        """Return the log partial likelihood integrated over the frailties.

        `maximum` is the result of `find_maximum` at the frailty variance of interest.
        """

    def find_maximum(self, initial_values: np.ndarray, theta: float) -> ObjectiveEvaluation:
        """Maximise the objective from `initial_values`, with the variance fixed at `theta`."""
        return maximise_objective(partial(self.evaluate_at, theta=theta), initial_values)

    def estimate_variance(
        self, coefficients: np.ndarray, covariance: np.ndarray
    ) -> tuple[np.ndarray, float] | None:
        """Return the parameters and the variance at the joint maximum, if there is a direct method.

        `coefficients` and `covariance` are the estimates of the Cox model without a frailty. If the
        result is None, the caller must search the profile likelihood.
        """
        return None

    def differentiate_profile(
        self, maximum: ObjectiveEvaluation
    ) -> tuple[np.ndarray, float] | None:
        """Return two derivatives in the variance at `maximum`, or None without a closed form.

        They are that of the parameters, and minus the second derivative of `compute_loglik`.
        """
        return None


@np.errstate(all="ignore")  # a trial step may overflow, and is then rejected
def maximise_objective(
    evaluate: Callable[[np.ndarray], ObjectiveEvaluation], initial_values: np.ndarray
) -> ObjectiveEvaluation:
    """Maximise the concave function `evaluate` by Newton's method, from `initial_values`."""
    current_evaluation = evaluate(initial_values)
    for _ in range(_MAX_NEWTON_ITERATIONS):
        scaled_gradient = current_evaluation.gradient / current_evaluation.preconditioner
        if np.abs(scaled_gradient).max() < _SCALED_GRADIENT_TOLERANCE:
            return current_evaluation
        newton_step = current_evaluation.solve_information(current_evaluation.gradient, 1e-4)
        step_length = np.abs(newton_step).max()
        newton_step /= max(step_length / _MAX_NEWTON_STEP_LENGTH, 1)
        min_accepted_objective = current_evaluation.value - 1e-11 * abs(current_evaluation.value)
        for halving_count in range(_MAX_STEP_HALVINGS):
            candidate_evaluation = evaluate(
                current_evaluation.parameters + newton_step / 2**halving_count
            )
            if candidate_evaluation.value >= min_accepted_objective:
                current_evaluation = candidate_evaluation
                break
        if step_length < 1e-5:
            return current_evaluation
    raise _build_convergence_error(current_evaluation.theta)


def _build_convergence_error(theta: float) -> ConvergenceError:
    return ConvergenceError(
        f"With a frailty variance of {theta:.3g}, the coefficients have no finite estimate. Use "
        "fewer terms."
    )
