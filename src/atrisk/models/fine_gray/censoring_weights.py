"""The product-limit estimate of the probability of being under observation.

A row with a competing event at time T stays in the risk set at t > T with weight W(t) / W(T). W is
the product of the censoring survival function and, under delayed entry, the distribution function
of the entry time (Fine and Gray 1999; Geskus 2011).
"""

from typing import NamedTuple

import numpy as np

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.nonparametric.range_sums import sum_covering_ranges, sum_covering_ranges_accurately
from atrisk.nonparametric.time_ranks import TimeRanks


class _GridTotals(NamedTuple):
    """Sums of row weights by grid point, where row i counts at `start[i] <= point < stop[i]`."""

    start: np.ndarray
    stop: np.ndarray
    totals: np.ndarray
    row_counts: np.ndarray

    def sum_by_row(self, point_values: np.ndarray) -> np.ndarray:
        """Return by row the sum of `point_values` over the grid points at which it counts."""
        cumulative_sums = np.append(0, point_values.cumsum())
        return cumulative_sums[self.stop] - cumulative_sums[self.start]


class CensoringWeights:
    """The observation probability W, estimated separately in each group of rows.

    It is stored on a grid of each group's distinct times, followed by one point at infinity. A
    period is a run of grid points over which ratios of W are defined. It ends with its group, or
    where no row remains under observation.

    Attributes:
        ranks: The ranks of the rows' times.
        group_strata: The stratum of each group.
        stop_points: The grid point of each row's stop time.
        probabilities: W just before each grid point, relative to the start of its period.
        period_starts: By grid point, the first point of its period.
        period_stops: By grid point, the point after the last of its period.
        at_risk_counts: The number of rows at risk at each grid point.
        step_offset: 1 if `differentiate_log_ratios` follows the convention of R's crr, or else 0.
    """

    def __init__(self, dataset: SurvivalDataset, group_indices: np.ndarray) -> None:
        """Estimate W from `dataset`, whose event types mark the events of every cause.

        `group_indices` holds each row's group, which must lie within one stratum.
        """
        self.ranks = ranks = TimeRanks.from_dataset(dataset)
        self._dataset = dataset
        self._row_weights = dataset.row_weights
        self._key_stride = len(ranks.times) + 1
        group_count = int(group_indices.max()) + 1
        self.group_strata = np.zeros(group_count, int)
        self.group_strata[group_indices] = dataset.stratum_indices

        row_count = len(dataset)
        row_keys = group_indices * self._key_stride
        entry_keys = row_keys[:0] if ranks.entry is None else row_keys + ranks.entry
        infinity_keys = np.arange(1, group_count + 1) * self._key_stride - 1
        all_keys = np.concatenate([infinity_keys, row_keys + ranks.stop, entry_keys])
        self._keys, points = np.unique(all_keys, return_inverse=True)
        infinity_points, stop, entry = np.split(points, [group_count, group_count + row_count])
        self.stop_points = stop
        point_count = len(self._keys)

        # At each point W is multiplied by the ratio of two totals of weights.
        has_event = dataset.get_event_types().codes >= 0
        if ranks.entry is None:
            # As in crr, a row with an event is at risk of censoring at the same time.
            first_points = np.append(0, infinity_points + 1)[group_indices]
            self._numerators = self._sum_weights(first_points, stop + has_event)
            self._denominators = self._sum_weights(first_points, stop + 1)
            self.at_risk_counts = self._denominators.row_counts
            has_continuing_rows = self._numerators.row_counts > 0
        else:
            # As in finegray, tied events come first, then censorings, and then entries.
            self._numerators = self._sum_weights(entry, stop)
            self._denominators = self._sum_weights(entry + 1, stop + 1 - has_event)
            self.at_risk_counts = sum_covering_ranges(entry + 1, stop + 1, None, point_count)
            continuing_stops = np.maximum(stop, entry + 1)
            continuing_counts = sum_covering_ranges(entry + 1, continuing_stops, None, point_count)
            has_continuing_rows = continuing_counts > 0
        self.step_offset = int(ranks.entry is None)

        has_rows = self._numerators.row_counts + self._denominators.row_counts > 0
        ends_period = has_rows & ~has_continuing_rows
        ends_period[infinity_points] = True
        period_bounds = np.append(0, np.flatnonzero(ends_period) + 1)
        period_indices = ends_period.cumsum() - ends_period
        self.period_starts = period_bounds[period_indices]
        self.period_stops = period_bounds[period_indices + 1]

        numerators = np.where(has_continuing_rows, self._numerators.totals, 1.0)
        denominators = np.where(has_continuing_rows, self._denominators.totals, 1.0)
        factors = numerators / denominators
        log_products = np.append(0, np.log(factors).cumsum())
        self.probabilities = np.exp(log_products[:-1] - log_products[self.period_starts])
        derivative_scales = has_continuing_rows * factors**self.step_offset
        self._numerator_derivatives = derivative_scales / numerators
        self._denominator_derivatives = derivative_scales / denominators

    def applies_to(self, dataset: SurvivalDataset) -> bool:
        """Return whether `dataset` has the rows, event types and strata from which W came."""
        return (
            dataset.event_types is self._dataset.event_types
            and dataset.covariates.stratum_indices is self._dataset.covariates.stratum_indices
        )

    def find_points(self, group_indices: np.ndarray, time_ranks: np.ndarray) -> np.ndarray:
        """Return the first grid point at or after each of `time_ranks`, in `group_indices`."""
        return np.searchsorted(self._keys, group_indices * self._key_stride + time_ranks)

    def differentiate_log_ratios(self, coefficients: np.ndarray) -> np.ndarray:
        """Return each row's influence on a weighted sum of the steps of log W.

        `coefficients` has a value for each grid point. The influence is the derivative with respect
        to the row's log weight. Without delayed entry it takes the martingale form of Fine and
        Gray, which has the same limit.
        """
        numerator_terms = self._numerators.sum_by_row(coefficients * self._numerator_derivatives)
        denominator_terms = self._denominators.sum_by_row(
            coefficients * self._denominator_derivatives
        )
        return self._row_weights * (numerator_terms - denominator_terms)

    def compute_covariate_scores(self, covariates: np.ndarray) -> np.ndarray:
        """Return each row's Cox score for effects of `covariates` on censoring and entry times.

        `covariates` has shape (covariates, rows). The result has a row for each covariate's effect
        on the hazard of censoring and then, under delayed entry, on entry's reverse-time hazard.
        """
        is_censored = self._dataset.get_event_types().codes < 0
        processes = [(self._denominators, self.stop_points, is_censored)]
        if self.ranks.entry is not None:
            is_at_risk = self._numerators.stop > self._numerators.start
            processes = [
                (self._denominators, self.stop_points, is_censored & is_at_risk),
                (self._numerators, self._numerators.start, is_at_risk),
            ]
        weights = self._row_weights
        point_count = len(self._keys)
        scores = []
        for at_risk, jump_points, has_jump in processes:
            weight_totals = np.where(at_risk.row_counts > 0, at_risk.totals, np.inf)
            rates = np.bincount(jump_points, weights * has_jump, point_count) / weight_totals
            residuals = has_jump - at_risk.sum_by_row(rates)
            for covariate in covariates:
                covariate_sums = sum_covering_ranges_accurately(
                    at_risk.start, at_risk.stop, weights * covariate, point_count
                )
                means = covariate_sums / weight_totals
                centring_terms = has_jump * means[jump_points] - at_risk.sum_by_row(rates * means)
                scores.append(weights * (covariate * residuals - centring_terms))
        return np.reshape(scores, (-1, len(weights)))

    def _sum_weights(self, start: np.ndarray, stop: np.ndarray) -> _GridTotals:
        """Return by grid point the total weight and count of rows with `start <= point < stop`."""
        point_count = len(self._keys)
        row_counts = sum_covering_ranges(start, stop, None, point_count)
        if (self._row_weights == 1).all():
            return _GridTotals(start, stop, row_counts, row_counts)
        weight_totals = sum_covering_ranges_accurately(start, stop, self._row_weights, point_count)
        return _GridTotals(start, stop, weight_totals, row_counts)
