"""The default start time of a curve whose first risk sets are small because of delayed entry."""

import numpy as np

from atrisk.nonparametric.kaplan_meier import KaplanMeier
from atrisk.nonparametric.step_function import StepFunction
from atrisk.nonparametric.weighted_records import WeightedRecords
from atrisk.numerics.tied_times import TIE_TOLERANCE, count_times_up_to

# With fewer at risk, one event reduces survival by a quarter or more at every later time.
MIN_STABLE_RISK_SET_SIZE = 5
_MIN_STARTING_RISK_SET_SIZE = 10


def find_stable_start_time(rows: WeightedRecords, curve: StepFunction) -> float:
    """Return the time on which to condition the `curve` of `rows`, or 0 if none is needed.

    A step is unstable if it comes before the risk set first reaches half of its maximum size, and
    either has fewer than 5 at risk or takes the curve to 0. The curve then starts after the last
    unstable step, as soon as 10 are at risk (or half of the maximum, if that is fewer).
    """
    lower, upper, entry = rows.records
    if entry is None or not len(curve.upper):
        return 0.0
    if isinstance(curve, KaplanMeier):
        # Usually all such steps come after the last entry, which avoids the sorts below.
        may_be_unstable = (
            curve.risk_sets.sum_by_risk_set(rows.counts) < MIN_STABLE_RISK_SET_SIZE
        ) | np.isinf(curve.hazard)
        if not (curve.upper[may_be_unstable] <= entry.max() * (1 + TIE_TOLERANCE)).any():
            return 0.0
    stop = np.where(upper < np.inf, upper, lower)
    entry_times, entry_counts = _accumulate_counts(entry, rows.counts)
    stop_times, exit_counts = _accumulate_counts(stop, rows.counts)

    def count_at_risk_after(times: np.ndarray) -> np.ndarray:
        entered_counts = entry_counts[count_times_up_to(entry_times, times)]
        return entered_counts - exit_counts[count_times_up_to(stop_times, times)]

    risk_set_sizes = count_at_risk_after(entry_times)
    half_maximum_risk_set_size = risk_set_sizes.max() / 2
    time_of_half_maximum_size = entry_times[np.argmax(risk_set_sizes >= half_maximum_risk_set_size)]
    early_step_count = count_times_up_to(curve.upper, time_of_half_maximum_size)
    early_event_times = curve.upper[:early_step_count]
    has_small_risk_set = (
        count_at_risk_after(early_event_times * (1 - 2 * TIE_TOLERANCE)) < MIN_STABLE_RISK_SET_SIZE
    )
    unstable_times = early_event_times[
        has_small_risk_set | np.isinf(curve.hazard[:early_step_count])
    ]
    if not len(unstable_times):
        return 0.0

    is_after_unstable_steps = entry_times * (1 + TIE_TOLERANCE) >= unstable_times[-1]
    is_risk_set_large_enough = risk_set_sizes >= min(
        _MIN_STARTING_RISK_SET_SIZE, half_maximum_risk_set_size
    )
    start_time = entry_times[is_after_unstable_steps & is_risk_set_large_enough][0]
    # A curve is not identifiable inside an interval that contains events.
    step_index = count_times_up_to(curve.upper, start_time)
    is_inside_step = (
        step_index < len(curve.upper)
        and curve.lower[step_index] < start_time < curve.upper[step_index] < np.inf
    )
    return float(curve.upper[step_index] if is_inside_step else start_time)


def _accumulate_counts(times: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted `times`, and the cumulative sum of their `counts` with a leading 0."""
    order = np.argsort(times)
    return times[order], np.append(0, counts[order].cumsum())
