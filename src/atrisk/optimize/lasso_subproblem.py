"""Minimisation of a quadratic function plus a weighted L1 norm, by an active-set method."""

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

_MAX_INACTIVE_IN_FACTOR = 24
_MIN_UPDATED_SIZE = 100  # a smaller Cholesky factor is cheaper to recompute than to update
_MIN_ADDED_COUNT = 10


class LassoSubproblem:
    """The subproblems of proximal Newton steps that share one `hessian`.

    The Cholesky factor covers a superset of the active coordinates. It is extended when coordinates
    enter, and those that leave are held at 0 by Lagrange multipliers.
    """

    def __init__(self, hessian: np.ndarray) -> None:
        self.hessian = hessian
        self._factor_indices: np.ndarray = np.empty(0, np.intp)
        self._factor: np.ndarray = np.empty((0, 0))

    def minimise(self, x: np.ndarray, gradient: np.ndarray, l1_weights: np.ndarray) -> np.ndarray:
        """Return the minimiser of the quadratic with `gradient` at `x`, plus `l1_weights @ |x|`.

        Raise LinAlgError if the Hessian of the active coordinates is not positive definite.
        """
        is_penalised = l1_weights > 0
        is_stationary = False
        for _ in range(50 + 2 * len(x)):
            is_active = (x != 0) | ~is_penalised
            violations = np.where(is_active, 0, np.abs(gradient) - l1_weights * (1 + 1e-10))
            added_count = min(
                np.count_nonzero(violations > 0), max(_MIN_ADDED_COUNT, is_active.sum() // 4)
            )
            if is_stationary and not added_count:
                break
            is_active[np.argsort(-violations)[:added_count]] = True
            signs = np.where(x != 0, np.sign(x), -np.sign(gradient)) * is_penalised
            subgradient = gradient + l1_weights * signs
            while True:
                step = -self._solve(is_active, subgradient)
                is_infeasible = (x == 0) & (step * signs < 0)
                if not is_infeasible.any():
                    break
                is_active &= ~is_infeasible
            is_crossing = (x + step) * signs < 0
            next_x = x + step
            if is_crossing.any():
                next_x = self._truncate_step(x, step, is_crossing, subgradient)
            elif is_stationary and not next_x[x == 0].any():  # only rounding error remains
                break
            is_stationary = not is_crossing.any()
            gradient = gradient + self.hessian @ (next_x - x)
            x = next_x
        return x

    def _truncate_step(
        self, x: np.ndarray, step: np.ndarray, is_crossing: np.ndarray, subgradient: np.ndarray
    ) -> np.ndarray:
        """Return a point with a lower objective than `x`, at which no coordinate has changed sign.

        It is `x + step` with the coordinates `is_crossing` set to 0 or, if that is worse, the first
        point along `step` at which one is 0. `subgradient` is the gradient in the orthant of `x`.
        """
        crossing_fractions = np.full(len(x), np.inf)
        crossing_fractions[is_crossing] = -x[is_crossing] / step[is_crossing]
        fraction = crossing_fractions.min()
        truncated_change = fraction * (1 - fraction / 2) * (subgradient @ step)
        projected_step = np.where(is_crossing, -x, step)
        projected_change = (subgradient + self.hessian @ projected_step / 2) @ projected_step
        if projected_change < truncated_change:
            return np.where(is_crossing, 0.0, x + step)
        return np.where(crossing_fractions == fraction, 0.0, x + fraction * step)

    def _solve(self, is_active: np.ndarray, right_side: np.ndarray) -> np.ndarray:
        """Solve `hessian @ y = right_side` in the coordinates `is_active`, with 0 elsewhere."""
        solution = np.zeros(len(right_side))
        if not is_active.any():
            return solution
        self._update_factor(is_active)
        indices = self._factor_indices
        inactive_positions = np.flatnonzero(~is_active[indices])
        right_sides = np.zeros((len(indices), 1 + len(inactive_positions)))
        right_sides[:, 0] = np.where(is_active, right_side, 0)[indices]
        right_sides[inactive_positions, 1 + np.arange(len(inactive_positions))] = 1
        solutions = cho_solve((self._factor, True), right_sides, check_finite=False)
        inactive_rows = solutions[inactive_positions]
        multipliers = np.linalg.solve(inactive_rows[:, 1:], inactive_rows[:, 0])
        solution[indices] = solutions[:, 0] - solutions[:, 1:] @ multipliers
        return np.where(is_active, solution, 0.0)

    def _update_factor(self, is_active: np.ndarray) -> None:
        """Make the Cholesky factor cover the coordinates `is_active`."""
        old_indices = self._factor_indices
        old_count = len(old_indices)
        is_new = is_active.copy()
        is_new[old_indices] = False
        new_indices = np.flatnonzero(is_new)
        inactive_count = np.count_nonzero(~is_active[old_indices])
        if not inactive_count and not len(new_indices):
            return
        if old_count < _MIN_UPDATED_SIZE or inactive_count > _MAX_INACTIVE_IN_FACTOR:
            indices = np.flatnonzero(is_active)
            submatrix = self.hessian[indices][:, indices]
            self._factor = cholesky(submatrix, lower=True, check_finite=False)
            self._factor_indices = indices
        elif len(new_indices):
            new_rows = self.hessian[new_indices]
            border = solve_triangular(
                self._factor, new_rows[:, old_indices].T, lower=True, check_finite=False
            )
            schur_complement = new_rows[:, new_indices] - border.T @ border
            factor = np.zeros((old_count + len(new_indices),) * 2, order="F")
            factor[:old_count, :old_count] = self._factor
            factor[old_count:, :old_count] = border.T
            factor[old_count:, old_count:] = np.linalg.cholesky(schur_complement)
            self._factor = factor
            self._factor_indices = np.append(old_indices, new_indices)
