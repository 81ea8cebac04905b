"""A sequence of NumPy calls, and the budget that limits how long it may run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

type NumpyFunction = Callable[..., Any]


class CompilationRequired(Exception):
    """Raised if NumPy cannot evaluate a program, or would exceed its `Budget`."""


@dataclass
class Budget:
    """The estimated seconds that NumPy may use for one call of a jaxpr, and has used.

    Estimates come from operation counts and not from a clock, so a script always switches to
    compiled code at the same call, and its results are reproducible to the last bit.
    """

    max_seconds: float
    used_seconds: float = 0.0

    def require(self, seconds: float) -> None:
        """Raise `CompilationRequired` unless at least `seconds` remain."""
        if self.used_seconds + seconds > self.max_seconds:
            raise CompilationRequired

    def charge(self, seconds: float) -> None:
        """Record `seconds` as used, or raise `CompilationRequired` if fewer remain."""
        self.require(seconds)
        self.used_seconds += seconds


active_budget: ContextVar[Budget] = ContextVar("active_budget")


@contextmanager
def use_budget(budget: Budget) -> Iterator[None]:
    """Charge programs to `budget`, and let them give NaN or infinity silently, as XLA does."""
    token = active_budget.set(budget)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        active_budget.reset(token)


class Instruction(NamedTuple):
    """A call of `function` on the registers `inputs`, whose result goes to `outputs`.

    `outputs` is one register, or a tuple of them if `function` returns a sequence.
    """

    function: NumpyFunction
    inputs: tuple[int, ...]
    outputs: int | tuple[int, ...]


class Program(NamedTuple):
    """The NumPy calls that evaluate a jaxpr. Its arguments occupy the first registers."""

    instructions: list[Instruction]
    initial_registers: list[Any]  # those after the arguments: constants, or None
    output_registers: list[int]
    estimated_seconds: float  # for one run, without the bodies of its loops and conditionals

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        """Return the program's outputs for the NumPy `arguments`. Call it inside `use_budget`."""
        active_budget.get().charge(self.estimated_seconds)
        registers = [*arguments, *self.initial_registers]
        for function, inputs, outputs in self.instructions:
            if len(inputs) == 2:  # the commonest case, which is faster without a list
                step_output = function(registers[inputs[0]], registers[inputs[1]])
            else:
                step_output = function(*[registers[index] for index in inputs])
            if isinstance(outputs, int):
                registers[outputs] = step_output
            else:
                for index, array in zip(outputs, step_output, strict=True):
                    registers[index] = array
        return [registers[index] for index in self.output_registers]
