"""Maximisation by Newton's method with lower bounds and a backtracking line search."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from atrisk.progress import report_status

_MAX_ITERATIONS = 200
_MAX_STEP_HALVINGS = 40
_MAX_STALLED_ITERATIONS = 4
_STEP_TOLERANCE = 1e-7  # for parameters on a scale of about 1
_VALUE_NOISE_TOLERANCE = 1e-5  # the error allowed in an objective computed by quadrature
_MAX_BFGS_INCREASE = 0.1  # further from the maximum, the Hessian changes too fast for updates
_MIN_CURVATURE = 1e-8  # a direction with less curvature is not identified


class Derivatives(NamedTuple):
    """The value, gradient and Hessian of an objective function at one point."""

    value: float
    gradient: np.ndarray
    hessian: np.ndarray

    def is_finite(self) -> bool:
        """Return whether the value, gradient and Hessian are all finite."""
        return math.isfinite(self.value) and bool(
            np.isfinite(self.gradient).all() and np.isfinite(self.hessian).all()
        )

    def add_weighted(self, weight: float, other: Derivatives) -> Derivatives:
        """Return this value, gradient and Hessian plus `weight` times those of `other`."""
        return Derivatives(
            self.value + weight * other.value,
            self.gradient + weight * other.gradient,
            self.hessian + weight * other.hessian,
        )

    def extrapolate(self, step: np.ndarray) -> Derivatives:
        """Return the value, gradient and Hessian at x + `step`, by Taylor expansion about x."""
        gradient = self.gradient + self.hessian @ step
        value = self.value + (self.gradient + gradient) @ step / 2
        return Derivatives(value, gradient, self.hessian)

    def change_basis(self, basis: np.ndarray) -> Derivatives:
        """Return the derivatives with respect to y, where the parameters are `basis @ y`."""
        return Derivatives(self.value, self.gradient @ basis, basis.T @ self.hessian @ basis)


class OptimizeResult(NamedTuple):
    """A local maximum at the parameters `x`, with the objective's value and gradient there."""

    x: np.ndarray
    value: float
    gradient: np.ndarray
    covariance: np.ndarray  # the inverse negative Hessian; 0 for parameters that are not free
    is_free: np.ndarray  # whether each parameter is neither fixed nor at its bound


class OptimizationError(Exception):
    """The optimiser stopped without finding a maximum.

    Attributes:
        x: The last parameters.
        value: The objective at `x`.
        direction: The last search direction, or None if the initial derivatives were not finite.
        is_flat: Whether the objective was constant along `direction` at the initial parameters.
    """

    def __init__(
        self, x: np.ndarray, value: float, direction: np.ndarray | None, is_flat: bool = False
    ) -> None:
        self.x = x
        self.value = value
        self.direction = direction
        self.is_flat = is_flat


class _NewtonStep(NamedTuple):
    """A Newton step, with the eigendecomposition of the negative Hessian of the free parameters."""

    step: np.ndarray
    is_free: np.ndarray
    eigenvalues: np.ndarray  # in ascending order
    eigenvectors: np.ndarray

    def embed_eigenvector(self, index: int) -> np.ndarray:
        """Return the negative Hessian's eigenvector `index`, with 0 for non-free parameters."""
        direction = np.zeros_like(self.step)
        direction[self.is_free] = self.eigenvectors[:, index]
        return direction


