"""The root search for the endpoints of profile likelihood intervals."""

import math

import pytest

from atrisk.optimize.profile import find_profile_crossing


@pytest.mark.parametrize("sign", [-1, 1])
def test_crossing_is_found_without_consuming_later_trial_values(sign):
    trial_parameter_values = iter([sign, 2 * sign, 3 * sign])
    crossing = find_profile_crossing(lambda x: 2 - x**2, 0.0, trial_parameter_values, 1e-10)
    assert crossing == pytest.approx(sign * math.sqrt(2), abs=1e-9)
    assert list(trial_parameter_values) == [3 * sign]


def test_crossing_is_none_if_every_trial_value_is_inside_the_confidence_interval():
    assert find_profile_crossing(lambda x: 2 - x**2, 0.0, [0.5, 1.0], 1e-10) is None
