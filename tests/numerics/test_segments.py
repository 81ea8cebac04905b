"""Segment sums and gathers under JAX's transformations."""

import jax
import numpy as np
from jax.test_util import check_grads

from atrisk.numerics import segments


def test_segment_sum_and_gather_support_vmap_and_second_derivatives():
    segment_ids = np.array([0, 0, 2, 2, 2])
    values = np.arange(30.0).reshape(2, 3, 5) / 30

    def scale_by_segment_sum_of_squares(values):
        sums_of_squares = segments.segment_sum(values**2, segment_ids, 3)
        return values * segments.gather_segments(sums_of_squares, segment_ids)

    expected = values * (values**2 @ (segment_ids == segment_ids[:, None]))
    np.testing.assert_allclose(jax.vmap(scale_by_segment_sum_of_squares, 1, 1)(values), expected)
    check_grads(scale_by_segment_sum_of_squares, (values,), 2)
