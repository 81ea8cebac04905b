"""The profile likelihood of the copula parameter theta between event and dropout.

The profile can be flat or multimodal, so it is scanned on a grid before any maximum is accepted.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from atrisk.copulas.stirling_kernel import StirlingKernel
from atrisk.core.confidence_level import CRITICAL_VALUE_95
from atrisk.models.clustered.copula_parameterization import (
    CopulaParameterization,
    compute_node_parameters,
)
from atrisk.nonparametric.censoring_families import MAX_TAU, convert_tau_to_theta, get_min_tau
from atrisk.optimize.newton import OptimizationError, OptimizeResult
from atrisk.optimize.problem import OptimizationProblem
from atrisk.optimize.profile import find_profile_crossing

# In order of distance from independence on each side, so that each fit initialises the next.
_TAU_GRID = (0.0, 0.2, 0.4, 0.6, 0.8, -0.2, -0.4, -0.6, -0.8)
_MAX_LOGLIK_DEFICIT = 6.0  # a local maximum of the grid further below the highest is ignored
_MIN_LOGLIK_EXCESS = -1e3  # keeps the root finder's function finite
_THETA_TOLERANCE = 1e-4


class ThetaProfile:
    """The profile log-likelihood of theta, with a cache of the points evaluated.

    Attributes:
        problem: The joint likelihood, whose last parameter is theta.
        copula: The copula family.
        loglik_scale: The unit of log-likelihood differences: 1, unless there are sampling weights.
        theta_mask: Whether each parameter is theta.
    """

    def __init__(
        self,
        problem: OptimizationProblem,
        independence_parameters: np.ndarray,
        copula: type[StirlingKernel],
        loglik_scale: float,
    ) -> None:
        parameter_count = len(independence_parameters)
        self.problem = problem
        self.copula = copula
        self.loglik_scale = loglik_scale
        self.theta_mask = np.arange(parameter_count) == parameter_count - 1
        self._loglik_by_theta: dict[float, float] = {}
        self._parameters_by_theta = {float(independence_parameters[-1]): independence_parameters}
        self._theta_grid = [
            convert_tau_to_theta(copula, tau) for tau in _TAU_GRID if tau >= get_min_tau(copula)
        ]

    @property
    def max_loglik(self) -> float:
        """The highest log-likelihood among the points evaluated."""
        return max(self._loglik_by_theta.values())

    def compute_threshold(self, max_loglik: float) -> float:
        """Return the log-likelihood cutoff for a 95% interval, given the maximum `max_loglik`."""
        return max_loglik - CRITICAL_VALUE_95 * CRITICAL_VALUE_95 / 2 * self.loglik_scale

    def list_thetas_above(self, threshold: float) -> list[float]:
        """Return the sorted, cached copula parameters whose log-likelihood reaches `threshold`."""
        logliks = self._loglik_by_theta
        return sorted(theta for theta, loglik in logliks.items() if loglik >= threshold)

    def maximise_at_theta(self, theta: float) -> OptimizeResult:
        """Return and cache the maximum likelihood fit with the copula parameter fixed at `theta`.

        The grid points between independence and `theta` are fitted first, so that the solution
        stays on the branch of local maxima that starts at independence.
        """
        independence_theta = self._theta_grid[0]
        for grid_theta in self._theta_grid:
            if min(independence_theta, theta) < grid_theta < max(independence_theta, theta):
                self._compute_loglik(grid_theta)
        nearest_theta = min(
            self._parameters_by_theta, key=lambda cached_theta: abs(cached_theta - theta)
        )
        initial_values = np.append(self._parameters_by_theta[nearest_theta][:-1], theta)
        solution = self.problem.maximise(initial_values, self.theta_mask)
        self._cache_solution(solution)
        return solution

    def find_maxima(self) -> list[OptimizeResult]:
        """Return the optimiser's results over all parameters, one for each converged run.

        A run starts at each local maximum of the profile on a grid of the copula parameter.
        """
        maxima = []
        for initial_values in self._find_grid_maxima():
            try:
                solution = self.problem.maximise(initial_values)
            except OptimizationError as failure:
                self._loglik_by_theta.setdefault(float(failure.x[-1]), failure.value)
            else:
                self._cache_solution(solution)
                maxima.append(solution)
        return maxima

    def find_maxima_from_subsample(
        self, subsample_profile: ThetaProfile, stride: int
    ) -> tuple[list[OptimizeResult], bool]:
        """Return (local maxima of the likelihood of all rows, whether any optimisation failed).

        The runs start from the peaks of `subsample_profile`, which uses every `stride`-th row.
        """
        maxima = []
        has_failed_optimisation = False
        for initial_values in subsample_profile._find_grid_maxima():
            try:
                solution = self.problem.maximise_with_subsample(
                    subsample_profile.problem.objective, stride, initial_values
                )
            except OptimizationError:
                has_failed_optimisation = True
            else:
                self._cache_solution(solution)
                maxima.append(solution)
        return maxima, has_failed_optimisation

    def find_tau_interval(self, threshold: float, wald_half_width: float) -> np.ndarray:
        """Return the two Kendall's taus at which the profile log-likelihood is `threshold`.

        `wald_half_width`, half the Wald interval of the copula parameter, sets the first step of
        each search. If the profile stays above `threshold`, the endpoint is tau's bound: -1, 0 or
        1.
        """

        def compute_loglik_above_threshold(theta: float) -> float:
            scaled_loglik_difference = (self._compute_loglik(theta) - threshold) / self.loglik_scale
            return max(scaled_loglik_difference, _MIN_LOGLIK_EXCESS)

        first_theta_step = 1.2 * wald_half_width or 0.5
        tau_endpoints = []
        for direction, tau_bound in ((-1, get_min_tau(self.copula)), (1, MAX_TAU)):
            thetas_above_threshold = self.list_thetas_above(threshold)
            start = thetas_above_threshold[-1] if direction > 0 else thetas_above_threshold[0]
            theta_bound = convert_tau_to_theta(self.copula, tau_bound)
            bracketing_thetas = _generate_doubling_steps(
                start, theta_bound, direction, first_theta_step
            )
            theta = find_profile_crossing(
                compute_loglik_above_threshold, start, bracketing_thetas, _THETA_TOLERANCE
            )
            if theta is None:
                tau_endpoints.append(np.sign(tau_bound))
            else:
                (tau,), _ = compute_taus(self.copula, [theta])
                tau_endpoints.append(tau)
        return np.array(tau_endpoints)

    def _cache_solution(self, solution: OptimizeResult) -> None:
        theta = float(solution.x[-1])
        self._parameters_by_theta[theta] = solution.x
        self._loglik_by_theta[theta] = solution.value

    def _compute_loglik(self, theta: float) -> float:
        """Return the profile log-likelihood at `theta`.

        If the optimisation fails, this is the log-likelihood at which it stopped.
        """
        if theta not in self._loglik_by_theta:
            try:
                self.maximise_at_theta(theta)
            except OptimizationError as failure:
                self._loglik_by_theta[theta] = failure.value
        return self._loglik_by_theta[theta]

    def _find_grid_maxima(self) -> list[np.ndarray]:
        """Return the parameter vectors at the profile's local maxima on the copula parameter grid.

        A local maximum far below the highest is omitted.
        """
        loglik_by_theta = {theta: self._compute_loglik(theta) for theta in self._theta_grid}
        thetas = sorted(loglik_by_theta)
        logliks = np.array([-np.inf, *(loglik_by_theta[theta] for theta in thetas), -np.inf])
        threshold = logliks.max() - _MAX_LOGLIK_DEFICIT * self.loglik_scale
        neighbour_logliks = np.maximum(logliks[:-2], logliks[2:])
        maximum_mask = logliks[1:-1] >= neighbour_logliks.clip(threshold)
        return [
            self._parameters_by_theta[theta]
            for theta, is_maximum in zip(thetas, maximum_mask, strict=True)
            if is_maximum and theta in self._parameters_by_theta
        ]


def _generate_doubling_steps(
    start: float, bound: float, direction: int, step: float
) -> Iterator[float]:
    """Yield values from `start` to `bound` in `direction` (1 or -1), doubling `step` each time."""
    current_value = start
    while direction * (bound - current_value) > 0:
        distance = abs(bound - current_value)
        next_value = current_value + direction * min(step, distance)
        yield next_value
        current_value = bound if step >= distance else next_value
        step *= 2


def compute_taus(copula: type[StirlingKernel], thetas: Sequence[float]) -> np.ndarray:
    """Return Kendall's tau of `copula` at each parameter value in `thetas`, and its derivative.

    The result has shape (2, len(thetas)), with the derivatives in theta second.
    """
    parameterization = CopulaParameterization(copula)
    taus_and_derivatives = []
    for theta in thetas:
        coordinates = np.array([theta - copula.independence])
        node_parameters, jacobians = compute_node_parameters(
            parameterization, np.eye(1), coordinates
        )
        taus_and_derivatives.append((node_parameters[0, -1], jacobians[0, -1, 0]))
    return np.transpose(taus_and_derivatives)
