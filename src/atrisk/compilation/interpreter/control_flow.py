"""Python loops and branches for JAX's control flow primitives.

Each builder takes an equation and a function that translates a jaxpr. A body is translated when it
first runs, so a branch that is never taken costs nothing.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn

from atrisk.compilation.interpreter.program import NumpyFunction, Program, active_budget
from atrisk.compilation.interpreter.structural import get_dtype, get_shape

type Translator = Callable[[Jaxpr], Program]


def _build_conditional(equation: JaxprEqn, translate: Translator) -> NumpyFunction:
    get_branch = cache(lambda index: translate(equation.params["branches"][index]))
    return lambda index, *operands: get_branch(int(index)).run(operands)


def _build_while_loop(equation: JaxprEqn, translate: Translator) -> NumpyFunction:
    get_condition = cache(partial(translate, equation.params["cond_jaxpr"]))
    get_body = cache(partial(translate, equation.params["body_jaxpr"]))
    body_start = equation.params["cond_nconsts"]
    carry_start = body_start + equation.params["body_nconsts"]

    def run_while_loop(*operands: Any) -> list[Any]:
        carry = list(operands[carry_start:])
        while (is_active := get_condition().run([*operands[:body_start], *carry])[0]).any():
            new_carry = get_body().run([*operands[body_start:carry_start], *carry])
            if is_active.ndim:  # under vmap, the elements that have finished keep their values
                new_carry = [
                    np.where(is_active.T, new.T, old.T).T
                    for new, old in zip(new_carry, carry, strict=True)
                ]
            carry = new_carry
        return carry

    return run_while_loop


def _build_scan(equation: JaxprEqn, translate: Translator) -> NumpyFunction:
    get_body = cache(partial(translate, equation.params["jaxpr"]))
    operand_groups = equation.params["ft_in"].update(equation.invars).unpack()
    constant_count, carry_count, _ = (len(list(group)) for group in operand_groups)
    input_start = constant_count + carry_count
    indices = range(equation.params["length"])[:: -1 if equation.params["reverse"] else 1]
    output_types = [(get_shape(x), get_dtype(x)) for x in equation.outvars[carry_count:]]

    def run_scan(*operands: Any) -> list[Any]:
        budget = active_budget.get()
        initial_seconds = budget.used_seconds
        carry = list(operands[constant_count:input_start])
        stacked_outputs = [np.empty(shape, dtype) for shape, dtype in output_types]
        for index in indices:
            step_inputs = [stacked[index] for stacked in operands[input_start:]]
            body_outputs = get_body().run([*operands[:constant_count], *carry, *step_inputs])
            carry = body_outputs[:carry_count]
            for stacked, step_output in zip(
                stacked_outputs, body_outputs[carry_count:], strict=True
            ):
                stacked[index] = step_output
            if index == indices[0]:  # stop early if the remaining steps would exceed the budget
                budget.require((budget.used_seconds - initial_seconds) * (len(indices) - 1))
        return [*carry, *stacked_outputs]

    return run_scan


CONTROL_FLOW_BUILDERS: dict[str, Callable[[JaxprEqn, Translator], NumpyFunction]] = {
    "cond": _build_conditional,
    "scan": _build_scan,
    "while": _build_while_loop,
}
