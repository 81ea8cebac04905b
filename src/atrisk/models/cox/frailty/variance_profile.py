"""Profile likelihood inference for the frailty variance of a Cox model."""

import math

import numpy as np
from scipy.optimize import minimize_scalar

from atrisk.core.confidence_level import compute_critical_value
from atrisk.errors import ConvergenceError
from atrisk.models.cox.frailty.objective import FrailtyObjective, ObjectiveEvaluation
from atrisk.optimize.profile import find_profile_crossing

_MIN_SIGMA = 1e-6  # represents the boundary at 0
_SIGMA_GRID = _MIN_SIGMA, 0.4, 1.0, 2.0, 4.0, 8.0
_SIGMA_TOLERANCE = 1e-6


class VarianceProfile:
    """The profile log-likelihood of sigma, the square root of the frailty variance theta."""

    def __init__(
        self, objective: FrailtyObjective, coefficients: np.ndarray, covariance: np.ndarray
    ) -> None:
        """Start from the `coefficients` and `covariance` of the Cox model without a frailty."""
        self._objective = objective
        self._loglik_cache: dict[float, float] = {}
        self._independent_estimates = coefficients, covariance
        self._initial_values = objective.build_initial_values(coefficients)

    def maximise_at(self, sigma: float) -> ObjectiveEvaluation:
        """Return the objective's maximum with the frailty variance fixed at `sigma**2`.

        The search starts from the maximum of the previous call, or at the boundary from the fit
        without a frailty. There the penalty would magnify any remaining log frailty.
        """
        if sigma <= _MIN_SIGMA:
            independent_coefficients, _ = self._independent_estimates
            self._initial_values = self._objective.build_initial_values(independent_coefficients)
        maximum = self._objective.find_maximum(self._initial_values, sigma**2)
        self._initial_values = maximum.parameters
        return maximum

    def compute_loglik(self, sigma: float) -> float:
        """Return the profile log-likelihood at the frailty variance `sigma**2`."""
        if sigma not in self._loglik_cache:
            self._loglik_cache[sigma] = self._objective.compute_loglik(self.maximise_at(sigma))
        return self._loglik_cache[sigma]

    def estimate_sigma(self) -> float:
        """Return the estimate of sigma, the square root of the frailty variance.

        Unless the objective has a direct method, it is the profile likelihood's smallest positive
        local maximiser, or `_MIN_SIGMA` at the boundary.
        """
        if joint_maximum := self._objective.estimate_variance(*self._independent_estimates):
            self._initial_values, theta = joint_maximum
            return math.sqrt(theta)
        for index in range(1, len(_SIGMA_GRID)):
            if self.compute_loglik(_SIGMA_GRID[index]) < self.compute_loglik(
                _SIGMA_GRID[index - 1]
            ):
                break
        else:
            raise ConvergenceError(
                "The data do not determine the frailty's variance. Times within clusters may be "
                "(nearly) identical, as when rows are duplicated."
            )
        sigma_estimate = minimize_scalar(
            lambda sigma: -self.compute_loglik(sigma),
            bounds=(_SIGMA_GRID[max(index - 2, 0)], _SIGMA_GRID[index]),
            options={"xatol": _SIGMA_TOLERANCE},
        ).x
        is_variance_positive = (
            self.compute_loglik(sigma_estimate) > self.compute_loglik(_MIN_SIGMA) + 1e-7
        )
        return float(sigma_estimate) if is_variance_positive else _MIN_SIGMA

    def compute_loadings(self, sigma: float, maximum: ObjectiveEvaluation) -> np.ndarray:
        """Return the change in the coefficients, and then in `sigma`, per standard error of sigma.

        `sigma` is the square root of the estimated frailty variance, and `maximum` the objective's
        maximum there. The result is the last column of a factor F of the joint covariance FF'. It
        is 0 if the variance is estimated as 0.
        """
        objective = self._objective
        if sigma <= _MIN_SIGMA:
            return np.zeros(objective.coefficient_count + 1)
        if profile_derivatives := objective.differentiate_profile(maximum):
            parameter_derivative, information = profile_derivatives
            derivatives = np.append(
                parameter_derivative[: objective.coefficient_count], 0.5 / sigma
            )
            return derivatives / np.sqrt(information) if information > 0 else 0 * derivatives
        sigma_step = min(1e-2, sigma / 2)
        maximum_at_lower_sigma = self.maximise_at(sigma - sigma_step)
        maximum_at_upper_sigma = self.maximise_at(sigma + sigma_step)
        neighbour_loglik_sum = sum(
            map(objective.compute_loglik, (maximum_at_lower_sigma, maximum_at_upper_sigma))
        )
        information = (2 * self.compute_loglik(sigma) - neighbour_loglik_sum) / sigma_step**2
        parameter_changes = maximum_at_upper_sigma.parameters - maximum_at_lower_sigma.parameters
        derivatives = np.append(
            parameter_changes[: objective.coefficient_count] / (2 * sigma_step), 1
        )
        return derivatives / np.sqrt(information) if information > 0 else 0 * derivatives

    def compute_interval(self, sigma_estimate: float) -> np.ndarray:
        """Return the 95% profile likelihood interval for the square root of the frailty variance.

        `sigma_estimate` is the maximum likelihood estimate of that square root.
        """
        loglik_threshold = (
            self.compute_loglik(sigma_estimate) - compute_critical_value(0.95) ** 2 / 2
        )

        def compute_loglik_above_threshold(sigma: float) -> float:
            return self.compute_loglik(sigma) - loglik_threshold

        larger_sigmas = [sigma for sigma in _SIGMA_GRID if sigma > sigma_estimate]
        lower_sigma = find_profile_crossing(
            compute_loglik_above_threshold, sigma_estimate, [_MIN_SIGMA], _SIGMA_TOLERANCE
        )
        upper_sigma = find_profile_crossing(
            compute_loglik_above_threshold, sigma_estimate, larger_sigmas, _SIGMA_TOLERANCE
        )
        return np.array(
            [
                0.0 if lower_sigma is None else lower_sigma,
                np.inf if upper_sigma is None else upper_sigma,
            ]
        )
