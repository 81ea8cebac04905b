"""A log-likelihood with the constraints under which it is maximised."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from atrisk.optimize.newton import Derivatives, OptimizeResult, find_maximum
from atrisk.optimize.profile import find_coordinate_bound

_MAX_SUBSAMPLE_PASSES = 3
_GRADIENT_PASSES = 2
_MAX_GRADIENT_PASS_STEP = 0.2  # these passes have no line search


class OptimizationProblem(NamedTuple):
    """An objective function to maximise, with bounds and fixed parameters.

    Attributes:
        objective: Returns the value, gradient and Hessian at given parameters.
        lower_bounds: The lower bound of each parameter.
        is_fixed: Whether each parameter keeps its initial value.
        objective_scale: The scale of the objective, which is the mean weight of a row.
        subsample_tolerance: `maximise_with_subsample` stops when both its last step and the
            relative change in the Hessian over that step are below this value.
        is_sign_invariant: Whether the objective is an even function of each parameter.
        allows_flat_directions: Whether the supremum may lie at infinity, as in `find_maximum`.
        has_approximate_hessian: Whether the objective's Hessian needs quasi-Newton updates.
        first_order_objective: Returns the value and gradient alone, if that costs far less.
    """

    objective: Callable[[np.ndarray], Derivatives]
    lower_bounds: np.ndarray
    is_fixed: np.ndarray
    objective_scale: float
    subsample_tolerance: float = 1e-4
    is_sign_invariant: np.ndarray | bool = False
    allows_flat_directions: bool = False
    has_approximate_hessian: bool = False
    first_order_objective: Callable[[np.ndarray], tuple[float, np.ndarray]] | None = None

    def maximise(self, start: np.ndarray, is_held: np.ndarray | bool = False) -> OptimizeResult:
        """Maximise the objective from `start`, also fixing the parameters marked by `is_held`."""
        return find_maximum(
            self.objective,
            start,
            self.lower_bounds,
            self.is_fixed | is_held,
            self.objective_scale,
            self.is_sign_invariant,
            self.allows_flat_directions,
            self.has_approximate_hessian,
        )

    def maximise_with_subsample(
        self,
        subsample_objective: Callable[[np.ndarray], Derivatives],
        full_to_subsample_ratio: float,
        start: np.ndarray,
        compute_gradient: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> OptimizeResult:
        """Maximise the objective from `start`, usually in only two passes over the full data.

        `subsample_objective` is the objective on a subsample of the data. Multiplied by
        `full_to_subsample_ratio`, the ratio of the sample sizes, it must approximate the objective.
        Their difference is closer to quadratic than the objective is, so each pass replaces it by
        its second-order expansion.

        If the objective has a cheap `compute_gradient`, two first-order passes come first, and one
        second-order pass usually suffices.
        """
        subsample_solution = self._with_objective(subsample_objective).maximise(start)
        x = subsample_solution.x
        if compute_gradient is not None:
            covariance = subsample_solution.covariance / full_to_subsample_ratio
            for _ in range(_GRADIENT_PASSES):
                step = covariance @ compute_gradient(x)
                if not np.abs(step).max(initial=0) < _MAX_GRADIENT_PASS_STEP:
                    break
                x = x + step
        for _ in range(_MAX_SUBSAMPLE_PASSES):
            full_data_derivatives = self.objective(x)
            full_minus_subsample = full_data_derivatives.add_weighted(
                -full_to_subsample_ratio, subsample_objective(x)
            )

            def compute_surrogate_objective(y: np.ndarray) -> Derivatives:
                extrapolated_difference = full_minus_subsample.extrapolate(y - x)  # noqa: B023
                return extrapolated_difference.add_weighted(
                    full_to_subsample_ratio, subsample_objective(y)
                )

            solution = self._with_objective(compute_surrogate_objective).maximise(x)
            hessian_change = solution.covariance @ full_data_derivatives.hessian + np.eye(len(x))
            free_submatrix_index = np.ix_(solution.is_free, solution.is_free)
            max_hessian_change = np.abs(hessian_change[free_submatrix_index]).max(initial=0)
            max_step = np.abs(solution.x - x).max(initial=0)
            if max(max_step, max_hessian_change) < self.subsample_tolerance:
                return solution
            x = solution.x
        return self.maximise(x)

    def maximise_with_linear_constraints(
        self, solution: OptimizeResult, constraints: np.ndarray
    ) -> OptimizeResult:
        """Maximise subject to `constraints @ x = 0`, starting near the unconstrained `solution`.

        The result is in transformed coordinates, where each constraint replaces a free parameter.
        """
        transform_matrix = np.eye(len(solution.x))
        is_held = np.zeros(len(solution.x), bool)
        for constraint in constraints / np.abs(constraints).max(1, keepdims=True):
            coefficients = np.linalg.solve(transform_matrix.T, constraint)
            pivot_index = np.abs(coefficients * ~is_held * solution.is_free).argmax()
            transform_matrix[pivot_index] = constraint
            is_held[pivot_index] = True
        start = transform_matrix @ solution.x * ~is_held
        return self._transform_coordinates(transform_matrix).maximise(start, is_held)

    def maximise_with_held_combination(
        self, start: np.ndarray, coefficients: np.ndarray
    ) -> tuple[OptimizeResult, float]:
        """Maximise from `start`, holding `coefficients @ x` at its initial value.

        Return the maximum, whose `x` is in the original coordinates and whose other arrays are not,
        and the derivative of its value with respect to the held combination.
        """
        pivot_index = int(np.abs(coefficients * ~self.is_fixed).argmax())
        transform_matrix = np.eye(len(coefficients))
        transform_matrix[pivot_index] = coefficients / coefficients[pivot_index]
        solution = self._transform_coordinates(transform_matrix).maximise(
            transform_matrix @ start, np.arange(len(start)) == pivot_index
        )
        derivative = float(solution.gradient[pivot_index] / coefficients[pivot_index])
        return solution._replace(x=np.linalg.solve(transform_matrix, solution.x)), derivative

    def find_profile_bound(
        self,
        solution: OptimizeResult,
        coefficients: np.ndarray,
        critical_value: float,
        max_distance: float = np.inf,
    ) -> np.ndarray | None:
        """Return the parameters at the upper profile likelihood limit of `coefficients @ x`.

        `solution` is the maximum, and `critical_value` is the normal quantile of the confidence
        level. `max_distance` is a distance from the estimate, in the parameter with the largest
        coefficient, that is known to be outside the interval. Return None if there is no upper
        limit.
        """
        pivot_index = int(np.abs(coefficients).argmax())
        transform_matrix = np.eye(len(coefficients))
        transform_matrix[pivot_index] = coefficients / coefficients[pivot_index]
        transformed_problem = self._transform_coordinates(transform_matrix)
        endpoint_parameters = find_coordinate_bound(
            objective=transformed_problem.objective,
            maximise=transformed_problem.maximise,
            lower=self.lower_bounds,
            estimate=transform_matrix @ solution.x,
            max_loglik=solution.value,
            index=pivot_index,
            covariances=transform_matrix @ solution.covariance @ transform_matrix[pivot_index],
            sign=np.sign(coefficients[pivot_index]),
            critical_value=critical_value,
            max_distance=max_distance,
        )
        return (
            None
            if endpoint_parameters is None
            else np.linalg.solve(transform_matrix, endpoint_parameters)
        )

    def _with_objective(
        self, objective: Callable[[np.ndarray], Derivatives]
    ) -> OptimizationProblem:
        return self._replace(objective=objective, first_order_objective=None)

    def _transform_coordinates(self, transform: np.ndarray) -> OptimizationProblem:
        """Return this optimisation problem reparameterised as y = `transform @ x`.

        The new problem does not treat the objective as an even function of any parameter.
        """
        inverse_transform = np.linalg.inv(transform)

        def compute_derivatives(y: np.ndarray) -> Derivatives:
            return self.objective(inverse_transform @ y).change_basis(inverse_transform)

        return self._with_objective(compute_derivatives)._replace(is_sign_invariant=False)
