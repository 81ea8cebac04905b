"""Limit BLAS to one thread for products of tall, narrow matrices.

Extra threads do not speed up such products, and their busy-waiting after each product occupies
cores that the next operation needs.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_MIN_ROW_COUNT = 10_000
_MAX_COLUMN_COUNT = 50
# The thread limit is process-wide, so only the holder of this lock sets and restores it.
_thread_limit_lock = threading.Lock()
_get_threadpool_controller = cache(ThreadpoolController)


@contextmanager
def limit_blas_threads(row_count: int, column_count: int) -> Iterator[None]:
    """Use one BLAS thread in this context if a `row_count` by `column_count` matrix is tall."""
    is_tall_and_narrow = row_count >= _MIN_ROW_COUNT and column_count <= _MAX_COLUMN_COUNT
    if not is_tall_and_narrow or not _thread_limit_lock.acquire(blocking=False):
        yield
        return
    try:
        with _get_threadpool_controller().limit(limits=1, user_api="blas"):
            yield
    finally:
        _thread_limit_lock.release()
