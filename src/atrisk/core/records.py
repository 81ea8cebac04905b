"""The common representation of exact, censored and left-truncated event times."""

from typing import Any, NamedTuple

import numpy as np

from atrisk.core.row_violations import RowViolation


class Records(NamedTuple):
    """Event times in (`lower`, `upper`], each observed conditional on survival to `entry`.

    The fields are NumPy or JAX arrays of one shape. `lower == upper` is an exact time,
    `upper == inf` is right-censored and `lower == 0` is left-censored. Without left truncation,
    `entry` is None or 0. A lower bound before `entry` is treated as equal to `entry`.
    """

    lower: Any
    upper: Any
    entry: Any = None

    @property
    def is_exact(self) -> Any:
        """A boolean mask of the rows whose event time is observed exactly."""
        return self.lower == self.upper

    def find_violations(self, min_time: Any = 0.0) -> list[RowViolation]:
        """Return a `RowViolation`, with a mask of invalid rows, for each check of the event times.

        The checks reject missing, infinite and misordered times, and times less than `min_time`.
        """
        lower, upper = self.lower, self.upper
        entry = 0.0 if self.entry is None else self.entry
        return [
            RowViolation(
                # x != x detects NaN in both NumPy arrays and JAX tracers.
                (lower != lower) | (upper != upper) | (entry != entry),
                "have a missing time or censoring flag",
                "Give each time. For right censoring, use an upper bound of inf or a flag of 1.",
            ),
            RowViolation(
                (lower < min_time) | (upper < min_time) | (entry < min_time),
                "have a negative time",
                "Times are measured from the start of follow-up. Check for swapped dates, or for "
                "a missing-value code such as -99.",
            ),
            RowViolation(
                (lower == np.inf) | (entry == np.inf),
                "have an infinite time",
                "If no event was observed, give the last event-free time as a right-censored time.",
            ),
            RowViolation(
                lower > upper,
                "have a lower bound above the upper bound",
                "The event time is in (lower, upper]. Check whether the bounds are swapped.",
            ),
            RowViolation(
                (upper <= entry) & (entry != 0),
                "have their event at or before entry",
                "Entry and event times must have the same origin. If the event time is measured "
                "from entry, add the entry time to it.",
            ),
        ]
