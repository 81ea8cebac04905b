"""The nonparametric maximum likelihood estimate (NPMLE) of the hazards of disjoint intervals.

A row survives some intervals and then fails within a range of them, so the log-likelihood is

    sum over ranges of weight * log(1 - exp(-the range's total hazard))  -  exposure . hazard.

Right truncation adds ranges of negative weight. Without it the function is concave. With respect to
the cumulative hazards, its negative Hessian is the Laplacian of the graph whose edges are the
ranges.
"""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, sparse
from scipy.optimize import isotonic_regression
from scipy.sparse.linalg import LinearOperator, cg

from atrisk.errors import ConvergenceError
from atrisk.nonparametric.range_sums import sum_covering_ranges, sum_covering_ranges_accurately

PIVOT_TOLERANCE = 1e-10  # a smaller ratio of pivot to diagonal entry marks a singular matrix
_MAX_CHOLESKY_OPERATIONS = 1e8  # above this, conjugate gradients are faster
_MAX_ITERATIONS = 500
_MAX_STEP_HALVINGS = 30
_GRADIENT_TOLERANCE = 1e-9  # relative to the exposure


class HazardLikelihood(NamedTuple):
    """The nonparametric log-likelihood, as a function of each Turnbull interval's hazard."""

    exposure: np.ndarray  # for each interval, the weight of the rows known to survive it
    range_starts: np.ndarray  # the index of each range's first interval
    range_stops: np.ndarray  # the index after each range's last interval
    range_weights: np.ndarray
    # Under proportional hazards, the factor on each range's hazard. It also multiplies `exposure`.
    range_risks: np.ndarray | None = None

    def select_intervals(self, mask: np.ndarray) -> HazardLikelihood:
        """Return the likelihood restricted to the Turnbull intervals where `mask` is true.

        The other intervals have zero hazard. Likelihood terms that become identical are merged.
        """
        new_interval_indices = np.append(0, mask.cumsum())
        if self.range_risks is not None:
            return self._replace(
                exposure=self.exposure[mask],
                range_starts=new_interval_indices[self.range_starts],
                range_stops=new_interval_indices[self.range_stops],
            )
        key_stride = int(mask.sum()) + 1
        range_keys = (
            new_interval_indices[self.range_starts] * key_stride
            + new_interval_indices[self.range_stops]
        )
        merged_range_codes, unique_keys = pd.factorize(range_keys)
        # Without any ranges, bincount returns integers.
        weights = np.bincount(merged_range_codes, self.range_weights, len(unique_keys)).astype(
            float
        )
        is_nonzero = weights != 0
        starts, stops = np.divmod(unique_keys[is_nonzero], key_stride)
        return HazardLikelihood(self.exposure[mask], starts, stops, weights[is_nonzero])

    def compute_range_hazards(self, hazard: np.ndarray) -> np.ndarray:
        """Return the cumulative hazard over each censoring interval and truncation window.

        `hazard` holds the cumulative hazard increment of each Turnbull interval.
        """
        cumhaz = np.append(0, hazard.cumsum())
        return self._multiply_by_risks(cumhaz[self.range_stops] - cumhaz[self.range_starts])

    def _multiply_by_risks(self, range_values: np.ndarray) -> np.ndarray:
        """Return `range_values` times `range_risks`, if there are any."""
        return range_values if self.range_risks is None else range_values * self.range_risks

    def sum_by_boundary(self, range_values: np.ndarray) -> np.ndarray:
        """Sum `range_values` at each boundary of the Turnbull intervals.

        `range_values` has an entry for each censoring interval and truncation window, which is
        added at both of its endpoints.
        """
        boundary_count = len(self.exposure) + 1
        start_sums = np.bincount(self.range_starts, range_values, boundary_count)
        stop_sums = np.bincount(self.range_stops, range_values, boundary_count)
        return (start_sums + stop_sums).astype(float, copy=False)

    def sum_by_interval(self, range_values: np.ndarray) -> np.ndarray:
        """Sum `range_values` by Turnbull interval.

        `range_values` has an entry for each censoring interval and truncation window, which is
        added to every Turnbull interval that it contains.
        """
        interval_count = len(self.exposure)
        if self.range_risks is not None:  # the values can span many orders of magnitude
            return sum_covering_ranges_accurately(
                self.range_starts, self.range_stops, range_values, interval_count
            )
        return sum_covering_ranges(
            self.range_starts, self.range_stops, range_values, interval_count
        )

    def compute_loglik(self, hazard: np.ndarray) -> float:
        """Return the log-likelihood at `hazard`, the increment in each Turnbull interval."""
        log_probabilities = np.log(-np.expm1(-self.compute_range_hazards(hazard)))
        return self.range_weights @ log_probabilities - self.exposure @ hazard

    def compute_gradient(self, hazard: np.ndarray) -> np.ndarray:
        """Return the gradient of the log-likelihood with respect to `hazard`."""
        loglik_derivatives_by_range = self.range_weights / np.expm1(
            self.compute_range_hazards(hazard)
        )
        range_gradients = self._multiply_by_risks(loglik_derivatives_by_range)
        return self.sum_by_interval(range_gradients) - self.exposure

    def compute_range_curvatures(self, hazard: np.ndarray) -> np.ndarray:
        """Return minus the second derivative of each censoring or truncation term.

        Each log-likelihood term is differentiated in the cumulative hazard over its censoring
        interval or truncation window. `hazard` holds the increment in each Turnbull interval.
        """
        range_hazards = self.compute_range_hazards(hazard)
        curvatures = self.range_weights / (2 * np.sinh(range_hazards / 2)) ** 2
        return self._multiply_by_risks(self._multiply_by_risks(curvatures))

    def estimate_hazard(
        self, initial_hazard: np.ndarray | None = None, max_iterations: int = _MAX_ITERATIONS
    ) -> np.ndarray:
        """Return the hazard increments that maximise the likelihood, from any `initial_hazard`.

        Iterative convex minorant steps identify the intervals with zero hazard, and alternate with
        Newton steps in the other intervals.

        Raises:
            ConvergenceError: If the optimality conditions are not met within `max_iterations`.
        """
        range_exposures = self._multiply_by_risks(np.abs(self.range_weights))
        positive_exposure = self.exposure + range_exposures.min(initial=np.inf)
        if initial_hazard is None:
            range_lengths = self.range_stops - self.range_starts
            initial_event_counts = self.sum_by_interval(
                np.maximum(self.range_weights, 0) / range_lengths
            )
            initial_hazard = np.log1p(np.maximum(initial_event_counts, 0) / positive_exposure)
        hazard = initial_hazard.copy()
        with np.errstate(all="ignore"):
            for _ in range(max_iterations):
                scaled_gradient = self.compute_gradient(hazard) / positive_exposure
                optimality_violations = np.where(
                    hazard > 0, np.abs(scaled_gradient), scaled_gradient
                )
                if (optimality_violations < _GRADIENT_TOLERANCE).all():
                    return hazard
                hazard = self._take_ascent_step(hazard, use_newton=False)
                support_mask = hazard > 0
                if support_mask.any():
                    support_likelihood = self.select_intervals(support_mask)
                    hazard[support_mask] = support_likelihood._take_ascent_step(
                        hazard[support_mask], use_newton=True
                    )
        raise ConvergenceError(
            f"The Turnbull estimate did not converge in {max_iterations} iterations. Under right "
            "truncation it may not exist if the rows' observation windows overlap too little. Use "
            "a parametric fit."
        )

    def _take_ascent_step(self, hazard: np.ndarray, use_newton: bool) -> np.ndarray:
        """Return `hazard` after one backtracking step, or unchanged if no step is accepted.

        The step is in the cumulative hazards, scaled by the full Hessian if `use_newton` and by its
        diagonal otherwise. Isotonic regression projects it back to non-negative increments.
        """
        gradient = to_cumhaz_gradient(self.compute_gradient(hazard))
        information_diagonal = self.sum_by_boundary(
            np.maximum(self.compute_range_curvatures(hazard), 0)
        )[1:]
        information_scale = information_diagonal.max()
        if self.range_risks is not None:  # the information is of the order of 1 / cumhaz^2
            cumhaz = np.maximum(hazard.cumsum(), hazard[hazard > 0].min(initial=1.0))
            information_scale = self.range_weights.sum() / cumhaz**2
        information_diagonal += 1e-9 * information_scale + 1e-300
        if use_newton:
            step, _ = InformationMatrix(self, hazard).solve_system(gradient, tolerance=1e-6)
        else:
            step = gradient / information_diagonal
        if not step @ gradient > 0:
            return hazard
        current_loglik = self.compute_loglik(hazard)
        min_accepted_loglik = current_loglik - 1e-14 * abs(current_loglik)
        for halving_count in range(_MAX_STEP_HALVINGS):
            candidate_hazard = hazard + np.diff(step, prepend=0) / 2**halving_count
            if (candidate_hazard < 0).any():
                monotone_cumhaz = isotonic_regression(
                    candidate_hazard.cumsum(), weights=information_diagonal
                ).x
                candidate_hazard = np.diff(np.maximum(monotone_cumhaz, 0), prepend=0)
            if min_accepted_loglik <= self.compute_loglik(candidate_hazard) < np.inf:
                return candidate_hazard
        return hazard


