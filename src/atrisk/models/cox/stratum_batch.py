"""The cumulative hazard and restricted mean survival time (RMST) of a batch of prediction rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from atrisk.models.cox.baseline import HazardIncrements

if TYPE_CHECKING:
    from atrisk.frailties import Frailty


class StratumBatch(NamedTuple):
    """Prediction rows with the same stratum and the same conditioning time.

    Attributes:
        row_indices: The indices of the rows in the prediction data.
        stratum_index: The stratum of the rows.
        start_time: The time to which the rows are known to have survived.
        skipped_count: The number of the stratum's increments before the curves start.
        increments: The remaining increments of the stratum.
        centred_covariates: The covariates minus their training means, of shape (rows, terms).
        relative_risks: The hazard ratios relative to the baseline, of shape (rows, 1).
        skipped_cumhaz: The sum of the skipped increments.
        frailty: The frailty distribution to average over, or None.
    """

    row_indices: np.ndarray
    stratum_index: int
    start_time: float
    skipped_count: int
    increments: HazardIncrements
    centred_covariates: np.ndarray
    relative_risks: np.ndarray
    skipped_cumhaz: float
    frailty: Frailty | None

    def select_rows(self, selection: np.ndarray) -> StratumBatch:
        """Return the batch of the rows in `selection`, a boolean mask or an index array."""
        return self._replace(
            row_indices=self.row_indices[selection],
            centred_covariates=self.centred_covariates[selection],
            relative_risks=self.relative_risks[selection],
        )

    def compute_cumhaz(self, baseline_cumhaz: np.ndarray) -> np.ndarray:
        """Return each row's cumulative hazard since `start_time`, averaged over any frailty.

        There is a column for each entry of `baseline_cumhaz`, the baseline's value over that
        period.
        """
        cumhaz = self.relative_risks * baseline_cumhaz
        if self.frailty is None:
            return cumhaz
        initial_cumhaz = self.relative_risks * self.skipped_cumhaz
        return self.frailty.compute_marginal_cumhaz_increments(initial_cumhaz, cumhaz)

    def differentiate_cumhaz(self, increment_counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's cumulative hazards, and their gradients in the coefficients.

        Each of `increment_counts` is a number of baseline hazard increments to sum. The shapes are
        (rows, counts) and (rows, counts, coefficients).
        """
        baseline_cumhaz = select_partial_sums(self.increments.hazard.cumsum(), increment_counts)
        negative_gradient = select_partial_sums(
            self.increments.negative_gradient.cumsum(0), increment_counts
        )
        covariate_term = self.centred_covariates[:, None] * baseline_cumhaz[:, None]
        gradient = self.relative_risks[..., None] * (covariate_term - negative_gradient)
        return self.compute_cumhaz(baseline_cumhaz), gradient

    def differentiate_rmst(self, horizon: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each row's restricted mean survival time up to `horizon`, and two gradients.

        The first gradient is in the coefficients, and the second in all of the stratum's baseline
        hazard increments.
        """
        increment_count = self.increments.count_up_to(horizon)
        times, hazard, negative_gradient = self.increments.select_subset(slice(increment_count))
        step_widths = np.diff(times, prepend=self.start_time, append=horizon)
        step_areas = np.exp(-self.compute_cumhaz(np.append(0, hazard.cumsum()))) * step_widths
        remaining_areas = step_areas[:, :0:-1].cumsum(1)[:, ::-1]
        increment_gradient = -self.relative_risks * remaining_areas
        coefficient_gradient = (
            self.centred_covariates * (increment_gradient @ hazard)[:, None]
            - increment_gradient @ negative_gradient
        )
        pad_widths = [(0, 0), (self.skipped_count, len(self.increments.time) - increment_count)]
        return step_areas.sum(1), coefficient_gradient, np.pad(increment_gradient, pad_widths)


def select_partial_sums(cumulative_sums: np.ndarray, term_counts: np.ndarray) -> np.ndarray:
    """Return the sum of the first n terms of a series, for each n in `term_counts`.

    `cumulative_sums` is the cumulative sum of the series along axis 0.
    """
    return np.insert(cumulative_sums, 0, 0, axis=0)[term_counts]