@np.errstate(all="ignore")  # a trial step may overflow, and is then rejected
def find_maximum(
    objective: Callable[[np.ndarray], Derivatives],
    x: np.ndarray,
    lower: np.ndarray | float = -np.inf,
    is_fixed: np.ndarray | bool = False,
    objective_scale: float = 1.0,
    is_sign_invariant: np.ndarray | bool = False,
    allows_flat_directions: bool = False,
    has_approximate_hessian: bool = False,
) -> OptimizeResult:
    """Maximise `objective` by Newton's method, starting from `x`.

    Args:
        objective: Returns the value, gradient and Hessian at given parameters.
        x: The initial parameters.
        lower: The lower bound of each parameter.
        is_fixed: Whether each parameter keeps its initial value.
        objective_scale: The scale of the objective, such as the mean weight in a log-likelihood.
        is_sign_invariant: Whether the objective is an even function of each parameter, as it is of
            a standard deviation.
        allows_flat_directions: Whether to ignore directions with negligible gradient and curvature,
            as when the supremum is at infinity. The covariance is then a pseudo-inverse.
        has_approximate_hessian: Whether to refine the Hessian near the maximum by BFGS updates.
            The covariance is then approximate.

    Returns:
        A point with no feasible ascent direction, where the Hessian of the free parameters is
        negative definite.

    Raises:
        OptimizationError: If the search finds no such point.
    """
    current_derivatives = objective(x)
    if not current_derivatives.is_finite():
        raise OptimizationError(x, -np.inf, None)
    sign_invariant_indices = np.flatnonzero(is_sign_invariant).tolist()
    min_curvature = _MIN_CURVATURE * objective_scale
    stalled_iteration_count = 0
    for iteration in range(_MAX_ITERATIONS):
        report_status(f"iteration {iteration + 1}, objective {current_derivatives.value:.6g}")
        is_free = ~(is_fixed | ((x <= lower) & (current_derivatives.gradient <= 0)))
        hessian, squared_parameter_indices = _adjust_hessian_for_squares(
            x, current_derivatives, sign_invariant_indices
        )
        newton_step = _compute_newton_step(
            current_derivatives.gradient,
            hessian,
            is_free,
            x <= lower,
            min_curvature * allows_flat_directions,
        )
        step = newton_step.step

        if iteration == 0 and np.abs(newton_step.eigenvalues).min(initial=np.inf) < min_curvature:
            zero_curvature_direction = newton_step.embed_eigenvector(
                int(np.abs(newton_step.eigenvalues).argmin())
            )
            if abs(current_derivatives.gradient @ zero_curvature_direction) < min_curvature:
                raise OptimizationError(
                    x, current_derivatives.value, zero_curvature_direction, is_flat=True
                )
        predicted_objective_increase = current_derivatives.gradient @ step / objective_scale
        if np.abs(step).max(initial=0) < _STEP_TOLERANCE and predicted_objective_increase < 1e-8:
            if newton_step.eigenvalues.min(initial=np.inf) < min_curvature:
                raise OptimizationError(
                    x, current_derivatives.value, newton_step.embed_eigenvector(0)
                )
            return _build_result(x, current_derivatives, newton_step, lower)

        # Long steps with negligible gain mean that the supremum lies at infinity.
        stalled_iteration_count = (
            stalled_iteration_count + 1 if predicted_objective_increase < 1e-9 else 0
        )
        expects_slow_progress = allows_flat_directions or has_approximate_hessian
        if stalled_iteration_count > _MAX_STALLED_ITERATIONS and not expects_slow_progress:
            break
        trial_points = _generate_trial_points(
            x, step, lower, sign_invariant_indices, squared_parameter_indices
        )
        line_search_result = _run_line_search(objective, x, current_derivatives, trial_points)
        if line_search_result is None:
            break
        next_x, next_derivatives = line_search_result
        if has_approximate_hessian and predicted_objective_increase < _MAX_BFGS_INCREASE:
            next_derivatives = _apply_bfgs_update(current_derivatives, next_derivatives, next_x - x)
        x, current_derivatives = next_x, next_derivatives
    raise OptimizationError(x, current_derivatives.value, step)


def _apply_bfgs_update(
    previous: Derivatives, current: Derivatives, step: np.ndarray
) -> Derivatives:
    """Return `current` with the Hessian of `previous`, updated to match the change in gradient.

    `step` separates their points. If the objective is not concave along it, return `current`.
    """
    gradient_change = current.gradient - previous.gradient
    predicted_change = previous.hessian @ step
    if not (gradient_change @ step < 0 and predicted_change @ step < 0):
        return current
    hessian = previous.hessian + np.outer(gradient_change, gradient_change) / (
        gradient_change @ step
    )
    hessian -= np.outer(predicted_change, predicted_change) / (predicted_change @ step)
    return current._replace(hessian=hessian)


def _adjust_hessian_for_squares(
    x: np.ndarray, derivatives: Derivatives, sign_invariant_indices: list[int]
) -> tuple[np.ndarray, list[int]]:
    """Adjust the Hessian so that Newton's method steps in x[i]**2 for some parameters i.

    The objective, with `derivatives` at `x`, is an even function of the parameters at
    `sign_invariant_indices`. Where it increases away from 0 it has an inflection point, but is
    concave in the square. Return the adjusted Hessian and the indices of the squared parameters.
    """
    hessian = derivatives.hessian.copy()
    squared_parameter_indices = []
    for index in sign_invariant_indices:
        diagonal_correction = derivatives.gradient[index] / x[index]
        if abs(x[index]) > 1e-5 and diagonal_correction > 0.1 * abs(hessian[index, index]):
            hessian[index, index] -= diagonal_correction
            squared_parameter_indices.append(index)
    return hessian, squared_parameter_indices


