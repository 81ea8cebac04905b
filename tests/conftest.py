import math
import sys

import hypothesis
import pytest

import atrisk as ar
from atrisk.compilation.cache import use_compilation_cache
from tests.support.reference import read_reference_dataset

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def eyes():
    return ar.datasets.load("retinopathy")


@pytest.fixture
def lung():
    return read_reference_dataset("lung")


@pytest.fixture
def tfd():
    if sys.version_info >= (3, 15):
        pytest.skip("TensorFlow Probability needs dm-tree, which has no build for Python 3.15")
    from tensorflow_probability.substrates.jax import distributions

    return distributions


@pytest.fixture(autouse=True, scope="session")
def _cache_compiled_programs():
    """Share the tests' own compiled programs too, between workers and between runs."""
    with use_compilation_cache():
        yield


@pytest.fixture(autouse=True, scope="session")
def _compile_only_large_calls():
    """Whether a kernel is compiled, and so its last bits, must not depend on earlier tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("atrisk.compilation.execution._HOT_CALL_COUNT", math.inf)
        yield


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_programs():
    """Each holds memory maps, and a process may have only so many."""
    yield
    import jax

    jax.clear_caches()


@pytest.fixture(autouse=True)
def _release_after_a_slow_test(request):
    yield
    if request.node.get_closest_marker("slow"):
        import jax

        jax.clear_caches()
