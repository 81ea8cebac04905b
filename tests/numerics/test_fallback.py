"""`call_with_fallback` equals its fallback under every transformation, and traces it lazily."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import atrisk as ar
from atrisk.numerics.fallback import call_with_fallback

ROWS = np.array([1.0, 2.0, 3.0])
SMALL_THETA = np.array([0.5, 0.3])
LARGE_THETA = np.array([400.0, 0.3])  # exp(400 * 2) overflows


def compute_naive_softplus(inputs):
    theta, rows, is_used = inputs
    values = jnp.log(1 + jnp.exp(theta[0] * rows)) ** theta[1] * is_used
    return values, ~jnp.isfinite(values).all()


def compute_stable_softplus(inputs):
    theta, rows, is_used = inputs
    return jnp.logaddexp(0.0, theta[0] * rows) ** theta[1] * is_used


def compute_with_fallback(inputs):
    return call_with_fallback(compute_naive_softplus, compute_stable_softplus, inputs)


def map_over_thetas(function):
    return lambda theta: jax.vmap(function)(jnp.stack([theta, SMALL_THETA])).sum()


def sum_in_loop(function):
    return lambda theta: jax.lax.map(function, jnp.stack([theta, SMALL_THETA])).sum()


TRANSFORMATIONS = {
    "value": lambda function: function,
    "grad": jax.grad,
    "jacfwd": jax.jacfwd,
    "hessian": jax.hessian,
    "reverse over reverse": lambda function: jax.jacrev(jax.grad(function)),
    "reverse over forward": lambda function: jax.jacrev(jax.jacfwd(function)),
    "grad of vmap": lambda function: jax.grad(map_over_thetas(function)),
    "vmap of grad": lambda function: map_over_thetas(jax.grad(function)),
    "grad of loop": lambda function: jax.grad(sum_in_loop(function)),
    "hessian of loop": lambda function: jax.hessian(sum_in_loop(function)),
}


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_matches_fallback_under_transformation(name):
    def transform(function):
        def compute_loss(theta):
            return (function((theta, ROWS, np.array([True, True, False]))) ** 2).sum()

        return jax.jit(TRANSFORMATIONS[name](compute_loss))

    compute_actual = transform(compute_with_fallback)
    compute_expected = transform(compute_stable_softplus)
    for theta in (SMALL_THETA, LARGE_THETA):
        np.testing.assert_allclose(compute_actual(theta), compute_expected(theta), rtol=1e-12)


def test_fallback_is_traced_once_and_only_when_needed():
    traced_inputs = []

    def record_trace(inputs):
        traced_inputs.append(inputs)
        return compute_stable_softplus(inputs)

    @jax.jit
    def evaluate(theta):
        return call_with_fallback(compute_naive_softplus, record_trace, (theta, ROWS, True))

    evaluate(SMALL_THETA).block_until_ready()
    assert not traced_inputs
    for _ in range(2):
        evaluate(LARGE_THETA).block_until_ready()
    assert len(traced_inputs) == 1


def test_model_error_in_fallback_gives_nan():
    def raise_error(inputs):
        raise ar.ModelError("The limit is exceeded.")

    @jax.jit
    def evaluate(theta):
        return call_with_fallback(compute_naive_softplus, raise_error, (theta, ROWS, True))

    assert np.isnan(evaluate(LARGE_THETA)).all()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs os.sched_setaffinity")
def test_compiled_fallback_runs_on_one_core_with_float32_default():
    # A callback that waited for XLA's only thread would never return.
    script = """
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
os.environ.update(JAX_ENABLE_X64="0", ATRISK_COMPILE="always")
import jax, numpy as np
from tests.numerics.test_fallback import LARGE_THETA, compute_with_fallback
rows = np.linspace(1, 3, 10**6)
with jax.enable_x64(True):
    compute = jax.value_and_grad(lambda x: compute_with_fallback((x, rows, True)).sum())
    value, gradient = jax.jit(compute)(LARGE_THETA)
    np.testing.assert_allclose(value, ((400 * rows) ** 0.3).sum(), rtol=1e-12)
    np.testing.assert_allclose(gradient[0], value * 0.3 / 400, rtol=1e-12)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
