"""Kernels run in NumPy until compiling them pays."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src import compiler

import atrisk as ar
from atrisk.compilation.execution import expect_calls, force_compilation
from atrisk.compilation.runtime import jit


@pytest.fixture
def compiled_kernels(monkeypatch):
    """The names of the kernels that XLA is asked to compile during the test."""
    names = []
    compile_module = compiler.compile_or_get_cached

    def record_name(backend, module, *arguments, **options):
        name = module.operation.attributes["sym_name"].value
        if "atrisk_kernel" in name:
            names.append(name)
        return compile_module(backend, module, *arguments, **options)

    monkeypatch.setattr(compiler, "compile_or_get_cached", record_name)
    return names


def build_kernel():
    return jit(lambda x: jnp.exp(x).sum())


def test_small_input_is_not_compiled_under_eager_transformations(compiled_kernels):
    kernel = build_kernel()
    x = np.array([0.5, 1.5])
    assert isinstance(kernel(x), jax.Array)
    np.testing.assert_allclose(jax.grad(kernel)(x), np.exp(x))
    np.testing.assert_allclose(jax.hessian(kernel)(x), np.diag(np.exp(x)))
    np.testing.assert_allclose(jax.vmap(kernel)(x), np.exp(x))
    assert not compiled_kernels


def test_only_expected_repeats_compile_a_short_kernel(compiled_kernels, monkeypatch):
    monkeypatch.setattr("atrisk.compilation.execution._HOT_CALL_COUNT", 3)  # conftest disables it
    kernel = build_kernel()
    x = np.zeros(100_000)
    assert {float(kernel(x)) for _ in range(500)} == {len(x)}
    assert not compiled_kernels
    with expect_calls(2):
        assert {float(kernel(x)) for _ in range(500)} == {len(x)}
    assert len(compiled_kernels) == 1


def test_expected_calls_bring_compilation_forward(compiled_kernels):
    with expect_calls(1000):
        assert build_kernel()(np.zeros(100_000)) == 100_000
    assert len(compiled_kernels) == 1


def test_large_input_and_long_loop_are_compiled_at_once(compiled_kernels):
    assert build_kernel()(np.zeros(2**23)) == 2**23
    assert jit(lambda x: jax.lax.fori_loop(0, 10**7, lambda _, y: y + 1, x))(0.0) == 10**7
    assert len(compiled_kernels) == 2


def test_random_keys_are_compiled(compiled_kernels):
    key = jax.random.key(0)
    assert jit(lambda key: jax.random.normal(key))(key) == jax.random.normal(key)
    assert len(compiled_kernels) == 1


def test_output_does_not_share_memory_with_input():
    x = np.ones(64)
    outputs = [jit(lambda x: x, returns_numpy=flag)(x) for flag in (False, True)]
    x[:] = 2
    np.testing.assert_array_equal(outputs, np.ones((2, 64)))


@pytest.mark.parametrize(
    "options",
    [
        {"dist": "weibull"},
        pytest.param({"dist": "lognormal"}, marks=pytest.mark.slow),
        pytest.param({"dist": "gengamma"}, marks=pytest.mark.slow),
        pytest.param({"frailty": "gamma", "cluster": "id"}, marks=pytest.mark.slow),
        pytest.param({"frailty": "lognormal", "cluster": "id"}, marks=pytest.mark.slow),
        pytest.param({"copula": "frank", "cluster": "id"}, marks=pytest.mark.slow),
    ],
)
def test_compiled_fit_equals_default_fit(eyes, options):
    default_fit = ar.fit("Surv(time, event) ~ treated + risk", eyes, **options)
    with force_compilation():
        compiled_fit = ar.fit("Surv(time, event) ~ treated + risk", eyes, **options)
    assert compiled_fit.loglik == pytest.approx(default_fit.loglik, rel=1e-12)
    np.testing.assert_allclose(compiled_fit.se, default_fit.se, rtol=1e-7)
