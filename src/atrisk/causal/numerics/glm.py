"""Weighted generalised linear models with canonical links, optimised for many repeated fits.

The information matrix costs as much as several passes over the data, so it is computed once near
the optimum and then updated by BFGS. It is recomputed only when convergence slows.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from atrisk.causal.numerics.arrays import Array
from atrisk.causal.numerics.design_matrix import DesignMatrix
from atrisk.causal.numerics.families import LINEAR, LOGISTIC, Family
from atrisk.causal.numerics.linear_algebra import invert_information
from atrisk.errors import ConvergenceError

# On the Newton decrement per unit weight, which is the squared error before the last step.
DEFAULT_TOLERANCE = 1e-14
SUBSAMPLE_ROW_COUNT = 4000  # gives initial values within a few per cent
SUBSAMPLE_ROWS_PER_COLUMN = 150  # extra rows, for an equally accurate information matrix
RIDGE_PENALTY = 0.1  # the precision of a normal prior on each standardised coefficient
SEPARATION_LOGIT = 18  # a larger absolute logit indicates separation
MAX_ITERATIONS = 200
MAX_STEP_HALVINGS = 60


class GLMSolution(NamedTuple):
    """Maximum likelihood `coefficients`. If `is_separated`, some fitted means tend to 0 or 1."""

    coefficients: Array
    is_separated: bool


@dataclass(eq=False)
class GLM:
    """A fitted generalised linear model, with its design matrix `x`, response `y` and `weights`."""

    family: Family
    x: Array
    y: Array
    weights: Array
    coefficients: Array
    is_separated: bool
    penalty: float = 0.0

    def predict_mean(self, design: DesignMatrix) -> Array:
        """Return the mean response for each row of `design`."""
        return self.family.compute_mean(design.multiply(self.coefficients))

    def predict_logit(self, design: DesignMatrix) -> Array:
        """Return the linear predictor for each row of `design`."""
        return design.multiply(self.coefficients)

    @cached_property
    def fitted_values(self) -> Array:
        """The mean response for each row of `x`."""
        return self.family.compute_mean(self.x @ self.coefficients)

    @cached_property
    def _covariance(self) -> Array:
        information = self.family.compute_information(self.x, self.weights, self.fitted_values)
        return invert_information(_add_ridge(information, self.penalty))

    def compute_response_gradient(self, coefficient_gradient: Array) -> Array:
        """Apply the chain rule from a gradient in the coefficients to one in each response `y`.

        The result is per unit of observation weight.
        """
        coefficient_direction = self._covariance @ coefficient_gradient.ravel()
        return self.x @ coefficient_direction.reshape(self.coefficients.shape)


def fit_glm(
    family: Family,
    x: Array,
    y: Array,
    weights: Array,
    warm_start: GLM | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
) -> GLM:
    """Regress `y` on `x`, whose column 0 is the intercept, starting from the fit `warm_start`.

    Under separation the coefficients diverge, but the fitted means converge to their limits.
    `family` is the response distribution, `weights` are the row weights, and `tolerance` is the
    convergence threshold per unit of weight.
    """
    training_rows = (
        np.flatnonzero(weights) if 2 * np.count_nonzero(weights) < len(weights) else slice(None)
    )
    training_arrays = x[training_rows], y[training_rows], weights[training_rows]
    subsample_stride = len(training_arrays[0]) // SUBSAMPLE_ROW_COUNT
    if warm_start is None and family is not LINEAR and subsample_stride >= 4:
        sample_x, sample_y, sample_weights = (
            np.asfortranarray(array[::subsample_stride]) for array in training_arrays
        )
        warm_start = fit_glm(family, sample_x, sample_y, sample_weights, tolerance=1e-4)
    coefficient_shape = (x.shape[1], *y.shape[1:])
    solution = None
    if warm_start is not None and not warm_start.is_separated:
        initial_values = np.zeros(coefficient_shape)
        # `warm_start` may lack the last columns of `x`.
        initial_values[: len(warm_start.coefficients)] = warm_start.coefficients
        solution = maximise_likelihood(
            family, *training_arrays, initial_values, tolerance=tolerance
        )
    if solution is None:
        initial_values = np.zeros(coefficient_shape)
        initial_values[0] = family.compute_intercept(weights @ y / (weights.sum() or 1))
        solution = maximise_likelihood(
            family, *training_arrays, initial_values, tolerance=tolerance
        )
    if solution is None:
        raise ConvergenceError("The regression did not converge")
    return GLM(family, x, y, weights, *solution)


def fit_logistic_with_ridge_fallback(
    x: Array, y: Array, weights: Array, warm_start: GLM | None, tolerance: float
) -> GLM:
    """Fit a logistic regression of `y` on `x`, with a weak ridge penalty only under separation."""
    null_coefficients = np.zeros(x.shape[1])
    null_coefficients[0] = LOGISTIC.compute_intercept(weights @ y / weights.sum())
    initial_values_and_penalties = [(null_coefficients, 0.0), (null_coefficients, RIDGE_PENALTY)]
    if (
        warm_start is not None
        and warm_start.coefficients.shape == null_coefficients.shape
        and not warm_start.penalty
    ):
        initial_values_and_penalties.insert(0, (warm_start.coefficients, 0.0))
    for initial_values, penalty in initial_values_and_penalties:
        solution = maximise_likelihood(
            LOGISTIC,
            x,
            y,
            weights,
            initial_values,
            tolerance=tolerance,
            penalty=penalty,
            rejects_separation=not penalty,
        )
        if solution is not None:
            return GLM(LOGISTIC, x, y, weights, *solution, penalty)
    raise ConvergenceError("The regression did not converge")


def maximise_likelihood(
    family: Family,
    x: Array,
    y: Array,
    weights: Array,
    initial_values: Array,
    *,
    offset: Array | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
    penalty: float = 0.0,
    rejects_separation: bool = False,
) -> GLMSolution | None:
    """Return the GLM coefficients of `y` on `x`, by quasi-Newton steps from `initial_values`.

    `offset` is added to the linear predictor, and `penalty` is a ridge penalty on the slopes.
    Return None if there is no convergence to `tolerance` or, if `rejects_separation`, as soon as
    separation is detected.
    """
    response_weights = weights if y.ndim == 1 else weights[:, None]

    def evaluate_score(coefficients: Array) -> tuple[Array, Array, Array]:
        """Return the linear predictor, the fitted mean and the score vector at `coefficients`."""
        eta = x @ coefficients if offset is None else x @ coefficients + offset
        mean = family.compute_mean(eta)
        residuals = y - mean
        residuals *= response_weights
        score = (x.T @ residuals).ravel()
        if penalty:
            score[1:] -= penalty * coefficients[1:]
        return eta, mean, score

    def compute_loss(eta: Array, coefficients: Array) -> float:
        ridge_loss = penalty * np.vdot(coefficients[1:], coefficients[1:]) / 2
        cumulant = weights @ family.compute_cumulant(eta)
        return float(cumulant - np.vdot(response_weights * y, eta) + ridge_loss)

    def compute_inverse_hessian(mean: Array, block_stride: int = 1) -> Array:
        information = family.compute_information(x, weights, mean, block_stride)
        return invert_information(_add_ridge(information, penalty))

    coefficients = initial_values
    coefficient_shape = coefficients.shape
    eta, mean, score = evaluate_score(coefficients)
    block_stride = max(len(x) // (SUBSAMPLE_ROWS_PER_COLUMN * x.shape[1] + SUBSAMPLE_ROW_COUNT), 1)
    inverse_hessian = compute_inverse_hessian(mean, block_stride)
    if block_stride > 1 and not inverse_hessian.diagonal().all():
        inverse_hessian = compute_inverse_hessian(mean)  # a subsample cannot establish aliasing
    if coefficients.ravel()[inverse_hessian.diagonal() == 0].any():
        return None  # an aliased column would keep an arbitrary coefficient
    newton_decrement_tolerance = tolerance * weights.sum()
    newton_decrement = np.inf
    for _ in range(MAX_ITERATIONS):
        newton_step = inverse_hessian @ score
        if newton_step @ score > max(0.1 * newton_decrement, newton_decrement_tolerance):
            if rejects_separation and np.abs(eta).max() > SEPARATION_LOGIT:
                return None
            inverse_hessian = compute_inverse_hessian(mean)
            newton_step = inverse_hessian @ score
        newton_decrement = newton_step @ score
        if newton_decrement <= newton_decrement_tolerance:
            is_separated = family is not LINEAR and bool(np.abs(eta).max() > SEPARATION_LOGIT)
            if is_separated and rejects_separation:
                return None
            # The last step has no line search, so it is skipped if a flat direction makes it long.
            final_newton_step = newton_step.reshape(coefficient_shape) * (
                np.abs(newton_step).max() < 0.1
            )
            return GLMSolution(coefficients + final_newton_step, is_separated)
        for _ in range(MAX_STEP_HALVINGS):
            candidate_coefficients = coefficients + newton_step.reshape(coefficient_shape)
            new_eta, new_mean, new_score = evaluate_score(candidate_coefficients)
            # The logarithms in the loss are slow. By convexity, the loss decreased if the
            # directional derivative kept its sign. It also decreased if the derivative is only
            # slightly negative, as the curvature changes no faster than exp(2 |eta|).
            directional_derivative = new_score @ newton_step
            if (
                directional_derivative >= 0
                or -directional_derivative * (1 + 2 * np.abs(new_eta - eta).max())
                < score @ newton_step
            ):
                break
            if compute_loss(new_eta, candidate_coefficients) <= compute_loss(eta, coefficients):
                break
            newton_step /= 2
        inverse_hessian = _apply_bfgs_update(inverse_hessian, newton_step, score - new_score)
        coefficients = coefficients + newton_step.reshape(coefficient_shape)
        eta = new_eta
        mean = new_mean
        score = new_score
    return None


def _apply_bfgs_update(inverse_hessian: Array, step: Array, gradient_change: Array) -> Array:
    """Return the BFGS update of `inverse_hessian` for `step` and its `gradient_change`.

    The matrix is unchanged unless the curvature along `step` is positive.
    """
    curvature = step @ gradient_change
    if not curvature > 0:
        return inverse_hessian
    predicted_step = inverse_hessian @ gradient_change
    bfgs_correction_vector = (
        step * (1 + gradient_change @ predicted_step / curvature) / 2 - predicted_step
    )
    half_update = np.outer(step, bfgs_correction_vector) / curvature
    return inverse_hessian + half_update + half_update.T


def _add_ridge(information: Array, penalty: float) -> Array:
    """Add `penalty` to the diagonal of `information` in place, except for the intercept."""
    if penalty:
        indices = np.arange(1, len(information))
        information[indices, indices] += penalty
    return information