class InformationMatrix:
    """The negative Hessian of `likelihood` at `hazard`, with respect to the cumulative hazards.

    It has a row and a column for the upper boundary of each interval.
    """

    def __init__(self, likelihood: HazardLikelihood, hazard: np.ndarray) -> None:
        self._likelihood = likelihood
        self._boundary_count = len(hazard) + 1
        self._curvatures = likelihood.compute_range_curvatures(hazard)

    def to_dense(self) -> np.ndarray:
        """Return the matrix as an array of shape (intervals, intervals)."""
        likelihood = self._likelihood
        boundary_count = self._boundary_count
        flat_indices = likelihood.range_starts * boundary_count + likelihood.range_stops
        weighted_adjacency_matrix = np.bincount(
            flat_indices, self._curvatures, boundary_count**2
        ).reshape(boundary_count, boundary_count)
        diagonal = likelihood.sum_by_boundary(self._curvatures)
        return (np.diag(diagonal) - weighted_adjacency_matrix - weighted_adjacency_matrix.T)[1:, 1:]

    def solve_system(
        self, right_hand_side: np.ndarray, tolerance: float
    ) -> tuple[np.ndarray, bool]:
        """Solve `matrix @ x = right_hand_side`, and return x and whether the solver converged.

        Without a banded Cholesky factor, use conjugate gradients with relative `tolerance`.
        """
        if self.banded_cholesky is not None:
            cholesky_factorisation = (self.banded_cholesky, True)
            return linalg.cho_solve_banded(
                cholesky_factorisation, right_hand_side, check_finite=False
            ), True
        solution, exit_code = cg(
            self._sparse_matrix,
            right_hand_side,
            rtol=tolerance,
            M=self._preconditioner,
            maxiter=min(2000, 20 + 4 * len(right_hand_side)),
        )
        return solution, exit_code == 0

    @cached_property
    def banded_cholesky(self) -> np.ndarray | None:
        """The information matrix's lower Cholesky factor, in LAPACK's banded storage.

        It is None if the bandwidth is too large or the matrix is not positive definite.
        """
        likelihood = self._likelihood
        boundary_count = self._boundary_count
        starts = likelihood.range_starts
        band_indices = (likelihood.range_stops - starts) * (starts > 0)
        bandwidth = band_indices.max(initial=0) + 1
        if boundary_count == 1 or boundary_count * float(bandwidth) ** 2 > _MAX_CHOLESKY_OPERATIONS:
            return None
        flat_indices = starts * bandwidth + band_indices
        flat_matrix_bands = -np.bincount(flat_indices, self._curvatures, boundary_count * bandwidth)
        matrix_bands = flat_matrix_bands.reshape(boundary_count, bandwidth).astype(float)
        matrix_bands[:, 0] = likelihood.sum_by_boundary(self._curvatures)
        cholesky_factor, exit_code = linalg.lapack.dpbtrf(matrix_bands[1:].T, lower=True)
        if exit_code or (cholesky_factor[0] ** 2 < PIVOT_TOLERANCE * matrix_bands[1:, 0]).any():
            return None
        return cholesky_factor

    @cached_property
    def _sparse_matrix(self) -> sparse.csr_array:
        likelihood = self._likelihood
        boundary_count = self._boundary_count
        coordinates = (likelihood.range_starts, likelihood.range_stops)
        weighted_adjacency_matrix = sparse.csr_array(
            (self._curvatures, coordinates), (boundary_count, boundary_count)
        )
        diagonal = sparse.diags_array(likelihood.sum_by_boundary(self._curvatures))
        return (diagonal - weighted_adjacency_matrix - weighted_adjacency_matrix.T)[1:, 1:]

    @cached_property
    def _preconditioner(self) -> LinearOperator:
        """The inverse of a tridiagonal approximation to the information matrix.

        The diagonal, and the adjacent entries from exact event times, dominate the matrix.
        """
        likelihood = self._likelihood
        boundary_count = self._boundary_count
        curvatures = np.maximum(self._curvatures, 0)
        is_single_interval = likelihood.range_stops == likelihood.range_starts + 1
        off_diagonal = -np.bincount(
            likelihood.range_starts, curvatures * is_single_interval, boundary_count
        )
        diagonal = likelihood.sum_by_boundary(curvatures)[1:] * (1 + 1e-12) + 1e-300
        cholesky_factor = linalg.cholesky_banded([off_diagonal[:-1], diagonal])
        apply_inverse = partial(
            linalg.cho_solve_banded, (cholesky_factor, False), check_finite=False
        )
        return LinearOperator((boundary_count - 1, boundary_count - 1), apply_inverse, dtype=float)


def to_cumhaz_gradient(hazard_gradient: np.ndarray) -> np.ndarray:
    """Convert a gradient in the hazard increments to the gradient in their cumulative sums."""
    return -np.diff(hazard_gradient, append=0)
