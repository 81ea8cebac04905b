"""The likelihood of one stratum of an interval-censored Cox model, maximised over its baseline.

The baseline hazard has an increment in each Turnbull interval. A row that survives a cumulative
hazard A after entry, and then fails within a further B, contributes -A + log(1 - exp(-B)).
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from atrisk.core.records import Records
from atrisk.errors import ConvergenceError
from atrisk.nonparametric.npmle import HazardLikelihood, InformationMatrix, to_cumhaz_gradient
from atrisk.nonparametric.range_sums import sum_covering_ranges, sum_covering_ranges_accurately
from atrisk.nonparametric.turnbull_intervals import TurnbullIntervals

_MAX_ITERATIONS = 100
_MAX_DENSE_STEP_COUNT = 500  # larger information matrices are solved without forming them
_RIDGE = 1e-12  # relative to the diagonal; gives an unidentified step a huge finite variance


class TermBlock(NamedTuple):
    """Terms of the log hazard that are covariates multiplied by one function of time."""

    covariates: np.ndarray  # (terms, rows)
    time_function: np.ndarray | float = 1.0  # by step


class StratumLikelihood:
    """The records of one stratum, indexed by the Turnbull intervals.

    Attributes:
        row_indices: The indices of the stratum's rows in the dataset.
        weights: The weight of each of those rows.
        intervals: The Turnbull intervals.
        is_finite: Whether some row survives each interval, so that its hazard is finite.
        boundaries: Of shape (3, rows), the number of intervals before each row's entry, lower
            bound and upper bound.
        has_event_term: Whether each row's censoring interval has a finite cumulative hazard.
    """

    def __init__(self, row_indices: np.ndarray, records: Records, weights: np.ndarray) -> None:
        """Index the rows `row_indices` of a dataset with these `records` and `weights`."""
        lower, upper, entry = (None if times is None else times[row_indices] for times in records)
        if entry is not None:
            entry = np.where(entry > 0, entry, -1.0)  # at risk of an event at time 0
        self.row_indices = row_indices
        self.weights = weights[row_indices]
        self.intervals = intervals = TurnbullIntervals.from_records(
            Records(lower, upper, entry), None
        )
        pattern_boundaries = np.array(
            [intervals.window_start, intervals.event_start, intervals.event_stop]
        )
        self.boundaries = pattern_boundaries[:, intervals.pattern_indices]
        entry_indices, lower_indices, upper_indices = self.boundaries
        survivor_counts = sum_covering_ranges(
            entry_indices, lower_indices, None, len(intervals.lower)
        )
        self.is_finite = survivor_counts > 0
        infinite_counts = np.append(0, np.cumsum(~self.is_finite))
        self.has_event_term = infinite_counts[lower_indices] == infinite_counts[upper_indices]
        self._previous_hazard: np.ndarray | None = None

    def maximise_baseline(self, risks: np.ndarray) -> StratumMaximum:
        """Return the maximum over the baseline hazard, given each row's relative hazard `risks`.

        The search starts from the maximum of the previous call.
        """
        entry_indices, lower_indices, upper_indices = self.boundaries
        has_term = self.has_event_term
        exposure = sum_covering_ranges_accurately(
            entry_indices, lower_indices, self.weights * risks, len(self.is_finite)
        )
        likelihood = HazardLikelihood(
            exposure,
            lower_indices[has_term],
            upper_indices[has_term],
            self.weights[has_term],
            risks[has_term],
        )
        finite_likelihood = likelihood.select_intervals(self.is_finite)
        self._previous_hazard = finite_likelihood.estimate_hazard(
            self._previous_hazard, _MAX_ITERATIONS
        )
        hazard = np.zeros(len(exposure))
        hazard[self.is_finite] = self._previous_hazard
        return StratumMaximum(self, likelihood, risks, hazard)


class StratumMaximum:
    """The baseline hazard that maximises a stratum's likelihood, and the derivatives there.

    A step is a Turnbull interval with a positive finite hazard. Derivatives in the baseline are
    with respect to the cumulative hazard after each step.

    Attributes:
        stratum: The records.
        first_interval_indices: The index of each step's first Turnbull interval.
        last_interval_indices: The index of its last one. They differ if the data identify only the
            sum of several intervals' hazards.
        hazard: The baseline hazard increment of each step.
        entry_cumhaz: Each row's cumulative hazard before entry, over the steps.
        survived_cumhaz: Each row's cumulative hazard from entry to its lower bound.
        event_cumhaz: Each row's cumulative hazard between its bounds, which may be infinite.
    """

    def __init__(
        self,
        stratum: StratumLikelihood,
        likelihood: HazardLikelihood,
        risks: np.ndarray,
        interval_hazard: np.ndarray,
    ) -> None:
        """Store `interval_hazard`, which maximises `likelihood` at relative hazards `risks`."""
        self.stratum = stratum
        self._risks = risks
        support_indices = np.flatnonzero(interval_hazard)
        support_likelihood = likelihood.select_intervals(interval_hazard > 0)
        is_identified = support_likelihood.sum_by_boundary(likelihood.range_weights)[1:] > 0
        self.last_interval_indices = support_indices[is_identified]
        is_first_interval = np.roll(is_identified, 1)
        self.first_interval_indices = support_indices[is_first_interval]
        cumhaz = interval_hazard.cumsum()[self.last_interval_indices]
        self.hazard = np.diff(cumhaz, prepend=0)

        is_step = np.zeros(len(interval_hazard), bool)
        is_step[self.last_interval_indices] = True
        self._step_likelihood = likelihood.select_intervals(is_step)
        step_counts = np.append(0, is_step.cumsum())
        self._step_boundaries = step_counts[stratum.boundaries]
        self.entry_cumhaz = risks * np.append(0, cumhaz)[self._step_boundaries[0]]
        self.survived_cumhaz, finite_event_cumhaz = self._integrate_rows(cumhaz)
        self.event_cumhaz = np.where(stratum.has_event_term, finite_event_cumhaz, np.inf)
        with np.errstate(over="ignore"):
            self._survival_odds = 1 / np.expm1(self.event_cumhaz)

    @property
    def row_logliks(self) -> np.ndarray:
        """Each row's unweighted log-likelihood, conditional on its entry."""
        return np.log(-np.expm1(-self.event_cumhaz)) - self.survived_cumhaz

    def _integrate_rows(self, cumulative_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's relative hazard times two increments of `cumulative_values`.

        `cumulative_values` has an entry per step. The increments are from entry to the lower bound,
        and from the lower to the upper bound.
        """
        padded_values = np.append(0, cumulative_values)
        at_entry, at_lower, at_upper = padded_values[self._step_boundaries]
        return self._risks * (at_lower - at_entry), self._risks * (at_upper - at_lower)

    def differentiate_rows(self, cumhaz_change: np.ndarray) -> np.ndarray:
        """Return the derivative of each row's log-likelihood along `cumhaz_change`, by step."""
        survived_change, event_change = self._integrate_rows(cumhaz_change)
        return self._survival_odds * event_change - survived_change

    def build_row_gradients(self) -> sparse.csr_array:
        """Return each row's unweighted gradient in the baseline, of shape (rows, steps)."""
        odds = self._survival_odds
        derivatives = self._risks * np.array([np.ones_like(odds), -1 - odds, odds])
        coordinates = np.tile(np.arange(len(odds)), 3), self._step_boundaries.ravel()
        shape = len(odds), len(self.hazard) + 1
        return sparse.csr_array((derivatives.ravel(), coordinates), shape)[:, 1:]

    def compute_profile_information(self, term_blocks: Sequence[TermBlock]) -> np.ndarray:
        """Return the information of the terms in `term_blocks`, adjusted for the baseline."""
        curvatures = self._survival_odds * (1 + self._survival_odds)

        def compute_block(first_block: TermBlock, second_block: TermBlock) -> np.ndarray:
            first_change, second_change = (
                self._integrate_rows(np.cumsum(self.hazard * block.time_function))[1]
                for block in (first_block, second_block)
            )
            product_cumhaz = np.cumsum(
                self.hazard * first_block.time_function * second_block.time_function
            )
            row_information = curvatures * first_change * second_change
            row_information -= self.differentiate_rows(product_cumhaz)
            return (
                first_block.covariates
                * self.stratum.weights
                * row_information
                @ second_block.covariates.T
            )

        information = np.block(
            [
                [compute_block(first_block, second_block) for second_block in term_blocks]
                for first_block in term_blocks
            ]
        )
        cross_information = np.vstack(
            [self.compute_cross_information(*block) for block in term_blocks]
        )
        return information - self.solve_information(cross_information) @ cross_information.T

    def compute_cross_information(
        self, covariates: np.ndarray, time_function: np.ndarray | float = 1.0
    ) -> np.ndarray:
        """Return the information between the baseline and the coefficients of `covariates`.

        `covariates` has shape (terms, rows). Each term enters the log hazard multiplied by
        `time_function`, which has an entry per step. The result has shape (terms, steps).
        """
        entry_indices, lower_indices, upper_indices = self._step_boundaries
        step_count = len(self.hazard)
        odds = self._survival_odds
        event_change = self._integrate_rows(np.cumsum(self.hazard * time_function))[1]
        odds_decrease = odds * (1 + odds) * event_change
        cross_information = np.empty((len(covariates), step_count))
        for index, row_values in enumerate(covariates * self.stratum.weights * self._risks):
            survivor_sums = sum_covering_ranges(
                entry_indices, lower_indices, row_values, step_count
            )
            odds_sums, odds_decrease_sums = (
                sum_covering_ranges(lower_indices, upper_indices, row_values * factor, step_count)
                for factor in (odds, odds_decrease)
            )
            cross_information[index] = to_cumhaz_gradient(
                time_function * (survivor_sums - odds_sums) + odds_decrease_sums
            )
        return cross_information

    def compute_efficient_scores(
        self, covariates: np.ndarray, time_function: np.ndarray | float = 1.0
    ) -> np.ndarray:
        """Return the rows' unweighted scores for `covariates`, adjusted for the baseline.

        The arguments are those of `compute_cross_information`. The shape is (terms, rows).
        """
        scores = covariates * self.differentiate_rows(np.cumsum(self.hazard * time_function))
        cross_information = self.compute_cross_information(covariates, time_function)
        for index, cumhaz_change in enumerate(self.solve_information(cross_information)):
            scores[index] -= self.differentiate_rows(cumhaz_change)
        return scores

    def solve_information(self, vectors: np.ndarray) -> np.ndarray:
        """Return each row of `vectors` times the inverse information of the baseline hazard."""
        if not vectors.size:
            return vectors
        if len(self.hazard) <= _MAX_DENSE_STEP_COUNT:
            return linalg.cho_solve(self._dense_cholesky, vectors.T, check_finite=False).T
        solutions = np.empty_like(vectors)
        for index, vector in enumerate(vectors):
            solutions[index], has_converged = self._information.solve_system(vector, 1e-10)
            if not has_converged:
                raise ConvergenceError(
                    'The data do not identify the baseline hazard. Use dist="spline".'
                )
        return solutions

    @cached_property
    def _information(self) -> InformationMatrix:
        with np.errstate(over="ignore"):
            return InformationMatrix(self._step_likelihood, self.hazard)

    @cached_property
    def _dense_cholesky(self) -> tuple[np.ndarray, bool]:
        information = self._information.to_dense()
        ridge = np.diag(_RIDGE * information.diagonal() + 1e-300)
        return linalg.cholesky(information + ridge, check_finite=False), False
