"""Concurrent evaluation of two independent NumPy computations."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

MIN_THREADED_ELEMENT_COUNT = 2**20  # threads are slower for arrays with fewer entries


def run_concurrently[A, B](
    compute_first: Callable[[], A], compute_second: Callable[[], B], element_count: int
) -> tuple[A, B]:
    """Return the results of both functions, from two threads if their `element_count` is large."""
    if element_count <= MIN_THREADED_ELEMENT_COUNT:
        return compute_first(), compute_second()
    with ThreadPoolExecutor(1) as executor:
        # The context holds `np.errstate`.
        future = executor.submit(copy_context().run, compute_second)
        return compute_first(), future.result()
