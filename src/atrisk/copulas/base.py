"""The base class of Archimedean copulas, tree nodes, and the decorator for custom generators."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self, dataclass_transform

from jax import Array

from atrisk.compilation.runtime import apply_jax_scope_to_methods
from atrisk.errors import ModelError

_created_copulas: ContextVar[list[Any] | None] = ContextVar("created_copulas", default=None)


@contextmanager
def record_copulas() -> Iterator[list[Copula]]:
    """Yield a list that collects, in order, the copulas that are created inside the context."""
    copulas: list[Copula] = []
    with _created_copulas.set(copulas):
        yield copulas


class Copula(ABC):
    """An Archimedean copula: C(u_1, ..., u_d) = psi(psi^-1(u_1) + ... + psi^-1(u_d))."""

    def __new__(cls, *_: Any, **__: Any) -> Self:
        instance = super().__new__(cls)
        if (copulas := _created_copulas.get()) is not None:
            copulas.append(instance)
        return instance

    @abstractmethod
    def generator(self, t: Array) -> Array:
        """Evaluate the generator psi, which decreases from 1 at t = 0 towards 0.

        Args:
            t: A non-negative argument.

        Returns:
            psi(t).
        """

    def __call__(self, children: Iterable[Any]) -> Node:
        """Build the tree node whose `children` are dependent through this copula.

        Args:
            children: Leaves created by `marginal`, and other nodes.

        Returns:
            A node to return from a model function, or to nest in another copula.

        Raises:
            ModelError: If `children` is not iterable.
        """
        if not isinstance(children, Iterable):
            raise ModelError(f"Give {type(self).__name__} its members as a list: copula([a, b]).")
        return Node(self, tuple(children))


@dataclass(frozen=True, eq=False)
class Node:
    """An internal node of a copula tree, created by calling a `Copula`.

    Attributes:
        copula: The copula of the children.
        children: The leaves and nested nodes.
    """

    copula: Copula
    children: tuple[Any, ...]


@dataclass_transform(eq_default=False)
def copula(cls: type) -> type[Copula]:
    """Create a copula family from a class with annotated parameters and a `generator` method.

        @copula
        class Joe:
            theta: float

            def generator(self, t):
                return 1 - (-jnp.expm1(-t)) ** (1 / self.theta)

    The generator's derivatives and inverse are computed automatically. An optional method
    `generator_inv(self, u)` supplies the initial value of the numerical inverse, which speeds
    it up.

    Args:
        cls: The class to decorate. Its annotated attributes become the constructor's parameters.

    Returns:
        A dataclass that is a subclass of `Copula`.

    Raises:
        ModelError: If `cls` has no `generator` method.
    """
    if not callable(getattr(cls, "generator", None)):
        raise ModelError(f"{cls.__name__} needs a method generator(self, t) to be a copula.")
    decorated_class: type = apply_jax_scope_to_methods(dataclass(eq=False)(cls))
    if issubclass(decorated_class, Copula):
        return decorated_class
    namespace = {name: getattr(cls, name) for name in ("__module__", "__qualname__", "__doc__")}
    return type(cls.__name__, (decorated_class, Copula), namespace)
