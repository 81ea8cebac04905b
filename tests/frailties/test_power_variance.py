"""The power variance transform's plain polynomial, against its form in extended range."""

import jax
import numpy as np
import pytest

from atrisk.compilation.runtime import jit
from atrisk.frailties import InverseGaussian, PowerVariance


@pytest.mark.parametrize(
    ("family", "parameters"), [(InverseGaussian, [1.3]), (PowerVariance, [1.3, 0.2])]
)
def test_value_and_gradient_do_not_depend_on_the_event_bound(family, parameters):
    def compute_log_likelihood(x, max_event_count):
        frailty = family.from_unchecked_parameters(*x[1:])
        cumhaz = x[0] * np.geomspace(1e-3, 1e3, 17)
        return frailty.log_transform_derivative(np.arange(17), cumhaz, max_event_count).sum()

    @jit
    def compute_both(x):
        return [jax.value_and_grad(compute_log_likelihood)(x, bound) for bound in (16, 33)]

    plain, extended = compute_both(np.array([0.7, *parameters]))
    for actual, expected in zip(plain, extended, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-10, equal_nan=False)
