"""Validation of confidence levels, and their normal critical values."""

from statistics import NormalDist

from atrisk.errors import ModelError


def validate_confidence_level(level: float) -> float:
    """Return the confidence `level`, or raise ModelError unless it is a float in (0, 1)."""
    if not isinstance(level, float) or not 0 < level < 1:
        raise ModelError(
            f"level must be a probability strictly between 0 and 1, such as 0.95, not {level!r}."
        )
    return level


def compute_critical_value(level: float) -> float:
    """Return the standard normal quantile for a two-sided confidence interval at `level`."""
    return NormalDist().inv_cdf((1 + validate_confidence_level(level)) / 2)


CRITICAL_VALUE_95 = compute_critical_value(0.95)
