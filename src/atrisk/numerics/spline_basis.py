"""The truncated power basis of a natural cubic spline."""

from collections.abc import Sequence
from typing import Any


def compute_spline_basis(x: Any, knots: Sequence[Any], derivative: bool = False) -> list[Any]:
    """Evaluate the natural cubic spline basis of Royston and Parmar (2002) at `x`.

    The result lists 1, `x`, and for each interior knot a cubic that is linear outside the boundary
    `knots`; or their derivatives, if `derivative` is true. `x` is a NumPy or JAX array.
    """
    first_knot, *interior_knots, last_knot = knots
    # Far beyond the last knot the cubes would cancel, so extrapolate along the tangent there.
    clipped_x = x.__array_namespace__().where(x > last_knot, last_knot, x)

    def compute_truncated_cube(knot: Any) -> Any:
        distance_past_knot = (clipped_x > knot) * (clipped_x - knot)
        return (
            distance_past_knot
            * distance_past_knot
            * (3.0 if derivative else distance_past_knot + 3 * (x - clipped_x))
        )

    cubic_basis_terms = []
    for knot in interior_knots:
        first_knot_weight = (last_knot - knot) / (last_knot - first_knot)
        cubic_basis_terms.append(
            compute_truncated_cube(knot) - first_knot_weight * compute_truncated_cube(first_knot)
        )
    return [0.0, 1.0, *cubic_basis_terms] if derivative else [1.0, x, *cubic_basis_terms]
