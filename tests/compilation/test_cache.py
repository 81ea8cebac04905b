"""The per-user compilation cache."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

from atrisk.compilation.cache import CompilationCache
from atrisk.compilation.execution import force_compilation
from atrisk.compilation.runtime import jit

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses XDG_CACHE_HOME")


@pytest.fixture
def cache(tmp_path):
    return CompilationCache(tmp_path / "compiled-host", max_bytes=3500)


@pytest.fixture
def compile_program(tmp_path, monkeypatch):
    """Return a function that JIT-compiles a program and returns the resulting cache files.

    The cache is in `tmp_path`, separate from that of the test suite.
    """
    if jax.config.jax_compilation_cache_dir is not None:
        pytest.skip("JAX's own cache is configured")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("atrisk.compilation.cache._MIN_COMPILE_SECONDS", 0.0)

    def compile_program(compiler):
        kernel = force_compilation()(compiler(lambda x: 3 * x + 1))
        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(kernel, np.ones(1)).result()
        assert np.asarray(result) == 4
        return list(tmp_path.glob("atrisk/*/*"))

    return compile_program


def test_caches_only_atrisk_programs(compile_program):
    entries = compile_program(jit)
    assert len(entries) == 1
    entries[0].unlink()
    assert compile_program(jax.jit) == []
    assert jax.config.jax_compilation_cache_dir is None


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("truncated_length", [0, 100, -1])
def test_truncated_entry_is_replaced_and_then_reused(compile_program, truncated_length):
    (entry,) = compile_program(jit)
    truncated_content = entry.read_bytes()[:truncated_length]
    entry.write_bytes(truncated_content)
    assert compile_program(jit) == [entry]
    assert entry.read_bytes() != truncated_content
    inode = entry.stat().st_ino
    compile_program(jit)
    assert entry.stat().st_ino == inode


def test_least_recently_used_entries_are_evicted_for_all_hosts(cache, tmp_path):
    other_host_cache = CompilationCache(tmp_path / "compiled-other", cache.max_bytes)
    for timestamp, (host_cache, key) in enumerate(
        [(cache, "a"), (other_host_cache, "b"), (cache, "c")]
    ):
        host_cache.put(key, bytes(1000))
        os.utime(host_cache._get_path(key), (timestamp, timestamp))
    assert cache.get("a") == bytes(1000)
    cache.put("d", bytes(1000))
    assert other_host_cache.get("b") is None
    assert [cache.get(key) for key in "acd"] == [bytes(1000)] * 3


def test_world_writable_directory_disables_cache(cache):
    cache.put("a", b"program")
    assert cache.directory.stat().st_mode & 0o777 == 0o700
    cache.directory.chmod(0o777)
    cache.put("b", b"program")
    assert cache.get("a") is None
    assert len(list(cache.directory.iterdir())) == 1


def test_unwritable_directory_disables_cache(cache):
    cache.directory.write_text("a file")
    cache.put("a", b"program")
    assert cache.get("a") is None


def run_python(tmp_path, program, **environment_variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    environment |= {
        "XDG_CACHE_HOME": str(tmp_path),
        "JAX_LOG_COMPILES": "1",
        "ATRISK_COMPILE": "always",
        **environment_variables,
    }
    command = [sys.executable, "-c", program]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


FIT_SCRIPT = """
import jax, atrisk.margins, atrisk as ar
jax.numpy.ones(3).sum()
print(ar.fit("Surv(time, event) ~ risk", ar.datasets.load("retinopathy")).loglik)
"""


@pytest.mark.slow
def test_second_process_hits_cache_although_jax_started_first(tmp_path):
    first_run, second_run = (run_python(tmp_path, FIT_SCRIPT) for _ in range(2))
    assert "cache hit" not in first_run.stderr
    assert "cache hit" in second_run.stderr
    assert first_run.stdout == second_run.stdout


@pytest.mark.slow
@pytest.mark.parametrize("is_enabled", [False, True])
def test_explicit_jax_cache_settings_apply(tmp_path, is_enabled):
    jax_cache_directory = tmp_path / "jax"
    environment_variables = {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    if is_enabled:
        environment_variables["JAX_COMPILATION_CACHE_DIR"] = str(jax_cache_directory)
    else:
        environment_variables["JAX_ENABLE_COMPILATION_CACHE"] = "0"
    run_python(
        tmp_path, "from atrisk.copulas import Frank; Frank(2.0).tau", **environment_variables
    )
    assert any(jax_cache_directory.glob("*")) == is_enabled
    assert not (tmp_path / "atrisk").exists()
