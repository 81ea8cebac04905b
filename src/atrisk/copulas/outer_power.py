"""The outer-power transform, psi(t^(1 / delta)), and its special cases BB1 and BB6."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

import jax.numpy as jnp
from jax import Array

from atrisk.copulas.clayton import Clayton
from atrisk.copulas.family import MAX_PARAMETER, Family, Number, TailDependence
from atrisk.copulas.joe import Joe
from atrisk.errors import ModelError


class _OuterPowerFamily(Family):
    """A family whose generator is that of `base`, evaluated at t^(1 / delta)."""

    if TYPE_CHECKING:

        @property
        def base(self) -> Family: ...
        @property
        def delta(self) -> Number: ...

    def generator(self, t: Array) -> Array:
        return self.base.generator(t ** (1 / self.delta))

    def laplace_transform(self, t: Array) -> Array:
        return self.base.laplace_transform(t ** (1 / self.delta))

    def exponent(self, t: Array) -> Array:
        return self.base.exponent(t ** (1 / self.delta))

    def inverse_exponent(self, cumhaz: Array) -> Array:
        return self.base.inverse_exponent(cumhaz) ** self.delta

    @property
    def has_closed_form_inverse(self) -> bool:
        return self.base.has_closed_form_inverse

    @property
    def tau(self) -> Number:
        return 1 - (1 - self.base.tau) / self.delta

    @property
    def tail_dependence(self) -> TailDependence:
        lower, upper = self.base.tail_dependence
        return TailDependence(lower ** (1 / self.delta), 2 - (2 - upper) ** (1 / self.delta))


class OuterPower(_OuterPowerFamily):
    """The copula with generator psi(t) = base.generator(t^(1 / delta)).

    The transform increases the upper tail dependence of `base`.

    Args:
        base: A built-in copula whose parameters are valid for any number of members.
        delta: The power, from 1 (which gives `base`) to 1e6.

    Raises:
        ModelError: If `base` is not a built-in copula.
    """

    base: Family
    delta: Number

    ranges: ClassVar = {"delta": (1.0, MAX_PARAMETER)}

    def __post_init__(self) -> None:
        if not (isinstance(self.base, Family) and self.base.is_built_in):
            raise ModelError(
                "OuterPower takes a built-in copula, as in OuterPower(Frank(2.0), 1.5). In a "
                "custom generator, replace t with t ** (1 / delta)."
            )
        super().__post_init__()

    @property
    def requirement(self) -> str:
        return f"{super().requirement}, and the base must be valid for any number of members"

    def is_in_range(self, member_count: Array | int) -> Array:
        return super().is_in_range(member_count) & self.base.is_in_range(
            jnp.maximum(member_count, 3)
        )


class BB1(_OuterPowerFamily):
    """The BB1 copula, with generator psi(t) = (1 + t^(1 / delta))^(-1 / theta).

    It equals Clayton(theta) at delta = 1, and Gumbel(delta) at theta = 0.

    Args:
        theta: The parameter of the Clayton base, from 0 to 1e6.
        delta: The outer power, from 1 to 1e6.
    """

    theta: Number
    delta: Number

    ranges: ClassVar = {"theta": (0.0, MAX_PARAMETER), "delta": (1.0, MAX_PARAMETER)}

    @property
    def base(self) -> Family:
        """The Clayton copula to which the outer power is applied."""
        return Clayton(self.theta)


class BB6(_OuterPowerFamily):
    """The BB6 copula, with generator psi(t) = 1 - (1 - exp(-t^(1 / delta)))^(1 / theta).

    It equals Joe(theta) at delta = 1, and Gumbel(delta) at theta = 1.

    Args:
        theta: The parameter of the Joe base, from 1 to 1e6.
        delta: The outer power, from 1 to 1e6.
    """

    theta: Number
    delta: Number

    ranges: ClassVar = {"theta": (1.0, MAX_PARAMETER), "delta": (1.0, MAX_PARAMETER)}

    @property
    def base(self) -> Family:
        """The Joe copula to which the outer power is applied."""
        return Joe(self.theta)
