"""The parameter vector of `CompiledModel.ll_fn`, and the check that its layout is unambiguous.

atrisk's vector holds `params` in pytree order. acopula's holds the arguments of each copula, in the
order in which the model function creates them.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from atrisk.compilation.runtime import jit
from atrisk.copulas.base import record_copulas
from atrisk.likelihood.leaves import Leaf


def _define_operator(function: Callable[[Any, Any], Any]) -> Callable[..., FlatParameters]:
    """Return a method of `FlatParameters` that applies `function` to its values and an operand."""

    def apply_operator(self: FlatParameters, other: Any) -> FlatParameters:
        operand = other.values if isinstance(other, FlatParameters) else other
        return FlatParameters(function(self.values, operand))

    return apply_operator


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class FlatParameters:
    """A vector that is known to be in the order of `CompiledModel.flatten`.

    It keeps its type under arithmetic, JAX transformations and optax updates.
    """

    values: Any

    __array_priority__ = 1000  # so that NumPy defers to the reflected operators
    __add__ = __radd__ = _define_operator(operator.add)
    __mul__ = __rmul__ = _define_operator(operator.mul)
    __sub__ = _define_operator(operator.sub)
    __rsub__ = _define_operator(lambda values, other: other - values)
    __truediv__ = _define_operator(operator.truediv)

    def __neg__(self) -> FlatParameters:
        return FlatParameters(-self.values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype, copy=copy)

    def __jax_array__(self) -> Array:
        return jnp.asarray(self.values)

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Any:
        return iter(self.values)

    def __getitem__(self, index: Any) -> Any:
        return self.values[index]

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.values)


def is_layout_ambiguous(call_model: Callable[[Any], Any], template: Any) -> bool:
    """Return whether acopula would give a vector as long as `template`'s a different meaning.

    `call_model(params)` returns the tree that the model function builds.
    """

    def list_arguments(params: Any) -> tuple[list[Any], list[Any]]:
        with record_copulas() as copulas:
            leaves = _list_leaves(call_model(params))
        copula_arguments = jax.tree.leaves([vars(copula) for copula in copulas])
        # acopula adds the array arguments of each TensorFlow Probability margin.
        margin_arguments = jax.tree.leaves([getattr(x.margin, "parameters", {}) for x in leaves])
        return (
            [x for x in copula_arguments if isinstance(x, Array | np.ndarray | float | int)],
            [x for x in margin_arguments if isinstance(x, Array)],
        )

    rng = np.random.default_rng(0)
    probe = jax.tree.map(lambda x: np.asarray(rng.uniform(1, 2, np.shape(x))), template)
    with jax.core.eval_context():
        copula_arguments, margin_arguments = jit(list_arguments, returns_numpy=True)(probe)
    acopula_vector, vector = (
        np.concatenate([[], *map(np.ravel, arrays)])
        for arrays in (copula_arguments + margin_arguments, jax.tree.leaves(probe))
    )
    return len(acopula_vector) == len(vector) and not np.array_equal(acopula_vector, vector)


def _list_leaves(member: Any) -> list[Leaf]:
    """Return the leaves under `member`, which is a node or a leaf of a model tree."""
    if isinstance(member, Leaf):
        return [member]
    return [leaf for child in member.children for leaf in _list_leaves(child)]
