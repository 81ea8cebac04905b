"""Waiting for XLA in a way that Ctrl-C can interrupt.

Python handles a signal only between bytecodes, so it cannot while the main thread is inside XLA.
Interrupted work is abandoned, and finishes in the background.
"""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import jax

from atrisk.compilation.cache import is_cache_active


def wait_until_ready[T](outputs: T) -> T:
    """Return the pytree `outputs`, once XLA has computed each of its arrays."""
    if all(array.is_ready() for array in jax.tree.leaves(outputs)):
        return outputs
    return _call_in_daemon_thread(functools.partial(jax.block_until_ready, outputs))


def _call_in_daemon_thread[T](function: Callable[[], T]) -> T:
    """Return `function()`, evaluated in a thread that does not delay the interpreter's exit."""
    future: Future[T] = Future()

    def store_outcome() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=store_outcome, daemon=True).start()
    return future.result()


def install_interruptible_compiler() -> None:
    """Patch JAX's private `backend_compile_and_load`, to compile atrisk's programs in a thread."""
    from jax._src import compiler

    compile_module = compiler.backend_compile_and_load

    def compile_interruptibly(*arguments: Any, **options: Any) -> Any:
        compile_now = functools.partial(compile_module, *arguments, **options)
        return _call_in_daemon_thread(compile_now) if is_cache_active() else compile_now()

    compiler.backend_compile_and_load = compile_interruptibly
