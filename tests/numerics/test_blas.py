"""The temporary limit on BLAS threads."""

import pytest
from threadpoolctl import threadpool_info

from atrisk.numerics.blas import limit_blas_threads


def get_blas_thread_counts():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def test_restores_thread_count_after_overlapping_contexts_and_exceptions():
    expected = get_blas_thread_counts()
    first_context = limit_blas_threads(10**6, 3)
    second_context = limit_blas_threads(10**6, 3)
    first_context.__enter__()
    second_context.__enter__()
    first_context.__exit__(None, None, None)
    second_context.__exit__(None, None, None)
    with pytest.raises(ZeroDivisionError), limit_blas_threads(10**6, 3):
        raise ZeroDivisionError
    assert get_blas_thread_counts() == expected
