"""Parallel execution of independent jobs, with an optional progress bar."""

from collections.abc import Callable, Iterable, Sequence

from atrisk.progress import track_progress


def map_parallel[Input, Output](
    function: Callable[[Input], Output],
    inputs: Sequence[Input],
    n_jobs: int,
    progress_title: str | None,
) -> list[Output]:
    """Apply `function` to `inputs` on `n_jobs` threads, and return the results in order.

    A progress bar is written to stderr unless `progress_title` is None.
    """
    results: Iterable[Output] = map(function, inputs)
    if n_jobs != 1:
        from joblib import Parallel, delayed

        # Threads share the history matrix, and BLAS and most learners release the GIL.
        pool = Parallel(n_jobs, prefer="threads", return_as="generator")
        results = pool(delayed(function)(argument) for argument in inputs)
    if progress_title:
        results = track_progress(results, progress_title, len(inputs))
    return list(results)