def _compute_newton_step(
    gradient: np.ndarray,
    hessian: np.ndarray,
    is_free: np.ndarray,
    is_at_bound: np.ndarray,
    flat_tolerance: float,
) -> _NewtonStep:
    """Return the Newton ascent step from `gradient` and `hessian`, in the parameters `is_free`.

    A parameter marked by `is_at_bound` is fixed if the step would take it below its lower bound.
    If `flat_tolerance` is positive, a direction with less gradient and curvature gets an infinite
    eigenvalue, so that it has no step and no variance.
    """
    while True:
        eigenvalues, eigenvectors = np.linalg.eigh(-hessian[is_free][:, is_free])
        # Far from the maximum an eigenvalue can be negative. Its magnitude still scales the step.
        eigenvalue_magnitudes = np.abs(eigenvalues)
        eigenvalue_magnitudes = np.maximum(
            eigenvalue_magnitudes, 1e-15 * eigenvalue_magnitudes.max(initial=0) + 1e-300
        )
        projected_gradient = eigenvectors.T @ gradient[is_free]
        if flat_tolerance:
            tolerance = max(flat_tolerance, 1e-12 * eigenvalue_magnitudes.max(initial=0))
            is_flat = np.maximum(eigenvalue_magnitudes, np.abs(projected_gradient)) < tolerance
            eigenvalues[is_flat] = eigenvalue_magnitudes[is_flat] = np.inf
        step = np.zeros(len(gradient))
        step[is_free] = eigenvectors @ (projected_gradient / eigenvalue_magnitudes)
        would_cross_bound = is_at_bound & (step < 0)
        if not would_cross_bound.any():
            return _NewtonStep(step, is_free, eigenvalues, eigenvectors)
        is_free = is_free & ~would_cross_bound


def _build_result(
    x: np.ndarray, derivatives: Derivatives, newton_step: _NewtonStep, lower: np.ndarray | float
) -> OptimizeResult:
    """Return the optimum reached by the final `newton_step` from `x`, bounded by `lower`.

    The step is so short that the objective is extrapolated from its `derivatives` at `x`.
    """
    covariance = np.zeros_like(derivatives.hessian)
    free_submatrix_index = np.ix_(newton_step.is_free, newton_step.is_free)
    covariance[free_submatrix_index] = (
        newton_step.eigenvectors / newton_step.eigenvalues @ newton_step.eigenvectors.T
    )
    step = np.maximum(x + newton_step.step, lower) - x
    final_derivatives = derivatives.extrapolate(step)
    return OptimizeResult(
        x + step,
        final_derivatives.value,
        final_derivatives.gradient,
        covariance,
        newton_step.is_free,
    )


def _generate_trial_points(
    x: np.ndarray,
    step: np.ndarray,
    lower: np.ndarray | float,
    sign_invariant_indices: list[int],
    squared_parameter_indices: list[int],
) -> Iterator[np.ndarray]:
    """Yield line search points from `x` along `step`, halving it each time, bounded by `lower`.

    The objective is an even function of the parameters at `sign_invariant_indices`, so they are
    kept from stepping far across 0. For those at `squared_parameter_indices`, the Newton step is
    applied to x**2 instead of x.
    """
    # The objective can be very steep at a bound, so only a nearby point may step onto it.
    distance_to_bound = x - lower
    trial_lower_bounds = np.where(distance_to_bound < 1e-3, lower, x - 0.9 * distance_to_bound)
    relative_step_length = (np.abs(step) / (2 + np.abs(x))).max()
    step = step / max(1.0, relative_step_length)
    for halving_count in range(_MAX_STEP_HALVINGS):
        trial_point = np.maximum(x + step / 2**halving_count, trial_lower_bounds)
        for index in sign_invariant_indices:
            trial_to_current_ratio = trial_point[index] / x[index]
            if index in squared_parameter_indices:
                trial_point[index] = x[index] * max(2 * trial_to_current_ratio - 1, 0.01) ** 0.5
            elif (
                abs(x[index]) > 0.1 and trial_to_current_ratio < -0.1
            ):  # by symmetry, crossing 0 gains nothing
                trial_point[index] = 0.1 * x[index]
        yield trial_point


def _run_line_search(
    objective: Callable[[np.ndarray], Derivatives],
    x: np.ndarray,
    current_derivatives: Derivatives,
    trial_points: Iterator[np.ndarray],
) -> tuple[np.ndarray, Derivatives] | None:
    """Return the first of `trial_points` that does not decrease `objective`, with its derivatives.

    The comparison is with `current_derivatives`, evaluated at `x`. Return None if all decrease it.
    """
    for trial_point in trial_points:
        trial_derivatives = objective(trial_point)
        # Near the maximum, a value from quadrature is noisier than the gradients, so a small
        # decrease is accepted if the gradients indicate an increase.
        is_ascent = (current_derivatives.gradient + trial_derivatives.gradient) @ (
            trial_point - x
        ) > 0
        tolerance = (
            1e-13 * (1 + abs(current_derivatives.value)) + _VALUE_NOISE_TOLERANCE * is_ascent
        )
        if (
            trial_derivatives.is_finite()
            and trial_derivatives.value >= current_derivatives.value - tolerance
        ):
            return trial_point, trial_derivatives
    return None
