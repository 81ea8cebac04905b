"""The Fleming-Harrington weights of the event times in a log-rank test."""

from typing import NamedTuple

import numpy as np

from atrisk.core.numeric_options import parse_nonnegative_number
from atrisk.nonparametric.kaplan_meier import KaplanMeier
from atrisk.nonparametric.risk_sets import RiskSets
from atrisk.nonparametric.start_time import find_stable_start_time
from atrisk.nonparametric.weighted_records import WeightedRecords
from atrisk.numerics.tied_times import TIE_TOLERANCE, count_times_up_to


class FlemingHarrington(NamedTuple):
    """The weights S**rho * (1 - S)**gamma, for the pooled survival S just before each event."""

    rho: float = 0.0
    gamma: float = 0.0

    @staticmethod
    def from_options(rho: float, gamma: float) -> FlemingHarrington:
        """Return the weights, or raise ModelError unless `rho` and `gamma` are non-negative."""
        return FlemingHarrington(
            parse_nonnegative_number("rho", rho), parse_nonnegative_number("gamma", gamma)
        )

    def compute_weights(
        self, rows: WeightedRecords, stratum_indices: np.ndarray, risk_sets: RiskSets
    ) -> np.ndarray:
        """Return the weight of each of the `risk_sets` of `rows`.

        S is estimated within each stratum of `stratum_indices`. It stays at 1 until the default
        start of the pooled curve, so that a small early risk set cannot take it to 0.
        """
        weights = np.ones(len(risk_sets))
        if not any(self):
            return weights
        for stratum_index in np.unique(risk_sets.stratum_indices):
            stratum_rows = rows.select_rows(stratum_indices == stratum_index)
            curve = KaplanMeier(stratum_rows.records, stratum_rows.weights)
            hazard = curve.hazard.copy()
            if start_time := find_stable_start_time(stratum_rows, curve):
                hazard[: count_times_up_to(curve.upper, start_time)] = 0
            is_in_stratum = risk_sets.stratum_indices == stratum_index
            event_times = risk_sets.event_times[is_in_stratum]
            earlier_step_counts = np.searchsorted(curve.upper, event_times * (1 - TIE_TOLERANCE))
            cumhaz = np.append(0, hazard.cumsum())[earlier_step_counts]
            survival = np.exp(-cumhaz)
            weights[is_in_stratum] = survival**self.rho * (1 - survival) ** self.gamma
        return weights
