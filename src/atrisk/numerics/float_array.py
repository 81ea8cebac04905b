"""The interface of the arrays that hold power series coefficients, and its float64 version."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from atrisk.numerics.convolution import pad_leading_axis
from atrisk.numerics.special import log, reciprocal, sum_leading_axis


@dataclass(frozen=True)
class FloatArray(ABC):
    """An array of real numbers. Each subclass is a pytree of arrays with equal shapes.

    Attributes:
        mantissa: The differentiated field, which has the sign of the numbers.
    """

    mantissa: Array

    @classmethod
    @abstractmethod
    def from_array(cls, values: ArrayLike) -> Self:
        """Return the ordinary floating-point `values` as an array of this class."""

    @classmethod
    @abstractmethod
    def from_mask(cls, mask: ArrayLike) -> Self:
        """Return 1 where `mask` is true, and elsewhere a constant 0, whose derivative is also 0."""

    @classmethod
    @abstractmethod
    def exp(cls, exponent: Array) -> Self:
        """Return exp(`exponent`)."""

    @abstractmethod
    def pad(self, before: int, after: int) -> Self:
        """Return a copy with `before` and `after` zeros on axis 0. A negative count truncates."""

    @abstractmethod
    def multiply_mantissa(self, factor: ArrayLike) -> Self:
        """Return this array times `factor`, which is of moderate size and broadcasts to it."""

    @abstractmethod
    def perturb(self, relative_errors: np.ndarray) -> Self:
        """Return this array with simulated rounding errors of about `relative_errors`."""

    @abstractmethod
    def __mul__(self, other: Self) -> Self: ...

    @abstractmethod
    def __truediv__(self, other: Self) -> Self: ...

    @abstractmethod
    def __add__(self, other: Self) -> Self: ...

    @abstractmethod
    def __neg__(self) -> Self: ...

    @abstractmethod
    def sum(self) -> Self:
        """Return the sum over the first axis."""

    @abstractmethod
    def normalise(self) -> Self:
        """Return an equal array, in the representation that is furthest from overflow."""

    @abstractmethod
    def to_array(self) -> Array:
        """Return this array as float64 numbers."""

    @abstractmethod
    def log(self) -> Array:
        """Return the natural logarithm as ordinary floats, with NaN for negative numbers."""

    @classmethod
    def concatenate(cls, arrays: Sequence[Self], axis: int = 0) -> Self:
        """Return `arrays` joined along `axis`."""
        return jax.tree.map(lambda *fields: lax.concatenate(fields, axis), *arrays)

    @classmethod
    def where(cls, mask: ArrayLike, if_true: Self, if_false: Self) -> Self:
        """Return the elements of `if_true` where `mask` is true, and of `if_false` elsewhere."""
        return jax.tree.map(lambda x, y: jnp.where(mask, x, y), if_true, if_false)

    @classmethod
    def select_branch(cls, mask: ArrayLike, if_true: Self, if_false: Self) -> Self:
        """Return `where(mask, if_true, if_false)`, for operands that may have overflowed."""
        return cls.where(mask, if_true, if_false)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mantissa.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __sub__(self, other: Self) -> Self:
        return self + -other

    def rearrange(self, function: Callable[[Array], Array]) -> Self:
        """Return the array rearranged by `function`, such as a reshape, a transpose or a slice.

        `function` is applied to each field, so it must not change values.
        """
        return jax.tree.map(function, self)

    def __getitem__(self, index: Any) -> Self:
        # These two cases are traced several times faster than general indexing.
        if isinstance(index, slice) and index.step is None:
            start, stop, _ = index.indices(len(self))
            if stop - start == len(self):
                return self
            return self.rearrange(lambda field: lax.slice_in_dim(field, start, max(start, stop)))
        if isinstance(index, int):
            return self.rearrange(lambda field: lax.index_in_dim(field, index, keepdims=False))
        return self.rearrange(lambda field: field[index])

    def resize(self, length: int) -> Self:
        """Return the array with its first axis truncated or zero-padded to `length`."""
        return self if length == len(self) else self.pad(0, length - len(self))

    def take_along_leading_axis(self, indices: Array) -> Self:
        """Return the array whose element i is `self[indices[i], i]`, for any multi-index i."""
        return self.rearrange(
            lambda field: jnp.take_along_axis(field, indices[None], 0, mode="clip")[0]
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PlainFloat(FloatArray):
    """An array of float64 numbers, `mantissa`, which can overflow and underflow.

    Its arithmetic takes a fraction of the operations of `ExtendedFloat`. The caller must check the
    range of the results.
    """

    @classmethod
    def from_array(cls, values: ArrayLike) -> Self:
        return cls(jnp.asarray(values, float))

    @classmethod
    def from_mask(cls, mask: ArrayLike) -> Self:
        return cls.from_array(mask)

    @classmethod
    def exp(cls, exponent: Array) -> Self:
        return cls(lax.exp(exponent))

    @classmethod
    def select_branch(cls, mask: ArrayLike, if_true: Self, if_false: Self) -> Self:
        # An overflow in the other branch would make only the gradient NaN, so it is propagated.
        is_finite = jnp.isfinite(if_true.mantissa) & jnp.isfinite(if_false.mantissa)
        selected_values = jnp.where(mask, if_true.mantissa, if_false.mantissa)
        return cls(jnp.where(is_finite, selected_values, jnp.nan))

    def pad(self, before: int, after: int) -> Self:
        return type(self)(pad_leading_axis(self.mantissa, before, after))

    def multiply_mantissa(self, factor: ArrayLike) -> Self:
        return type(self)(self.mantissa * factor)

    def perturb(self, relative_errors: np.ndarray) -> Self:
        return self.multiply_mantissa(1 + relative_errors)

    def __mul__(self, other: Self) -> Self:
        return type(self)(self.mantissa * other.mantissa)

    def __truediv__(self, other: Self) -> Self:
        return type(self)(self.mantissa * reciprocal(other.mantissa))

    def __add__(self, other: Self) -> Self:
        return type(self)(self.mantissa + other.mantissa)

    def __neg__(self) -> Self:
        return type(self)(lax.neg(self.mantissa))

    def sum(self) -> Self:
        return self[0] if len(self) == 1 else type(self)(sum_leading_axis(self.mantissa))

    def normalise(self) -> Self:
        return self

    def to_array(self) -> Array:
        return self.mantissa

    def log(self) -> Array:
        return log(self.mantissa)
