"""The exponential mixture copula, which can approximate the generator of any frailty."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from atrisk.copulas.family import Family, Number, TailDependence
from atrisk.errors import ModelError
from atrisk.numerics.roots import invert_increasing_function


class ExponentialMixture(Family):
    """The copula with generator psi(t) = sum of softmax(logits) * exp(-exp(log_rates) t).

    Its frailty takes finitely many values. All finite parameters are valid, and adding a constant
    to either vector leaves the copula unchanged.

    Args:
        logits: The unnormalised log probability of each component.
        log_rates: The log of the frailty's value in each component.

    Raises:
        ModelError: If `logits` and `log_rates` are not non-empty vectors of equal length.
    """

    logits: Array
    log_rates: Array

    ranges: ClassVar = {}

    def __post_init__(self) -> None:
        for name in ("logits", "log_rates"):
            object.__setattr__(self, name, jnp.asarray(getattr(self, name), float))
        is_nonempty_vector = self.logits.ndim == 1 and self.logits.size > 0
        if not is_nonempty_vector or self.logits.shape != self.log_rates.shape:
            raise ModelError(
                "ExponentialMixture takes logits and log_rates as two vectors of equal length, "
                f"with an entry for each component, not shapes {self.logits.shape} and "
                f"{self.log_rates.shape}."
            )

    def _average_components(self, component_values: Array) -> Array:
        """Return the probability-weighted mean of `component_values` over the last axis."""
        return (jax.nn.softmax(self.logits) * component_values).sum(-1)

    def _compute_log_component_transforms(self, t: Array) -> Array:
        """Return each component's log Laplace transform, -rate * `t`, on a new last axis."""
        return -jnp.exp(self.log_rates) * jnp.asarray(t)[..., None]

    def laplace_transform(self, t: Array) -> Array:
        return self._average_components(jnp.exp(self._compute_log_component_transforms(t)))

    def exponent(self, t: Array) -> Array:
        psi_minus_one = self._average_components(
            jnp.expm1(self._compute_log_component_transforms(t))
        )
        is_psi_near_one = psi_minus_one > -0.5
        log_psi_near_one = jnp.log1p(jnp.where(is_psi_near_one, psi_minus_one, 0.0))
        return -jnp.where(is_psi_near_one, log_psi_near_one, jnp.log(self.laplace_transform(t)))

    def inverse_exponent(self, cumhaz: Array) -> Array:
        def compute_exponent_and_derivative(log_t: Array) -> tuple[Array, Array]:
            return jax.jvp(lambda x: self.exponent(jnp.exp(x)), (log_t,), (jnp.ones_like(log_t),))

        return jnp.exp(
            invert_increasing_function(compute_exponent_and_derivative, cumhaz, jnp.log(cumhaz))
        )

    @property
    def has_closed_form_inverse(self) -> bool:
        return False

    @property
    def tau(self) -> Number:
        # The mean of ((z - z') / (z + z'))^2 over two independent frailties.
        squared_relative_rate_differences = (
            jnp.tanh((self.log_rates[:, None] - self.log_rates) / 2) ** 2
        )
        return self._average_components(self._average_components(squared_relative_rate_differences))

    @property
    def tail_dependence(self) -> TailDependence:
        return TailDependence(0.0, 0.0)

    @property
    def requirement(self) -> str:
        return "the parameters must be finite"

    def is_in_range(self, member_count: Array | int) -> Array:
        return (jnp.abs(self.logits + self.log_rates) < np.inf).all()
