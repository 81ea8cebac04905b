"""Detection of recurrent events in counting-process (start-stop) rows."""

import numpy as np

FIRST_EVENT_HINT = "For the time to the first event, keep each subject's rows up to that event."

_RELATIVE_TIE_TOLERANCE = 1e-10
_MIN_EVENT_TIMES_STARTING_A_ROW = 3
_MIN_CONTINUED_EVENT_TIMES_ABOVE_CHANCE = 8


def detect_recurrent_events(
    start: np.ndarray, stop: np.ndarray, event: np.ndarray, cluster: np.ndarray | None
) -> bool:
    """Return whether subjects stay at risk after an event.

    Args:
        start: The start time of each row's interval.
        stop: The stop time of each row's interval.
        event: Whether each interval ends with an event.
        cluster: Integer cluster codes, or None. If no two rows of a cluster overlap, the
            clusters are subjects and the result is exact.
    """
    if cluster is not None:
        has_rows_after_events = detect_rows_after_events(start, stop, event, cluster)
        if has_rows_after_events is not None:
            return has_rows_after_events
    return _detect_continuation_rows(start, stop, event)


def detect_rows_after_events(
    start: np.ndarray, stop: np.ndarray, event: np.ndarray, cluster: np.ndarray
) -> bool | None:
    """Return whether any subject is still at risk after an event, as with recurrent events.

    Each row covers (`start`, `stop`], `event` marks those that end in an event, and `cluster`
    identifies subjects. Return None if rows of a cluster overlap, since it is then not one subject.
    """
    sorted_row_indices = np.lexsort([start, cluster])
    has_time_at_risk: np.ndarray = (stop > start)[sorted_row_indices]
    sorted_row_indices = sorted_row_indices[has_time_at_risk]
    is_same_cluster = cluster[sorted_row_indices][1:] == cluster[sorted_row_indices][:-1]
    is_overlapping = start[sorted_row_indices][1:] < stop[sorted_row_indices][:-1] * (
        1 - _RELATIVE_TIE_TOLERANCE
    )
    if (is_same_cluster & is_overlapping).any():
        return None
    return bool((is_same_cluster & event[sorted_row_indices][:-1]).any())


def _detect_continuation_rows(start: np.ndarray, stop: np.ndarray, event: np.ndarray) -> bool:
    """Infer, without subject identifiers, whether follow-up continues after events.

    Rows cover (`start`, `stop`], and `event` marks those that end in an event. The evidence is rows
    that start at event times. Delayed entries on a coarse time grid do so by chance, but they can
    outnumber the events, and are equally common one grid step away.
    """
    event_times, event_counts = np.unique(stop[event], return_counts=True)
    sorted_starts = np.sort(start)
    sorted_censoring_times = np.sort(stop[~event])

    def count_starts_minus_censorings(times: np.ndarray) -> np.ndarray:
        return _count_ties(sorted_starts, times) - _count_ties(sorted_censoring_times, times)

    starts_minus_censorings = count_starts_minus_censorings(event_times)
    has_no_more_starts_than_events = starts_minus_censorings <= event_counts
    continued_event_time_count = np.count_nonzero(
        (starts_minus_censorings > 0) & has_no_more_starts_than_events
    )
    if continued_event_time_count < _MIN_EVENT_TIMES_STARTING_A_ROW:
        return False
    if has_no_more_starts_than_events.all() and continued_event_time_count >= len(event_times) / 2:
        return True
    # Only some events are followed by a row, or some subjects also have delayed entry.
    all_times = np.unique(np.append(start, stop))
    time_spacings = np.diff(all_times)
    time_resolution = time_spacings[
        time_spacings > 4 * _RELATIVE_TIE_TOLERANCE * all_times[-1]
    ].min(initial=np.inf)
    adjacent_times = np.append(event_times - time_resolution, event_times + time_resolution)
    coincidental_start_count = (
        np.count_nonzero(count_starts_minus_censorings(adjacent_times) > 0) / 2
    )
    coincidental_start_count += np.count_nonzero(~has_no_more_starts_than_events)
    return bool(
        continued_event_time_count
        >= _MIN_CONTINUED_EVENT_TIMES_ABOVE_CHANCE + 4 * coincidental_start_count
    )


def _count_ties(sorted_values: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return how many of `sorted_values` equal each of `times`, up to rounding."""
    first_indices = np.searchsorted(sorted_values, times * (1 - _RELATIVE_TIE_TOLERANCE), "left")
    return (
        np.searchsorted(sorted_values, times * (1 + _RELATIVE_TIE_TOLERANCE), "right")
        - first_indices
    )
