"""Inverse probability weights for censoring and delayed entry, with their influence functions.

With S the product-limit estimate and Y the weight at risk, a row at risk at time t represents the
proportion S(t-) / Y(t) of the population. Without delayed entry this is 1 / (n G(t-)), where G is
the Kaplan-Meier estimate for censoring, so the usual censoring weights are a special case.
"""

import numpy as np

from atrisk.errors import DataError
from atrisk.nonparametric.range_sums import sum_covering_ranges, sum_covering_ranges_accurately
from atrisk.nonparametric.time_ranks import TimeRanks
from atrisk.numerics.tied_times import count_times_up_to


class ProductLimit:
    """The product-limit estimate for events of any cause, by time rank.

    Attributes:
        ranks: The ranks of the rows' times.
        weights: The weight of each row.
        has_event: Whether each row ends in an event of any cause.
        entry_ranks: The rank after which each row is at risk.
        survival: The probability of no event up to and including each rank.
        unit_masses: By rank, the population proportion that a weight of 1 at risk represents.
    """

    def __init__(self, ranks: TimeRanks, weights: np.ndarray, has_event: np.ndarray) -> None:
        self.ranks, self.weights, self.has_event = ranks, weights, has_event
        self.entry_ranks = np.zeros_like(ranks.stop) if ranks.entry is None else ranks.entry
        at_risk = self._sum_weights(ranks.stop + 1)
        survivors = self._sum_weights(ranks.stop + 1 - has_event)
        self._has_survivors = survivors > 0
        self._inverse_at_risk = 1 / np.where(at_risk > 0, at_risk, np.inf)
        self._inverse_survivors = 1 / np.where(survivors > 0, survivors, np.inf)
        has_events = np.bincount(ranks.stop, has_event, len(ranks.times)) > 0
        factors = np.where(has_events, survivors * self._inverse_at_risk, 1.0)
        self.survival = factors.cumprod()
        self.unit_masses = np.append(1, self.survival[:-1]) * self._inverse_at_risk

    def _sum_weights(self, stop_ranks: np.ndarray) -> np.ndarray:
        """Total by rank the weights of the rows that have entered and are before `stop_ranks`."""
        start_ranks, rank_count = self.entry_ranks + 1, len(self.ranks.times)
        counts = sum_covering_ranges(start_ranks, stop_ranks, None, rank_count)
        if (self.weights == 1).all():
            return counts
        totals = sum_covering_ranges_accurately(start_ranks, stop_ranks, self.weights, rank_count)
        return np.where(counts > 0, totals, 0.0)

    def find_rank(self, time: float) -> int:
        """Return the last rank whose time is at most `time`, or 0 if there is none."""
        return int(count_times_up_to(self.ranks.times[1:], time))

    def validate_risk_sets(self, last_rank: int) -> None:
        """Raise DataError if the risk set empties by `last_rank`, and other rows enter later."""
        first_rank = self.entry_ranks.min() + 1
        stop_rank = min(last_rank, self.entry_ranks.max()) + 1
        empty_ranks = first_rank + np.flatnonzero(~self._has_survivors[first_rank:stop_rank])
        if len(empty_ranks):
            time = self.ranks.times[empty_ranks[-1]]
            raise DataError(
                f"No row remains at risk at time {time:g}, so the rows that enter later cannot be "
                "weighted. Set given= to a later time at which many rows are at risk, or evaluate "
                "only earlier times."
            )

    def differentiate(self, mass_terms: np.ndarray, survival_terms: np.ndarray) -> np.ndarray:
        """Return by row the derivative of a statistic with respect to the row's log weight.

        `mass_terms` and `survival_terms` are the statistic's derivatives with respect to the
        logarithms of `unit_masses` and of `survival`, by rank.
        """
        reversed_terms: np.ndarray = (mass_terms + survival_terms)[::-1]
        factor_terms = reversed_terms.cumsum()[::-1] - mass_terms
        at_risk_terms = (
            factor_terms * (self._inverse_survivors - self._inverse_at_risk) * self._has_survivors
            - mass_terms * self._inverse_at_risk
        )
        cumulative_terms = at_risk_terms.cumsum()
        event_terms: np.ndarray = (factor_terms * self._inverse_survivors)[self.ranks.stop]
        row_terms = cumulative_terms[self.ranks.stop] - cumulative_terms[self.entry_ranks]
        return self.weights * (row_terms - self.has_event * event_terms)


class HorizonOutcomes:
    """The binary outcome of an event by one time, weighted to represent the whole population.

    Attributes:
        time: The prediction horizon.
        is_case: Whether each row has the event of interest by `time`.
        masses: The population proportion that each row represents. They sum to 1, and are 0 for
            the rows that are censored by `time` or enter after it.
    """

    def __init__(
        self, product_limit: ProductLimit, has_target_event: np.ndarray, time: float
    ) -> None:
        """Weight the rows of `product_limit`, whose events of interest `has_target_event` marks."""
        self.time = time
        self._product_limit = product_limit
        self._rank = rank = product_limit.find_rank(time)
        ranks, weights = product_limit.ranks, product_limit.weights
        product_limit.validate_risk_sets(rank)
        self._has_event = product_limit.has_event & (ranks.stop <= rank)
        self.is_case = self._has_event & has_target_event
        is_survivor = (ranks.stop > rank) & (product_limit.entry_ranks <= rank)
        if not is_survivor.any() and np.isclose(ranks.times[rank], time, rtol=1e-9, atol=0):
            is_survivor = (ranks.stop == rank) & ~self._has_event  # follow-up ends at `time`
        survival = product_limit.survival[rank]
        if survival > 0 and not is_survivor.any():
            first_time = 0 if ranks.entry is None else ranks.times[ranks.entry.min()]
            raise DataError(
                f"No row is under observation at time {time:g}. Choose times between "
                f"{first_time:g} and {ranks.times[ranks.stop.max()]:g}."
            )
        self._survivor_proportions = weights * is_survivor / (weights @ is_survivor or 1.0)
        event_masses = weights * self._has_event * product_limit.unit_masses[ranks.stop]
        self.masses: np.ndarray = event_masses + survival * self._survivor_proportions

    def compute_influence(self, gradient: np.ndarray) -> np.ndarray:
        """Return each row's influence on a statistic with this `gradient` with respect to `masses`.

        The influence is the derivative with respect to the row's log weight, which includes its
        effect on the masses of the other rows.
        """
        ranks = self._product_limit.ranks
        direct_terms = self.masses * gradient
        mass_terms = np.bincount(ranks.stop, direct_terms * self._has_event, len(ranks.times))
        survival_terms = np.zeros(len(ranks.times))
        survival_terms[self._rank] = survivor_total = direct_terms @ ~self._has_event
        indirect_terms = self._product_limit.differentiate(mass_terms, survival_terms)
        return direct_terms + indirect_terms - survivor_total * self._survivor_proportions
