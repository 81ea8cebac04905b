"""Polynomial interpolation on [-1, 1] at a fixed number of Chebyshev nodes."""

import numpy as np
from numpy.polynomial import chebyshev

NODE_COUNT = 16
NODES = chebyshev.chebpts1(NODE_COUNT)


def evaluate_basis(points: np.ndarray) -> np.ndarray:
    """Return the Chebyshev polynomials at `points`, with shape (points, `NODE_COUNT`)."""
    return chebyshev.chebvander(points, NODE_COUNT - 1)


# Maps a function's values at `NODES` to the coefficients of its interpolant in that basis.
VALUES_TO_COEFFICIENTS = np.linalg.inv(evaluate_basis(NODES))
