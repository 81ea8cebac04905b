"""float64 under any setting of `jax_enable_x64`, the caller's settings, and forked workers."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest

import atrisk as ar
from atrisk import copulas, frailties, margins
from atrisk.compilation.runtime import jit
from tests.support import saved_models
from tests.support.copula_trees import assert_close, build_node, compile_tree


def run_python(program, **environment_variables):
    environment = {name: value for name, value in os.environ.items() if name != "JAX_ENABLE_X64"}
    command = [sys.executable, "-c", program]
    subprocess.run(command, env=environment | environment_variables, check=True, timeout=240)


def test_fit_is_float64_in_a_thread_with_x64_disabled(eyes):
    def fit_model():
        with jax.enable_x64(False):
            fit = ar.fit("Surv(time, event) ~ treated + risk", eyes)
            assert not jax.config.jax_enable_x64
        return fit

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(fit_model).result().loglik == pytest.approx(-832.877011, abs=1e-6)


@pytest.mark.parametrize(
    "compute_result",
    [
        lambda: margins.Weibull(1.3, 2.1).log_prob(0.7),
        lambda: saved_models.Lomax(1.3, 2.1).log_survival(0.7),
        lambda: copulas.Clayton(1.3).generator(0.7),
        lambda: copulas.Frank(1.3).tau,
        lambda: frailties.LogNormal(0.7).moments[1],
        lambda: ar.log_likelihood(margins.Exponential(1.3), lower=0.7, upper=0.7),
        lambda: compile_tree(build_node("clayton", 1.3, 0, 1)).eval([0.7, 0.1], [1.3]),
    ],
)
def test_result_is_independent_of_x64(compute_result):
    expected = compute_result()
    with jax.enable_x64(False):
        actual = compute_result()
    assert_close(actual, expected, 1e-14)


@pytest.mark.slow
@pytest.mark.parametrize("model_kind", ["spline", "frailty", "copula"])
def test_predictions_are_independent_of_x64(model_kind):
    file_name = f"{model_kind}-1.json"
    expected = json.loads((saved_models.SAVED_MODELS_DIRECTORY / "answers.json").read_text())[
        file_name
    ]
    with jax.enable_x64(False):
        actual = saved_models.compute_reference_values(
            ar.load(saved_models.SAVED_MODELS_DIRECTORY / file_name)
        )
    assert_close(actual, expected, 1e-9)


@pytest.mark.parametrize("transform", [jax.jit, jax.grad, jax.vmap])
def test_rejects_float32_tracing(transform):
    model = compile_tree(build_node("clayton", 1.3, 0, 1))
    with jax.enable_x64(False), pytest.raises(ar.ModelError, match="jax_enable_x64"):
        transform(lambda theta: model.eval([0.7, 0.1], theta))(np.ones(1))


def test_only_numerics_and_runtime_call_jax_jit_directly():
    package_directory = Path(ar.__file__).parent
    callers = [
        path.relative_to(package_directory)
        for path in package_directory.rglob("*.py")
        if re.search(r"(?<!`)jax\.jit", path.read_text())  # docstrings quote it in backticks
    ]
    other_callers = [path for path in callers if path.parts[0] != "numerics"]
    assert other_callers == [Path("compilation/runtime.py")]


def test_jit_computes_in_float64_with_x64_disabled():
    with jax.enable_x64(False):
        assert jit(lambda x: x)(1.0).dtype == np.float64


def test_default_float64_sets_no_environment_variable():
    run_python("""
import importlib.util, os, sys, atrisk
assert importlib.util.find_spec("jax") and "jax" not in sys.modules
import jax
assert jax.config.jax_enable_x64 and "JAX_ENABLE_X64" not in os.environ
""")


@pytest.mark.slow
@pytest.mark.parametrize("modules", ["atrisk, jax", "jax, atrisk"])
def test_explicit_float32_is_kept(modules):
    program = f"""
import {modules}
assert atrisk.margins.Weibull(1.3, 2.1).log_prob(0.7).dtype == "float64"
assert jax.numpy.ones(1).dtype == "float32"
"""
    run_python(program, JAX_ENABLE_X64="0")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_forked_worker_returns_result_or_raises():
    run_python("""
import multiprocessing, atrisk as ar, pytest

def fit_model(dist):
    return ar.fit("Surv(time, event) ~ risk", ar.datasets.load("retinopathy"), dist=dist).loglik

def fit_in_worker(dist):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(fit_model, [dist]).get(100)

assert fit_in_worker("weibull") == pytest.approx(fit_model("weibull"))
assert fit_in_worker("cox") == pytest.approx(fit_model("cox"))
assert fit_in_worker("weibull") == pytest.approx(fit_model("weibull"))  # XLA has not started
import jax
jax.devices()
with pytest.raises(ar.AtriskError, match="spawn"):
    fit_in_worker("weibull")
""")
