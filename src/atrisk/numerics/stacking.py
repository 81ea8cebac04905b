"""Stack objects of equal structure, so that a compiled program does not grow with their number."""

import copy
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from atrisk.compilation.runtime import jax_scope


def get_concrete_value(array: Any) -> np.ndarray | None:
    """Return `array` as a NumPy array, or None if it is abstract, as under `jit` or `vmap`.

    Under `grad` alone, the value is available.
    """
    if isinstance(array, jax.core.Tracer):
        array = jax.lax.stop_gradient(array)
    return None if isinstance(array, jax.core.Tracer) else np.asarray(array)


def as_array(values: Any) -> Any:
    """Convert `values` to a JAX array if they contain tracers, and otherwise to a NumPy array."""
    has_tracers = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))
    return jnp.asarray(values) if has_tracers else np.asarray(values)


def _is_parameter(leaf: object) -> bool:
    return isinstance(leaf, float | np.floating | np.ndarray | Array)


def _to_pytree(instance: Any) -> Any:
    """Return `instance` if it is a registered pytree, and otherwise its attribute dictionary."""
    is_unregistered_pytree = jax.tree_util.all_leaves([instance]) and hasattr(instance, "__dict__")
    return vars(instance) if is_unregistered_pytree else instance


def _get_leaf_key(leaf: Any) -> Hashable:
    """Return a hashable key for the pytree `leaf` that ignores the values of numeric parameters.

    The key is the shape of a float or an array, the repr of an int or a str, and otherwise the id.
    """
    if _is_parameter(leaf):
        return np.shape(leaf)
    return repr(leaf) if isinstance(leaf, int | str) else id(leaf)


def get_structure_key(instance: Any) -> Any:
    """Return a hashable key that is equal for objects that differ only in parameter values."""
    leaves, structure = jax.tree.flatten(_to_pytree(instance))
    return type(instance), structure, tuple(map(_get_leaf_key, leaves))


def group_indices_by_key(keys: Iterable[Hashable]) -> list[list[int]]:
    """Return the indices of each distinct value in `keys`, in order of first appearance."""
    indices_by_key: dict[Hashable, list[int]] = {}
    for index, key in enumerate(keys):
        indices_by_key.setdefault(key, []).append(index)
    return list(indices_by_key.values())


@dataclass(frozen=True)
class StackedObjects[T]:
    """A batch of objects, such as copulas, that differ only in their numeric parameters.

    It stores the first object, and one stacked array for each parameter that varies.
    """

    first: T
    varying_parameters: dict[int, Array]  # keyed by leaf index, with objects on the first axis

    @staticmethod
    def from_instances(instances: Sequence[T]) -> StackedObjects[T]:
        """Stack `instances`, which must differ only in the values of their parameters."""
        varying_parameters = {}
        leaves_by_instance = [jax.tree.leaves(_to_pytree(instance)) for instance in instances]
        for leaf_index, leaves in enumerate(zip(*leaves_by_instance, strict=True)):
            if not _is_parameter(leaves[0]) or all(leaf is leaves[0] for leaf in leaves):
                continue
            if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
                varying_parameters[leaf_index] = jnp.stack(leaves)
            elif ((stacked_values := np.array(leaves)) != stacked_values[0]).any():
                varying_parameters[leaf_index] = jnp.asarray(stacked_values)
        return StackedObjects(instances[0], varying_parameters)

    def take(self, indices: np.ndarray) -> StackedObjects[T]:
        """Return a `StackedObjects` that holds only the objects at `indices`."""
        selected_parameters = {
            key: values[indices] for key, values in self.varying_parameters.items()
        }
        return replace(self, varying_parameters=selected_parameters)

    def map_traced_parameters(self, function: Callable[[Array], Array]) -> StackedObjects[T]:
        """Return a copy with `function` applied to each parameter that is a JAX float tracer."""

        def transform_tracers(indexed_leaves: Iterable[tuple[int, Any]]) -> dict[int, Array]:
            return {
                index: function(leaf)
                for index, leaf in indexed_leaves
                if isinstance(leaf, jax.core.Tracer) and leaf.dtype == float
            }

        first_object_leaves = jax.tree.leaves(_to_pytree(self.first))
        new_first_object = self._replace_leaves(transform_tracers(enumerate(first_object_leaves)))
        new_parameters = transform_tracers(self.varying_parameters.items())
        return StackedObjects(new_first_object, self.varying_parameters | new_parameters)

    def _replace_leaves(self, replacements: dict[int, Array]) -> T:
        """Return a copy of the first stacked object, with some of its pytree leaves replaced.

        `replacements` maps the index of a leaf to its new value.
        """
        pytree = _to_pytree(self.first)
        leaves, structure = jax.tree.flatten(pytree)
        new_leaves = [replacements.get(index, leaf) for index, leaf in enumerate(leaves)]
        new_pytree = jax.tree.unflatten(structure, new_leaves)
        if pytree is self.first:
            return new_pytree
        instance = copy.copy(self.first)
        vars(instance).update(new_pytree)
        return instance

    def broadcast(self) -> T:
        """Return a single object that represents all the stacked objects by broadcasting.

        Each parameter that varies between them has the shape (objects, 1).
        """
        parameter_columns = {
            key: values[:, None] for key, values in self.varying_parameters.items()
        }
        return self._replace_leaves(parameter_columns)

    def map(self, function: Callable[[T, Array], Any], values: Array) -> Any:
        """Return the array of `function(object i, values[i, j])` over the stacked objects.

        `values` has one row for each object.
        """

        def apply_to_object_values(parameters: dict[int, Array], row: Array) -> Any:
            instance = self._replace_leaves(parameters) if parameters else self.first
            return jax.vmap(lambda element: function(instance, element))(row)

        return jax.vmap(apply_to_object_values)(self.varying_parameters, values)

    def trace_scalar_function(
        self, function: Callable[[T, Array], Array]
    ) -> Callable[[Array], Array]:
        """Return `partial(self.map, function)`, but call `function` only once, to trace it."""

        def apply_to_value(parameters: dict[int, Array], value: Array) -> Array:
            return function(self._replace_leaves(parameters) if parameters else self.first, value)

        def get_element_type(values: Array) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(values.shape[1:], values.dtype)

        jitted_function = jax.jit(apply_to_value, inline=True)
        parameter_types = jax.tree.map(get_element_type, self.varying_parameters)
        jitted_function.eval_shape(parameter_types, jax.ShapeDtypeStruct((), float))
        apply_to_objects = jax.jit(jax.vmap(jax.vmap(jitted_function, (None, 0))))
        return lambda values: apply_to_objects(self.varying_parameters, jnp.asarray(values, float))


@jax_scope
def promote_fields_to_float64(instance: Any) -> None:
    """Cast the numeric fields of a frozen dataclass to float64 in place, except `int` fields."""
    for field in fields(instance):
        value = getattr(instance, field.name)
        if field.type in (int, "int") or isinstance(value, bool):
            continue
        if isinstance(value, int | np.number):
            object.__setattr__(instance, field.name, float(value))
        elif isinstance(value, np.ndarray | Array) and value.dtype != float:
            object.__setattr__(instance, field.name, value.astype(float))
