"""The basis of `pspline()`: a natural cubic spline whose roughness is a sum of squares."""

from typing import Any

import numpy as np

from atrisk.errors import ModelError

SMOOTH_FUNCTION_NAME = "pspline"
_MAX_COLUMN_COUNT = 100


def compute_smooth_basis(
    x: np.ndarray,
    df: int | None = None,
    nterm: int = 10,
    *,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    _state: Any = None,
) -> dict[int, np.ndarray]:
    """Return up to `nterm` basis functions at `x`, as columns numbered from 1.

    The first is linear. The squared norm of the other coefficients is the integral of the squared
    second derivative, with `lower_bound` to `upper_bound` as the unit interval. `_state` stores the
    knots, which are quantiles of the distinct values, and `df`, the effective degrees of freedom
    (None or 0 to estimate them).
    """
    from scipy.interpolate import BSpline

    if "knots" not in _state:
        if not 3 <= nterm <= _MAX_COLUMN_COUNT or nterm % 1:
            raise ModelError(
                f"In pspline(), nterm must be an integer from 3 to {_MAX_COLUMN_COUNT}, not "
                f"{nterm}."
            )
        distinct_values = np.unique(x[(x >= lower_bound) & (x <= upper_bound)])
        column_count = min(int(nterm), len(distinct_values) - 1)
        if column_count < 3:
            raise ModelError(
                f"pspline() needs 4 distinct values, and its column has {len(distinct_values)}. "
                "Use the column as a linear term or a factor."
            )
        if df and not 1 < df < column_count:
            raise ModelError(
                f"In pspline(), df must be from 2 to {column_count - 1}, not {df}. Leave it out to "
                "estimate it, or raise nterm."
            )
        probabilities = np.linspace(0, 1, column_count + 1)[1:-1]
        interior_knots = np.quantile(distinct_values, probabilities).tolist()
        _state.update(knots=[lower_bound, *interior_knots, upper_bound], df=df or None)
    knots = np.array(_state["knots"], float)
    unit_x = (x - knots[0]) / (knots[-1] - knots[0])
    unit_knots = (knots - knots[0]) / (knots[-1] - knots[0])

    # The second derivative is piecewise linear and 0 at both ends. `gram_matrix` holds the
    # integrated products of its basis functions (Green and Silverman 1994, section 2.1).
    widths = np.diff(unit_knots)
    off_diagonal = np.diag(widths[1:-1] / 6, 1)
    gram_matrix = np.diag((widths[:-1] + widths[1:]) / 3) + off_diagonal + off_diagonal.T
    second_derivatives = np.linalg.inv(np.linalg.cholesky(gram_matrix)).T
    spline = BSpline(
        np.pad(unit_knots, 1, mode="edge"), np.pad(second_derivatives, [(1, 1), (0, 0)]), 1
    ).antiderivative(2)
    clipped_x = np.clip(unit_x, 0, 1)
    basis = spline(clipped_x) + (unit_x - clipped_x)[:, None] * spline(clipped_x, 1)
    basis -= unit_x[:, None] * spline(1.0)
    return dict(enumerate([unit_x, *basis.T], 1))
