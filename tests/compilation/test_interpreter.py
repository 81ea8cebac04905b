"""NumPy evaluation of traced programs agrees with XLA, at edge cases too."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special

from atrisk.compilation.execution import evaluate_if_cheap

SPECIAL_VALUES = np.array([-np.inf, -1e30, -2.5, -0.5, 0, 1e-20, 0.5, 1.5, 1e30, np.inf, np.nan])
MATRIX = np.random.default_rng(0).normal(size=(4, 5))
INDICES = np.array([3, -1, 0, 7, 3, -9])


def assert_matches_xla(function, *arguments):
    traced = jax.jit(function).trace(*arguments)
    actual_outputs = evaluate_if_cheap(traced.jaxpr, arguments)
    expected_outputs = jax.tree.leaves(jax.jit(function)(*arguments))
    for actual, expected in zip(actual_outputs, expected_outputs, strict=True):
        np.testing.assert_allclose(actual, np.asarray(expected), rtol=1e-12, strict=True)


def test_elementwise_functions_match_at_special_values():
    def apply_functions(x):
        unary_functions = [jnp.exp, jnp.expm1, jnp.log, jnp.log1p, jnp.sqrt, lax.rsqrt, jnp.sign]
        unary_functions += [jnp.floor, jnp.rint, lax.round, jnp.tanh, special.erfc, special.expit]
        binary_functions = [jnp.maximum, jnp.minimum, jnp.divide, jnp.fmod, jnp.logaddexp]
        return (
            [function(x) for function in unary_functions],
            [function(x[:, None], x) for function in binary_functions],
            [x.astype(dtype) for dtype in (np.int32, np.int64, bool)],
            [x**3, x**-2, jnp.abs(x) ** x[:, None], jnp.clip(x, -1, 1), x * 1 + 0],
        )

    assert_matches_xla(apply_functions, SPECIAL_VALUES)


def test_integer_and_complex_arithmetic_matches():
    def apply_functions(n, x):
        z = lax.complex(x, x[::-1]) * 1e-12
        bits = lax.bitcast_convert_type(x, np.int64)
        return (
            [n // 2, n % 4, lax.div(n, -2), n >> 1, n << 3, bits >> 52],
            [lax.population_count(n), jnp.searchsorted(SPECIAL_VALUES, x)],
            lax.shift_right_logical(n, 60),
            [jnp.log1p(z), jnp.expm1(z), jnp.abs(z), jnp.conj(z).imag],
        )

    assert_matches_xla(apply_functions, INDICES, MATRIX)


def test_special_functions_and_their_derivatives_match():
    def apply_functions(x):
        functions = [special.gammaln, special.digamma, special.log_ndtr, special.i0e]
        return [(f(x), jax.vmap(jax.grad(f))(x)) for f in functions], special.gammainc(x, x + 1)

    assert_matches_xla(apply_functions, np.array([0.1, 0.7, 3.0, 12.0]))


def test_structural_operations_match():
    def apply_operations(x):
        broadcast = jnp.broadcast_to(x[:, None, :1], (4, 3, 5))
        paddings = [(1, 2, 0), (-1, 3, 2), (-4, -1, 1), (2, -7, 3), (-6, 3, 0)]
        return (
            [lax.pad(x, 9.0, [(0, 0, 0), padding]) for padding in paddings],
            [broadcast, broadcast.sum(1), broadcast.reshape(6, 10), broadcast.T[::2, 1:]],
            [jnp.einsum("ij,ikj->ki", x, broadcast), x @ x.T, jnp.vdot(x, x), jnp.eye(3, k=1)],
            [lax.cumsum(x, 1, reverse=True), lax.cummax(x, 0), x.argmax(1), (x > 0).any(0)],
            [jnp.sort(x, 0), jnp.argsort(x), jnp.split(x, [1, 3], 1), jnp.tile(x, (2, 1))],
            [jnp.stack([x, -x], 1), jnp.unstack(x, axis=1), jnp.max(x[:0], initial=-np.inf)],
        )

    assert_matches_xla(apply_operations, MATRIX)


@pytest.mark.parametrize("mode", ["clip", "fill"])
def test_indexing_matches_for_indices_out_of_range(mode):
    def apply_indexing(x, indices):
        def gather_row(row, index):
            return row.at[index].get(mode=mode)

        def sum_slices(x):
            return jax.vmap(lambda row, i: lax.dynamic_slice(row, [i], [2]))(x, indices[:4]).sum()

        updates = jnp.arange(30.0).reshape(6, 5)
        return (
            [x.at[indices].get(mode=mode), x.at[indices[:, None], indices].get(mode=mode)],
            [jax.vmap(gather_row, (1, 0), 0)(x, indices[:5]), jax.value_and_grad(sum_slices)(x)],
            [x.at[indices].add(updates, mode=mode), x.at[indices].max(updates, mode=mode)],
            [x.at[1:3, indices[2:4]].set(7.0, mode=mode), x.at[:, ::2].multiply(2.0)],
            lax.dynamic_update_slice(x, jnp.ones((2, 2)), (indices[3], indices[5])),
        )

    assert_matches_xla(apply_indexing, MATRIX, INDICES)


def test_control_flow_matches():
    def run_loops(x):
        def scan_rows(x):
            def update_carry(carry, row):
                carry = lax.cond(row[0] > 0, jnp.sin, jnp.cos, carry * x[0] + row)
                return carry, carry.sum()

            return lax.scan(update_carry, x[1], x, reverse=True)[1] @ jnp.arange(4.0)

        def halve_until_small(row):
            return lax.while_loop(lambda y: jnp.abs(y).max() > 0.01, lambda y: y / 2, row)

        return jax.value_and_grad(scan_rows)(x), jax.vmap(halve_until_small)(x * x * x)

    assert_matches_xla(run_loops, MATRIX)
