"""Special cases and parameter validation of individual margins."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest

import atrisk as ar
from atrisk.margins import GeneralisedGamma, PiecewiseExponential, RoystonParmar


def test_generalised_gamma_is_differentiable_at_lognormal_limit():
    # To first order in Q the cdf at w is Phi(w) + Q phi(w) (w^2 + 2) / 6.
    def cdf(q):
        return jnp.exp(GeneralisedGamma(0.0, 1.0, q).log_cdf(jnp.e))

    value, derivative = jax.jit(jax.value_and_grad(cdf))(0.0)
    assert float(value) == pytest.approx(float(mp.ncdf(1)), rel=1e-13)
    assert float(derivative) == pytest.approx(float(mp.npdf(1)) / 2, rel=1e-12)


@pytest.mark.parametrize(
    "margin",
    [
        PiecewiseExponential([5.0, 2.0], [0.0, 0.0, -1.0]),
        RoystonParmar([0.0, 2.0, 1.0], [0.0, 1.0, 0.0]),
    ],
)
def test_rejects_unsorted_knots(margin):
    with pytest.raises(ar.ModelError, match="out of range"):
        ar.log_likelihood(margin, lower=3.0, upper=np.inf)
