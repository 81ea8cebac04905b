"""The posterior distribution of each row's random effect, as a discrete distribution."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from atrisk.core.records import Records


class ClusterRecords(NamedTuple):
    """The records of whole clusters, on which their random effects are conditioned.

    Attributes:
        records: The bounds of each row's event time, and the start of its time at risk or None.
        codes_by_level: Each row's cluster code at each level, outermost first, numbered from 0.
        target_indices: The rows whose random effects are requested.
    """

    records: Records
    codes_by_level: list[np.ndarray]
    target_indices: np.ndarray


class EffectPosteriors(NamedTuple):
    """The distribution of the amount that random effects add to each row's predictor.

    Attributes:
        shifts: The support, of shape (rows, nodes). For a frailty it holds log frailties.
        probabilities: The probability of each shift, which is 0 for padding.
        is_discrete: Whether the effect is discrete. Otherwise the shifts are quadrature nodes.
    """

    shifts: np.ndarray
    probabilities: np.ndarray
    is_discrete: bool = False

    @staticmethod
    def concatenate(batches: Sequence[EffectPosteriors]) -> EffectPosteriors:
        """Return the rows of all `batches` together, padded to the same number of nodes."""
        node_count = max(batch.shifts.shape[1] for batch in batches)
        shifts, probabilities = [], []
        for batch in batches:
            pad_widths = (0, 0), (0, node_count - batch.shifts.shape[1])
            shifts.append(np.pad(batch.shifts, pad_widths, "edge"))
            probabilities.append(np.pad(batch.probabilities, pad_widths))
        return EffectPosteriors(np.vstack(shifts), np.vstack(probabilities), batches[0].is_discrete)

    @staticmethod
    def from_constants(shifts: np.ndarray) -> EffectPosteriors:
        """Return the distributions that have all their mass at `shifts`, of shape (rows,)."""
        return EffectPosteriors(shifts[:, None], np.ones((len(shifts), 1)), True)

    def select_rows(self, row_indices: np.ndarray) -> EffectPosteriors:
        """Return the distributions of the rows at `row_indices`."""
        return self._replace(
            shifts=self.shifts[row_indices], probabilities=self.probabilities[row_indices]
        )

    def compute_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the standard deviation of each row's shift."""
        means = np.vecdot(self.probabilities, self.shifts)
        deviations = self.shifts - means[:, None]
        return means, np.sqrt(np.vecdot(self.probabilities, deviations * deviations))

    def standardise_shifts(self) -> np.ndarray:
        """Return `shifts` scaled to mean 0 and variance 1 in each row, or 0 if they are equal."""
        means, standard_deviations = self.compute_moments()
        scales = np.where(standard_deviations > 0, standard_deviations, np.inf)
        return (self.shifts - means[:, None]) / scales[:, None]

    def compute_quantiles(self, probability: float) -> np.ndarray:
        """Return the `probability` quantile of each row's shift, of shape (rows,).

        Between quadrature nodes, the shift is interpolated linearly in the normal score.
        """
        from scipy.special import ndtri  # slow to import

        order = np.argsort(self.shifts, axis=1, kind="stable")
        shifts = np.take_along_axis(self.shifts, order, 1)
        probabilities = np.take_along_axis(self.probabilities, order, 1)
        cdf = probabilities.cumsum(1)
        if not self.is_discrete:
            cdf -= probabilities / 2
        row_indices = np.arange(len(shifts))
        upper_indices = np.minimum((cdf < probability).sum(1), shifts.shape[1] - 1)
        if self.is_discrete:
            return shifts[row_indices, upper_indices]
        bracket_indices = np.array([np.maximum(upper_indices - 1, 0), upper_indices])
        lower_shifts, upper_shifts = shifts[row_indices, bracket_indices]
        bracket_cdf = np.clip(cdf[row_indices, bracket_indices], 1e-300, 1 - 1e-16)
        lower_scores, upper_scores = ndtri(bracket_cdf)
        score_widths = np.maximum(upper_scores - lower_scores, 1e-300)
        fractions = np.clip((ndtri(probability) - lower_scores) / score_widths, 0, 1)
        return lower_shifts + fractions * (upper_shifts - lower_shifts)
