"""Pytree registration for dataclasses whose constructors validate their fields."""

from collections.abc import Iterable
from dataclasses import fields
from typing import Any

import jax


def create_without_validation(cls: Any, field_values: Iterable[Any]) -> Any:
    """Return an instance of the dataclass `cls` with `field_values`, without calling `__init__`."""
    instance = object.__new__(cls)
    field_names = (field.name for field in fields(cls))
    vars(instance).update(zip(field_names, field_values, strict=True))
    return instance


def register_dataclass_pytree(cls: Any) -> None:
    """Register the dataclass `cls` as a pytree whose children are its fields.

    Unlike `jax.tree_util.register_dataclass`, unflattening skips `__post_init__`, because JAX
    substitutes batched arrays and placeholder objects for the fields.
    """
    jax.tree_util.register_pytree_node(
        cls,
        lambda instance: ([getattr(instance, field.name) for field in fields(cls)], None),
        lambda _, field_values: create_without_validation(cls, field_values),
    )
