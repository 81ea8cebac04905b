"""Assembly of a `Program`, without the operations that are constant, repeated or unused."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from atrisk.compilation.interpreter.program import Instruction, NumpyFunction, Program

_SECONDS_PER_INSTRUCTION = 1.5e-6
_MAX_FOLDED_ELEMENTS = 2**16  # a larger constant is recomputed, so that a program stays small
_MAX_ARRAY_ELEMENTS = 2**22  # XLA fuses operations, and so needs less memory for larger arrays


class Value(NamedTuple):
    """An array that a program computes, with its NumPy `shape` and a unique `identifier`."""

    identifier: int
    shape: tuple[int, ...]


class _Operation(NamedTuple):
    """A call of `function` on the values `inputs`, before registers are allocated."""

    function: NumpyFunction
    inputs: Sequence[Value]
    outputs: list[Value]
    returns_sequence: bool
    estimated_seconds: float


class ProgramBuilder:
    """Collects NumPy calls on arguments of `argument_shapes`, and builds their `Program`."""

    def __init__(self, argument_shapes: Sequence[tuple[int, ...]]) -> None:
        self._value_count = 0
        self._constants: dict[int, np.ndarray] = {}
        self._operations: list[_Operation] = []
        self._outputs_by_key: dict[Hashable, list[Value]] = {}
        self.arguments = [self._create_value(shape) for shape in argument_shapes]

    def _create_value(self, shape: tuple[int, ...]) -> Value:
        self._value_count += 1
        return Value(self._value_count - 1, shape)

    def add_constant(self, array: np.ndarray) -> Value:
        """Return a value that holds `array`. Equal scalars share one value."""
        key = (array.dtype, array.tobytes()) if array.ndim == 0 else object()
        if key not in self._outputs_by_key:
            value = self._create_value(array.shape)
            self._constants[value.identifier] = array
            self._outputs_by_key[key] = [value]
        return self._outputs_by_key[key][0]

    def get_constant(self, value: Value) -> np.ndarray | None:
        """Return the array of `value` if it is known before the program runs, or else None."""
        return self._constants.get(value.identifier)

    def add_call(
        self,
        function: NumpyFunction,
        inputs: Sequence[Value],
        output_shapes: Sequence[tuple[int, ...]],
        *,
        key: Hashable | None,
        seconds_per_element: float,
        returns_sequence: bool = False,
    ) -> list[Value]:
        """Add the call `function(*inputs)`, and return its outputs, which have `output_shapes`.

        Calls with equal `key` and `inputs` are deduplicated and constant-folded, unless `key` is
        None. `seconds_per_element` is the cost for its largest array.
        """
        call_key = (key, *inputs)
        if key is not None and call_key in self._outputs_by_key:
            return self._outputs_by_key[call_key]
        element_count = max(map(math.prod, [*output_shapes, *(x.shape for x in inputs)]), default=0)
        is_constant = key is not None and all(x.identifier in self._constants for x in inputs)
        if is_constant and element_count <= _MAX_FOLDED_ELEMENTS:
            constant_output = function(*[self._constants[x.identifier] for x in inputs])
            arrays = constant_output if returns_sequence else [constant_output]
            outputs = [self.add_constant(np.asarray(array)) for array in arrays]
        else:
            outputs = [self._create_value(shape) for shape in output_shapes]
            seconds = _SECONDS_PER_INSTRUCTION + seconds_per_element * element_count
            if element_count > _MAX_ARRAY_ELEMENTS:
                seconds = math.inf
            self._operations.append(
                _Operation(function, inputs, outputs, returns_sequence, seconds)
            )
        self._outputs_by_key[call_key] = outputs
        return outputs

    def build(self, outputs: Sequence[Value]) -> Program:
        """Return the program that computes `outputs`.

        A register is reused after the last use of its value, which frees that array.
        """
        argument_count = len(self.arguments)
        register_by_value = {
            argument.identifier: argument.identifier for argument in self.arguments
        }
        registers: list[Any] = [None] * argument_count
        free_registers: list[int] = []

        def assign_register(value: Value) -> int:
            if value.identifier not in register_by_value:
                constant = self.get_constant(value)
                if constant is None and free_registers:
                    register_by_value[value.identifier] = free_registers.pop()
                else:
                    register_by_value[value.identifier] = len(registers)
                    registers.append(constant)
            return register_by_value[value.identifier]

        # In reverse order, a value holds its register from its last use to its definition.
        output_registers = [assign_register(value) for value in outputs]
        instructions = []
        estimated_seconds = _SECONDS_PER_INSTRUCTION
        for operation in reversed(self._operations):
            if not any(value.identifier in register_by_value for value in operation.outputs):
                continue
            targets = tuple(map(assign_register, operation.outputs))
            free_registers.extend(targets)
            sources = tuple(map(assign_register, operation.inputs))
            instructions.append(
                Instruction(
                    operation.function,
                    sources,
                    targets if operation.returns_sequence else targets[0],
                )
            )
            estimated_seconds += operation.estimated_seconds
        return Program(
            instructions[::-1], registers[argument_count:], output_registers, estimated_seconds
        )
