"""The choice between NumPy and XLA for each call of a traced function.

Compilation takes about a second, whereas NumPy evaluates a small kernel in a millisecond. A kernel
is therefore compiled only if one call would take NumPy longer than compilation, or once repeated
calls have taken a fraction of that time. The two agree to rounding error.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax.extend.core import Jaxpr, subjaxprs

from atrisk.compilation.interpreter.program import Budget, CompilationRequired, Program, use_budget
from atrisk.compilation.interpreter.translation import translate_jaxpr

# The seconds that XLA needs to compile a kernel for a CPU, as a polynomial in its equation count.
_COMPILE_TIME_COEFFICIENTS = (5e-7, 3e-3, 0.3)
# A kernel is compiled after this many calls, once they have taken this fraction of that time.
_HOT_CALL_COUNT = 3
_HOT_TIME_FRACTION = 0.4
# Outside `expect_calls`, shorter calls do not count, so small predictions never change in any bit.
_MIN_COUNTED_SECONDS = 0.01

_is_compilation_forced = ContextVar(
    "is_compilation_forced", default=os.environ.get("ATRISK_COMPILE") == "always"
)
_expected_call_count = ContextVar("expected_call_count", default=1)


@contextmanager
def force_compilation() -> Iterator[None]:
    """Compile every kernel that this thread calls, as ATRISK_COMPILE=always does for a process."""
    with _is_compilation_forced.set(True):
        yield


@contextmanager
def expect_calls(call_count: int) -> Iterator[None]:
    """Choose how to run a kernel as if each call of it stood for `call_count` calls, or 1."""
    with _expected_call_count.set(max(call_count, 1)):
        yield


class Interpreter:
    """Evaluates one jaxpr in NumPy, for as long as that is cheaper than compiling it."""

    def __init__(self, jaxpr: Jaxpr) -> None:
        equation_count = _count_equations(jaxpr)
        self._compile_seconds = float(np.polyval(_COMPILE_TIME_COEFFICIENTS, equation_count))
        self._call_count = 0
        self._total_seconds = 0.0
        self._program: Program | None = None
        self._argument_dtypes = [argument.dtype for argument in jaxpr.in_avals]
        self._requires_compilation = (
            bool(jaxpr.effects)
            or not all(isinstance(dtype, np.dtype) for dtype in self._argument_dtypes)
            or any(isinstance(constant, jax.core.Tracer) for constant in jaxpr.consts)
        )

    def try_evaluate(self, jaxpr: Jaxpr, arguments: Sequence[Any]) -> list[np.ndarray] | None:
        """Return the outputs of this interpreter's `jaxpr`, or None if it should be compiled.

        `arguments` holds its concrete inputs. No output shares memory with them.
        """
        if self._requires_compilation or _is_compilation_forced.get():
            return None
        expected_call_count = _expected_call_count.get()
        budget = Budget(self._compile_seconds / expected_call_count)
        try:
            with use_budget(budget):
                self._program = self._program or translate_jaxpr(jaxpr)
                # The rounding of a matrix product depends on the layout of its operands.
                arrays = [
                    np.asarray(argument, dtype, order="C")
                    for argument, dtype in zip(arguments, self._argument_dtypes, strict=True)
                ]
                outputs = self._program.run(arrays)
        except CompilationRequired:
            self._requires_compilation = True
            return None
        if expected_call_count > 1 or budget.used_seconds > _MIN_COUNTED_SECONDS:
            self._call_count += 1
            self._total_seconds += budget.used_seconds
        self._requires_compilation = (
            self._call_count >= _HOT_CALL_COUNT
            and self._total_seconds > _HOT_TIME_FRACTION * self._compile_seconds
        )
        return [np.array(output, order="C") for output in outputs]


_interpreters: WeakKeyDictionary[Jaxpr, Interpreter] = WeakKeyDictionary()


def evaluate_if_cheap(jaxpr: Jaxpr, arguments: Sequence[Any]) -> list[np.ndarray] | None:
    """Return the outputs of `jaxpr` on concrete `arguments`, or None if it should be compiled."""
    if jaxpr not in _interpreters:
        _interpreters[jaxpr] = Interpreter(jaxpr)
    return _interpreters[jaxpr].try_evaluate(jaxpr, arguments)


def _count_equations(jaxpr: Jaxpr) -> int:
    """Return the number of equations in `jaxpr` and, once each, in the jaxprs that it calls."""
    visited = {jaxpr}
    pending = [jaxpr]
    while pending:
        unvisited = set(subjaxprs(pending.pop())) - visited
        visited |= unvisited
        pending.extend(unvisited)
    return sum(len(body.eqns) for body in visited)
