"""Maximisation of a log-likelihood with L1 and L2 penalties, by proximal Newton steps."""

from typing import Protocol

import numpy as np

from atrisk.optimize.lasso_subproblem import LassoSubproblem
from atrisk.optimize.newton import OptimizationError

FINAL_TOLERANCE = 1e-18  # of the squared Newton decrement, per unit of weight
PATH_TOLERANCE = 1e-7
_MAX_ITERATIONS = 150
_MAX_STEP_HALVINGS = 30
_MAX_DECREMENT_RATIO = 0.1  # between iterations; slower convergence recomputes the information
_MIN_DAMPING = 1e-10  # keeps the information of collinear columns positive definite
_MIN_SPARE_COORDINATES = 20


class WideLikelihood(Protocol):
    """A log-likelihood whose full Hessian may be too costly to compute at each step."""

    def compute_first_order(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log-likelihood and its gradient at `x`."""

    def compute_information(self, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Return the negative Hessian at `x` in the sorted coordinates `indices`.

        They include every coordinate that is nonzero or unpenalised.
        """


class ElasticNetSolver:
    """Solves a sequence of penalised problems, each starting from the solution of the last.

    The information is computed for a working set: the nonzero coordinates, and as many again of
    those nearest to becoming nonzero. It is reused while the steps converge quickly. Optimality is
    checked in all coordinates at each step.

    Attributes:
        x: The current coordinates.
        loglik: The unpenalised log-likelihood at `x`.
        gradient: Its gradient.
    """

    def __init__(self, likelihood: WideLikelihood, start: np.ndarray, total_weight: float) -> None:
        """Start at `start`. The objective is `likelihood` divided by `total_weight`."""
        self._likelihood = likelihood
        self._total_weight = total_weight
        self.x = start
        self.loglik, self.gradient = likelihood.compute_first_order(start)
        self._working_indices: np.ndarray = np.empty(0, np.intp)
        self._information: np.ndarray | None = None
        self._subproblem: LassoSubproblem | None = None
        self._damping = _MIN_DAMPING
        self._l2_weights: np.ndarray = np.zeros(len(start))

    @np.errstate(all="ignore")  # a trial step may overflow, and is then rejected
    def maximise(
        self, l1_weights: np.ndarray, l2_weights: np.ndarray, tolerance: float = FINAL_TOLERANCE
    ) -> np.ndarray:
        """Return the maximiser under the penalty `l1_weights @ |x| + l2_weights @ x**2 / 2`.

        The squared Newton decrement there is below `tolerance`. Raise `OptimizationError` if no
        local maximum is found.
        """
        if not np.array_equal(l2_weights, self._l2_weights):
            self._l2_weights = l2_weights
            self._subproblem = None
        previous_decrement = np.inf
        for iteration in range(_MAX_ITERATIONS):
            is_information_current = self._update_working_set(l1_weights)
            trial_x, decrement = self._propose_step(l1_weights)
            is_concave = self._damping == _MIN_DAMPING
            if decrement < tolerance and is_concave and (iteration or decrement < FINAL_TOLERANCE):
                return self.x
            halving_count = self._search_line(trial_x, l1_weights)
            if halving_count is None and is_information_current:
                break
            is_slow = decrement > _MAX_DECREMENT_RATIO * previous_decrement
            if halving_count != 0 or not is_concave or (is_slow and not is_information_current):
                self._information = None
            previous_decrement = decrement
        raise OptimizationError(self.x, self.loglik, None)

    def _update_working_set(self, l1_weights: np.ndarray) -> bool:
        """Recompute the information if it is missing or lacks a coordinate, and return whether."""
        is_active = (self.x != 0) | (l1_weights == 0)
        gradient_ratios = np.abs(self.gradient) / (self._total_weight * l1_weights)
        priorities = np.where(is_active, np.inf, gradient_ratios)
        is_required = priorities > 1
        if (
            self._information is not None
            and is_required[self._working_indices].sum() == is_required.sum()
        ):
            return False
        working_count = 2 * is_required.sum() + _MIN_SPARE_COORDINATES
        self._working_indices = np.sort(np.argsort(-priorities)[:working_count])
        information = self._likelihood.compute_information(self.x, self._working_indices)
        if not np.isfinite(information).all():
            raise OptimizationError(self.x, self.loglik, None)
        self._information = information / self._total_weight
        self._subproblem = None
        self._damping = _MIN_DAMPING
        return True

    def _propose_step(self, l1_weights: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the maximiser of the penalised quadratic model, and its squared decrement."""
        indices = self._working_indices
        working_x = self.x[indices]
        loss_gradient = self._l2_weights * self.x - self.gradient / self._total_weight
        while self._information is not None and self._damping < 1e8:
            if self._subproblem is None:
                hessian = self._information.copy()
                diagonal = hessian.diagonal() + self._l2_weights[indices]
                np.fill_diagonal(hessian, diagonal + self._damping * (np.abs(diagonal) + 1e-20))
                self._subproblem = LassoSubproblem(hessian)
            try:
                minimiser = self._subproblem.minimise(
                    working_x, loss_gradient[indices], l1_weights[indices]
                )
            except np.linalg.LinAlgError:  # a parametric likelihood need not be concave
                self._damping = max(4 * self._damping, 1e-3)
                self._subproblem = None
                continue
            trial_x = self.x.copy()
            trial_x[indices] = minimiser
            step = minimiser - working_x
            return trial_x, float(step @ self._subproblem.hessian @ step)
        raise OptimizationError(self.x, self.loglik, None)

    def _search_line(self, trial_x: np.ndarray, l1_weights: np.ndarray) -> int | None:
        """Move towards `trial_x`, and return the number of halvings, or None if all are worse."""

        def compute_objective(x: np.ndarray, loglik: float) -> float:
            penalty = l1_weights @ np.abs(x) + self._l2_weights @ np.square(x) / 2
            return float(loglik / self._total_weight - penalty)

        objective = compute_objective(self.x, self.loglik)
        min_objective = objective - 1e-12 * (1 + abs(objective))
        for halving_count in range(_MAX_STEP_HALVINGS):
            loglik, gradient = self._likelihood.compute_first_order(trial_x)
            if np.isfinite(gradient).all() and compute_objective(trial_x, loglik) >= min_objective:
                self.x, self.loglik, self.gradient = trial_x, loglik, gradient
                return halving_count
            trial_x = (self.x + trial_x) / 2
        return None
