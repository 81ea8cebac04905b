"""A value that is computed on first use."""

from collections.abc import Callable
from functools import cached_property


class LazyValue[T]:
    """A callable that runs its function `compute` on the first call, and caches the result.

    Unlike `functools.cache`, it can be pickled with the cached value.
    """

    def __init__(self, compute: Callable[[], T]) -> None:
        self._compute = compute

    @classmethod
    def from_value(cls, value: T) -> LazyValue[T]:
        """Build an instance that returns the precomputed `value`."""
        return cls(lambda: value)

    @cached_property
    def _value(self) -> T:
        return self._compute()

    def __call__(self) -> T:
        return self._value
