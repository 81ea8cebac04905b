"""The base class of built-in copula families: parameter ranges, Kendall's tau, tail dependence."""

from abc import abstractmethod
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

import jax.numpy as jnp
import numpy as np
from jax import Array

from atrisk.compilation.runtime import apply_jax_scope_to_methods, jax_scope
from atrisk.copulas.base import Copula
from atrisk.errors import ModelError
from atrisk.numerics import taylor
from atrisk.numerics.extended_range import ExtendedFloat
from atrisk.numerics.pytree import register_dataclass_pytree
from atrisk.numerics.stacking import promote_fields_to_float64

Number = Array | float

# The upper bound of a parameter that is mathematically unbounded.
MAX_PARAMETER = 1e6


class TailDependence(NamedTuple):
    """The tail dependence coefficients of a copula.

    With `survival=True`, the lower tail describes late events and the upper tail early events.

    Attributes:
        lower: The limit of P(V < q | U < q) as q tends to 0.
        upper: The limit of P(V > q | U > q) as q tends to 1.
    """

    lower: Number
    upper: Number


@apply_jax_scope_to_methods
@dataclass_transform(eq_default=False, frozen_default=True)
class Family(Copula):
    """A built-in copula family, defined by its Laplace exponent H = -log psi and the inverse of H.

    Both functions are evaluated on power series, so they must not subtract nearly equal terms.
    They may rescale t by any positive constant, which leaves the copula unchanged.

    Attributes:
        ranges: The inclusive lower and upper bound of each parameter, by name.
        min_bivariate_theta: The lower bound of theta for two members, or None if `ranges` applies.
    """

    ranges: ClassVar[dict[str, tuple[float, float]]]
    min_bivariate_theta: ClassVar[float | None] = None

    def __init_subclass__(cls) -> None:
        dataclass(cls, eq=False, frozen=True)
        apply_jax_scope_to_methods(cls)
        # As a pytree, a family exposes its parameters even as the base of an `OuterPower`.
        register_dataclass_pytree(cls)

    def __post_init__(self) -> None:
        for name in self.ranges:
            if shape := np.shape(getattr(self, name)):
                raise ModelError(
                    f"{type(self).__name__} takes one number for {name}, not an array of shape "
                    f"{shape}. Index it, as in {name}[0]."
                )
        promote_fields_to_float64(self)

    @abstractmethod
    def exponent(self, t: Array) -> Array:
        """Evaluate the Laplace exponent.

        Args:
            t: A non-negative argument.

        Returns:
            The cumulative hazard H = -log psi(t).
        """

    @abstractmethod
    def inverse_exponent(self, cumhaz: Array) -> Array:
        """Invert the Laplace exponent.

        Args:
            cumhaz: A cumulative hazard, -log u.

        Returns:
            The t at which `exponent` equals `cumhaz`.
        """

    @property
    @abstractmethod
    def tail_dependence(self) -> TailDependence:
        """The lower and upper tail dependence coefficients."""

    def laplace_transform(self, t: Array) -> Array:
        """Evaluate the generator with t scaled as in `exponent`.

        Args:
            t: A non-negative argument.

        Returns:
            exp(-exponent(t)).
        """
        return jnp.exp(-self.exponent(t))

    def generator(self, t: Array) -> Array:
        return self.laplace_transform(t)

    @property
    def is_built_in(self) -> bool:
        """Whether this object's class is defined in atrisk, and is not a user's subclass."""
        return type(self).__module__.startswith(f"{__package__}.")

    @property
    def has_closed_form_inverse(self) -> bool:
        """Whether `inverse_exponent` has a closed form."""
        return True

    @property
    def tau(self) -> Number:
        """Kendall's tau between two members."""
        # 1 - 4 * the integral of t psi'(t)^2, by the trapezoid rule in log H.
        log_cumhaz = np.arange(-38, 4, 1 / 32)
        cumhaz_series = ExtendedFloat.exp(jnp.stack([log_cumhaz, 0 * log_cumhaz]))
        t_series = taylor.expand(self.inverse_exponent, cumhaz_series, 2)
        quadrature_weights = np.exp(log_cumhaz - 2 * np.exp(log_cumhaz)) / 32
        return 1 - 4 * (t_series[0] / t_series[1]).to_array() @ quadrature_weights

    @classmethod
    @jax_scope
    def from_tau(cls, tau: float, **fixed_parameters: Any) -> Self:
        """Solve for the parameter value that gives Kendall's tau `tau`.

        Args:
            tau: The target value of Kendall's tau.
            **fixed_parameters: The values of all the family's parameters except one, by name.

        Returns:
            The copula of this family that has `fixed_parameters` and Kendall's tau `tau`.

        Raises:
            ModelError: If `fixed_parameters` does not leave exactly one scalar parameter free, or
                if the family cannot attain `tau`.
        """
        from scipy.optimize import brentq  # slow to import

        parameter_names = [field.name for field in fields(cls)]  # type: ignore[arg-type]
        free_parameter_names = [name for name in parameter_names if name not in fixed_parameters]
        if len(free_parameter_names) != 1 or free_parameter_names[0] not in cls.ranges:
            raise ModelError(
                f"{cls.__name__}.from_tau solves for one parameter. Give the others by name."
            )

        def build_copula(value: float) -> Any:
            return cls(**fixed_parameters, **{free_parameter_names[0]: value})

        lower, upper = cls.ranges[free_parameter_names[0]]
        if cls.min_bivariate_theta is not None:
            lower = cls.min_bivariate_theta
        tau_extremes = sorted((float(build_copula(bound).tau), bound) for bound in (lower, upper))
        (min_tau, parameter_at_min_tau), (max_tau, _) = tau_extremes
        if not min_tau - 1e-12 <= tau <= max_tau:
            raise ModelError(
                f"{cls.__name__} has a tau from {min_tau:.4f} to {max_tau:.4f}, not {tau}."
            )
        if tau <= min_tau:
            return build_copula(parameter_at_min_tau)

        def compute_tau_error(arcsinh_parameter: float) -> Number:
            return build_copula(np.sinh(arcsinh_parameter)).tau - tau

        arcsinh_solution = brentq(compute_tau_error, *np.arcsinh([lower, upper]), xtol=1e-14)
        return build_copula(np.sinh(arcsinh_solution))

    @property
    def requirement(self) -> str:
        """The condition that `is_in_range` checks, as text for an error message."""
        requirement_text = ", and ".join(
            f"{name} must be between {lower:g} and {upper:g}"
            for name, (lower, upper) in self.ranges.items()
        )
        if self.min_bivariate_theta is not None:
            requirement_text += (
                f", and can be negative only for a pair, down to {self.min_bivariate_theta:g}"
            )
        return requirement_text

    def is_in_range(self, member_count: Array | int) -> Array:
        """Check the parameters against their ranges.

        Args:
            member_count: The copula's dimension. Negative dependence requires at most 2.

        Returns:
            A boolean array that is true where the parameters define a copula.
        """
        is_valid = jnp.asarray(True)
        for name, (lower, upper) in self.ranges.items():
            bivariate_lower_bound = (
                lower if self.min_bivariate_theta is None else self.min_bivariate_theta
            )
            minimum = jnp.where(member_count <= 2, bivariate_lower_bound, lower)
            value = getattr(self, name)
            is_valid &= (value >= minimum) & (value <= upper)
        return is_valid
