"""Fixed-point iteration with Anderson acceleration (Walker and Ni 2011).

SciPy's `anderson` recomputes all inner products in each iteration, and warns near the solution.
"""

from collections.abc import Callable

import numpy as np

_HISTORY_LENGTH = 6


def find_fixed_point(
    compute_step: Callable[[np.ndarray], np.ndarray],
    x: np.ndarray,
    tolerance: float,
    max_iterations: int,
) -> np.ndarray | None:
    """Return the limit of the iteration `x + compute_step(x)`, or None if none is found.

    It ends when no entry of the step exceeds `tolerance`, or after `max_iterations`.
    """
    step_changes, iterate_changes = np.zeros((2, _HISTORY_LENGTH, len(x)))
    gram_matrix = np.zeros((_HISTORY_LENGTH, _HISTORY_LENGTH))
    step = compute_step(x)
    x = iterate = x + step
    for iteration in range(max_iterations):
        next_step = compute_step(x)
        next_iterate = x + next_step
        if np.abs(next_step).max() < tolerance:
            return next_iterate
        step_change = next_step - step
        change_norm = np.linalg.norm(step_change)
        if not 0 < change_norm < np.inf:
            return None
        slot = iteration % _HISTORY_LENGTH
        step_changes[slot] = step_change / change_norm
        iterate_changes[slot] = (next_iterate - iterate) / change_norm
        gram_matrix[slot] = gram_matrix[:, slot] = step_changes @ step_changes[slot]
        history_weights = np.linalg.lstsq(gram_matrix, step_changes @ next_step, rcond=1e-10)[0]
        step, iterate = next_step, next_iterate
        x = iterate - history_weights @ iterate_changes
    return None
