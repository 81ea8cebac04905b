"""Likelihood-ratio confidence bounds for a quantile, the mean or the reliability at a time."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from atrisk.data.covariates import Covariates
from atrisk.errors import ConvergenceError, ModelError
from atrisk.models.parametric.curve_summaries import compute_log_means, solve_log_times
from atrisk.models.parametric.curves import RowCurves
from atrisk.models.reliability.likelihood_surface import LikelihoodSurface
from atrisk.models.reliability.quantities import LifeQuantity
from atrisk.optimize.newton import Derivatives, OptimizationError
from atrisk.optimize.profile import find_profile_crossing

_DIFFERENCE_STEP = 1e-4  # in standard errors of a linear predictor
_CONSTRAINT_TOLERANCE = 1e-5  # in standard errors of the constraint
_INITIAL_PENALTY = 100.0  # relative to the reciprocal of the constraint's variance
_MAX_MULTIPLIER_UPDATES = 12
_MAX_SEARCH_DISTANCE = 100.0  # on a log scale; a more distant bound is infinite
_MIN_ADJUSTED_ROOT = 0.02  # the adjustment is 0/0 at the estimate


class ConstrainedMaximum(NamedTuple):
    """The maximum likelihood at the coordinates `x`, given the value of a life quantity."""

    x: np.ndarray
    loglik: float
    multiplier: float  # the Lagrange multiplier of the constraint


class QuantityProfile:
    """The profile likelihood of one `LifeQuantity` for one row of covariates, on its link scale."""

    def __init__(
        self,
        surface: LikelihoodSurface,
        covariates: Covariates,
        quantity: LifeQuantity,
        estimate: float,
    ) -> None:
        """Prepare to profile `quantity`, whose maximum likelihood estimate is `estimate`."""
        self._surface = surface
        self._quantity = quantity
        self._estimate = estimate
        curves, jacobians = surface.linearise_curves(covariates)
        self._fitted_predictors = curves.linear_predictors[:, 0]
        self._jacobian = jacobians[:, 0]
        solution = surface.solution
        predictor_variances = np.diag(self._jacobian @ solution.covariance @ self._jacobian.T)
        self._steps = _DIFFERENCE_STEP * np.sqrt(np.maximum(predictor_variances, 1e-60))
        self._maxima = {estimate: ConstrainedMaximum(solution.x, solution.value, 0.0)}
        if quantity.kind == "mean":
            with np.errstate(divide="ignore"):
                self._log_median = solve_log_times(curves, np.zeros(1, int), np.log([2.0]))

    def find_bound(self, normal_quantile: float, standard_error: float, is_adjusted: bool) -> float:
        """Return the value at which `compute_signed_root` equals `normal_quantile`.

        The search starts from the Wald bound for `standard_error`. Raises `ConvergenceError` if
        the likelihood has no constrained maximum near the bound.
        """

        @cache
        def compute_root_excess(value: float) -> float:
            return self.compute_signed_root(value, is_adjusted) - normal_quantile

        start = self._estimate - np.clip(normal_quantile * standard_error, -1, 1)
        direction = 1.0 if compute_root_excess(start) > 0 else -1.0

        def generate_trial_values() -> Iterator[float]:
            step = 0.4 * min(standard_error, 1.0)
            value = start
            while abs(value - self._estimate) < _MAX_SEARCH_DISTANCE:
                value += direction * step
                step *= 1.6
                yield value

        bound = find_profile_crossing(
            lambda value: direction * compute_root_excess(value),
            start,
            generate_trial_values(),
            1e-5 * standard_error,
        )
        return direction * np.inf if bound is None else bound

    @np.errstate(all="ignore")
    def compute_signed_root(self, value: float, is_adjusted: bool) -> float:
        """Return the signed root r of the likelihood ratio statistic for the link-scale `value`.

        If `is_adjusted`, return r* of Barndorff-Nielsen (1986), which is closer to standard normal
        in small samples. Both decrease in `value`.
        """
        maximum = self._maximise_given(value)
        loglik_drop = self._surface.solution.value - maximum.loglik
        if loglik_drop < -1e-4:
            raise ConvergenceError("The likelihood has a higher local maximum near the bound.")
        root = float(np.sign(self._estimate - value) * np.sqrt(2 * max(loglik_drop, 0)))
        if not is_adjusted:
            return root
        if abs(root) < _MIN_ADJUSTED_ROOT:
            constraint = self._evaluate_constraint(maximum.x, value)
            nearby_value = self._estimate + 0.1 * self._compute_value_scale(constraint, value)
            nearby_maximum = self._maximise_given(nearby_value)
            nearby_root = self.compute_signed_root(nearby_value, is_adjusted=False)
            return root + self._compute_adjustment(nearby_maximum, nearby_value, nearby_root)
        return root + self._compute_adjustment(maximum, value, root)

    def _compute_value_scale(self, constraint: Derivatives, value: float) -> float:
        """Return the standard error of the quantity, from its `constraint` at `value`."""
        x = self._maxima[value].x
        value_derivative = (
            self._evaluate_constraint(x, value + 1e-6).value - constraint.value
        ) / 1e-6
        return float(np.sqrt(self._compute_variance(constraint)) / abs(value_derivative))

    def _compute_variance(self, constraint: Derivatives) -> float:
        covariance = self._surface.solution.covariance
        return float(constraint.gradient @ covariance @ constraint.gradient)

    def _evaluate_constraint(self, x: np.ndarray, value: float) -> Derivatives:
        """Return a function of the coordinates `x` that is 0 where the quantity equals `value`.

        Its Hessian is a finite difference of exact gradients in the few linear predictors.
        """
        predictors = self._fitted_predictors + self._jacobian @ (x - self._surface.solution.x)
        shifts = np.column_stack([np.zeros_like(self._steps), np.diag(self._steps)])
        curve_count = shifts.shape[1]
        family = self._surface.predictor.family
        curves = RowCurves(family, predictors[:, None] + shifts, np.zeros(curve_count))
        kind, point = self._quantity
        if kind == "mean":
            kink_times = family.list_kink_times(curves.linear_predictors)
            try:
                log_values, gradients = compute_log_means(
                    curves, kink_times, self._log_median.repeat(curve_count)
                )
            except ModelError:  # the line search rejects a point whose mean cannot be computed
                return Derivatives(np.nan, x * np.nan, np.outer(x, x) * np.nan)
            target = value
        else:
            time = np.exp(value) if kind == "quantile" else point
            target = np.log(-np.log1p(-point)) if kind == "quantile" else value
            log_values, gradients = curves.evaluate(
                np.arange(curve_count), np.full(curve_count, time)
            )
        hessian = (gradients[1:] - gradients[0]) / self._steps[:, None]
        derivatives = Derivatives(log_values[0] - target, gradients[0], (hessian + hessian.T) / 2)
        return derivatives.change_basis(self._jacobian)

    def _maximise_given(self, value: float) -> ConstrainedMaximum:
        """Return the maximum with the quantity held at `value`, by an augmented Lagrangian."""
        if value in self._maxima:
            return self._maxima[value]
        problem = self._surface.problem
        x, _, multiplier = self._maxima[min(self._maxima, key=lambda other: abs(other - value))]
        variance = self._compute_variance(self._evaluate_constraint(x, value))
        penalty = _INITIAL_PENALTY / np.float64(variance)

        def compute_lagrangian(x: np.ndarray) -> Derivatives:
            constraint = self._evaluate_constraint(x, value)
            error, gradient, hessian = constraint
            squared_error = Derivatives(
                error**2 / 2, error * gradient, error * hessian + np.outer(gradient, gradient)
            )
            lagrangian = problem.objective(x).add_weighted(-multiplier, constraint)
            return lagrangian.add_weighted(-penalty, squared_error)

        for _ in range(_MAX_MULTIPLIER_UPDATES):
            try:
                solution = problem._replace(objective=compute_lagrangian).maximise(x)
            except OptimizationError:
                break
            x = solution.x
            error = self._evaluate_constraint(x, value).value
            multiplier += penalty * error
            if abs(error) < _CONSTRAINT_TOLERANCE * np.sqrt(variance):
                self._maxima[value] = ConstrainedMaximum(x, solution.value, multiplier)
                return self._maxima[value]
            penalty *= 4
        raise ConvergenceError("The likelihood has no constrained maximum near the bound.")

    def _compute_adjustment(self, maximum: ConstrainedMaximum, value: float, root: float) -> float:
        """Return r* - r = log(u / r) / r, for the signed `root` r at the `maximum` given `value`.

        u is the standardised change in the canonical parameter (Fraser, Reid and Wu 1999).
        """
        surface = self._surface
        solution = surface.solution
        is_free = solution.is_free
        free_submatrix_index = np.ix_(is_free, is_free)
        fitted_canonical, fitted_jacobian = surface.compute_canonical_parameter(solution.x)
        canonical, jacobian = surface.compute_canonical_parameter(maximum.x)
        fitted_jacobian = fitted_jacobian[free_submatrix_index]

        constraint = self._evaluate_constraint(maximum.x, value)
        lagrangian = surface.problem.objective(maximum.x).add_weighted(
            -maximum.multiplier, constraint
        )
        _, _, right_singular_vectors = np.linalg.svd(constraint.gradient[None, is_free])
        tangents: np.ndarray = right_singular_vectors[1:].T  # the directions of nuisance parameters
        nuisance_information = -tangents.T @ lagrangian.hessian[free_submatrix_index] @ tangents
        canonical_changes = np.column_stack(
            [(fitted_canonical - canonical)[is_free], jacobian[free_submatrix_index] @ tangents]
        )
        log_determinants = [
            np.linalg.slogdet(matrix).logabsdet
            for matrix in (
                canonical_changes,
                fitted_jacobian,
                solution.covariance[free_submatrix_index],
                nuisance_information,
            )
        ]
        log_u = np.array([1, -1, -0.5, -0.5]) @ log_determinants
        if not (np.isfinite(log_u) and np.linalg.cond(fitted_jacobian) < 1e12):
            raise ConvergenceError("There are too few distinct rows to adjust the statistic.")
        return float((log_u - np.log(abs(root))) / root)
