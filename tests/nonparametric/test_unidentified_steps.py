"""Turnbull curves whose adjacent hazard increments are not separately identified."""

import numpy as np

import atrisk as ar


def test_merges_steps_that_are_not_separately_identified():
    # One row leaves and one enters at 1.5, so only the sum of the hazards on (1, 1.5] and
    # (1.5, 2] matters: one of two fails, for a survival of 1/2.
    data = {
        "entry": [0, 0, 1.5, 0],
        "lower": [1, 1.5, 3, 0.5],
        "upper": [2, np.inf, np.inf, np.inf],
    }
    prediction = ar.curve("Interval(lower, upper) ~ 1", data, entry="entry").predict(times=2)
    expected = [[0.5, 0.125**0.5]]
    np.testing.assert_allclose(prediction[["estimate", "std.error"]], expected, rtol=1e-5)
