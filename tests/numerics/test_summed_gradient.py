"""`apply_with_summed_gradient` has the derivatives of its function, and one loop for a sum."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from atrisk.numerics.summed_gradient import apply_with_summed_gradient, is_compiling_gradient

ROWS = np.linspace(0.1, 2, 11), np.arange(11) % 2 == 0  # in blocks of 4, of which two overlap
THETA = np.array([0.7, 1.3])


def evaluate_rows(theta, rows):
    times, is_doubled = rows
    return jnp.sin(theta[0] * times) * theta[1] ** (2 + is_doubled)


def evaluate_in_blocks(theta, rows):
    return apply_with_summed_gradient(evaluate_rows, theta, rows, 4)


def build_loss(function, reduce=jnp.sum):
    return lambda theta: reduce(function(theta, ROWS))


TRANSFORMATIONS = {
    "sum": lambda f: jax.value_and_grad(build_loss(f)),
    "function of mean": lambda f: jax.grad(build_loss(f, lambda x: jnp.exp(-x.mean()))),
    "weighted": lambda f: jax.value_and_grad(build_loss(f, lambda x: x @ ROWS[0])),
    "nonlinear hessian": lambda f: jax.hessian(build_loss(f, lambda x: (x**2).sum())),
    "reverse over reverse": lambda f: jax.jacrev(jax.grad(build_loss(f))),
    "reverse over forward": lambda f: jax.jacrev(jax.jacfwd(build_loss(f))),
    "jacobian": lambda f: jax.jacrev(build_loss(f, lambda x: x)),
    "linearize": lambda f: lambda x: jax.linearize(build_loss(f, lambda y: y), x)[1](x),
    "vmap": lambda f: lambda x: jax.vmap(jax.grad(build_loss(f)))(jnp.stack([x, 2 * x])),
    "rows": lambda f: lambda x: jax.grad(lambda y: f(y, (y[0] * ROWS[0], ROWS[1])).sum())(x),
}


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_matches_direct_differentiation(name):
    actual, expected = (
        np.hstack(jax.tree.leaves(jax.jit(TRANSFORMATIONS[name](function))(THETA)))
        for function in (evaluate_in_blocks, evaluate_rows)
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


@pytest.mark.parametrize(("name", "loop_count"), [("sum", 1), ("weighted", 2)])
def test_second_pass_is_compiled_only_for_unequal_cotangents(name, loop_count):
    program = jax.jit(TRANSFORMATIONS[name](evaluate_in_blocks)).lower(THETA).as_text()
    assert program.count("stablehlo.while") == loop_count
    assert program.count("stablehlo.cosine") == 1  # only one of the loops differentiates


def test_detects_reverse_mode_only_under_jit():
    results = []

    def record_result(theta):
        results.append(is_compiling_gradient(theta))
        return theta.sum()

    for transformed_function in (jax.grad(record_result), jax.jacfwd(record_result)):
        transformed_function(THETA)
        jax.jit(transformed_function)(THETA)
    assert results == [False, True, False, False]
