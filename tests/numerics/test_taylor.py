"""Taylor expansion of JAX functions, against mpmath."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest

import atrisk as ar
from atrisk.numerics import special, taylor
from atrisk.numerics.extended_range import ExtendedFloat

RATES = np.array([0.5, 2.0, 3.0])


@pytest.mark.parametrize(
    ("function", "reference_function"),
    [
        (lambda t: jnp.log1p(jnp.expm1(-t) / 3), lambda t: mp.log1p(mp.expm1(-t) / 3)),
        (lambda t: jnp.sqrt(t) * t**-2 + t**3, lambda t: t**-1.5 + t**3),
        (lambda t: t**t / jnp.cbrt(1 + t), lambda t: t**t / mp.cbrt(1 + t)),
        (lambda t: jnp.tanh(t) + jax.nn.sigmoid(t), lambda t: mp.tanh(t) + 1 / (1 + mp.exp(-t))),
        (lambda t: jnp.logaddexp(t, -2 * t), lambda t: mp.log(mp.exp(t) + mp.exp(-2 * t))),
        (lambda t: jnp.where(t > 1, t, jnp.exp2(t) * jnp.square(t)), lambda t: 2**t * t**2),
        (lambda t: jnp.exp(-RATES * t)[1:].mean(), lambda t: (mp.exp(-2 * t) + mp.exp(-3 * t)) / 2),
        (
            lambda t: special.log1p_quotient(0.5, special.expm1_quotient(2.0, t)),
            lambda t: 2 * mp.log1p(mp.expm1(2 * t) / 4),
        ),
    ],
)
def test_coefficients_match_mpmath(function, reference_function):
    argument = ExtendedFloat.from_array(jnp.array([0.7, 1.0]))
    actual = jax.jit(lambda argument: taylor.expand(function, argument, 7).to_array())(argument)
    with mp.workdps(40):
        expected = np.array(mp.taylor(reference_function, 0.7, 6), float)
    np.testing.assert_allclose(actual, expected, rtol=1e-11)


def test_error_message_names_unsupported_operation():
    with pytest.raises(ar.ModelError, match="'erfc'"):
        taylor.expand(jax.scipy.special.erfc, ExtendedFloat.from_array(jnp.array([0.7, 1.0])), 3)
