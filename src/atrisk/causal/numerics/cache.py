"""A cache of lazily computed values."""

from collections.abc import Callable, Hashable
from typing import Any


class Cache:
    """Values of any type, each computed when its key is first requested."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}

    def get_or_compute[T](self, key: Hashable, compute_value: Callable[[], T]) -> T:
        """Return the value stored under `key`, calling `compute_value` if there is none."""
        if key not in self._values:
            self._values[key] = compute_value()
        value: T = self._values[key]
        return value
