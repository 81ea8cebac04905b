"""Tanh-sinh quadrature on (0, 1), which tolerates an integrable singularity at 0."""

from collections.abc import Iterator

import numpy as np

_UPPER_CUTOFF = 3.25  # beyond this abscissa, the points round to 1


def generate_tanh_sinh_levels(
    levels: range, lower_cutoff: float
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the new points in (0, 1) and their weights at each level of tanh-sinh quadrature.

    Level k of `levels` has step size 2^-k. Its integral is half the previous level's, plus the
    weighted sum over its new points. The smallest point is near exp(-pi sinh(`lower_cutoff`)).
    """
    for level in levels:
        step = 2.0**-level
        if level == levels[0]:
            abscissae = np.arange(-lower_cutoff, _UPPER_CUTOFF, step)
        else:
            abscissae = np.arange(-lower_cutoff + step, _UPPER_CUTOFF, 2 * step)
        points = 1 / (1 + np.exp(-np.pi * np.sinh(abscissae)))
        yield points, step * np.pi * np.cosh(abscissae) * points * (1 - points)
