"""Frailty distributions as functions of unconstrained optimiser coordinates.

A parameter whose range ends at 0 is the square of a coordinate. The likelihood is then even in the
coordinate, so an estimate on the boundary is an ordinary stationary maximum.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from atrisk import frailties
from atrisk.compilation.runtime import jax_scope, jit
from atrisk.core.numeric_options import parse_nonnegative_numbers
from atrisk.errors import ModelError, get_choice
from atrisk.frailties import Discrete, Frailty, LogNormal, PowerVariance, Stable

FRAILTY_DISTRIBUTIONS: dict[str, type[Frailty]] = {
    "gamma": frailties.Gamma,
    "inverse_gaussian": frailties.InverseGaussian,
    "stable": Stable,
    "power_variance": PowerVariance,
    "lognormal": LogNormal,
    "discrete": Discrete,
}
MAX_SUPPORT_POINTS = 20
MIN_VARIANCE = 1e-14  # keeps the derivative of a square root finite


class FrailtyParameterization(NamedTuple):
    """The map from the parameter vector on the optimiser's scale to a frailty distribution."""

    family: type[Frailty]
    support_point_count: int = 0  # the number of support points whose probabilities are estimated
    fixed_parameters: tuple[
        Any, ...
    ] = ()  # the values of the leading parameters that are not estimated

    @staticmethod
    def from_options(
        frailty: str | Frailty, points: int | Sequence[float] | None
    ) -> FrailtyParameterization:
        """Return the parameterisation of `frailty`, a family name or a fixed distribution.

        `points` is the number of support points of a discrete frailty, or their fixed values.
        """
        is_fixed = isinstance(frailty, Frailty)
        family = (
            type(frailty)
            if isinstance(frailty, Frailty)
            else get_choice("frailty", frailty, FRAILTY_DISTRIBUTIONS)
        )
        if points is not None and (is_fixed or family is not Discrete):
            raise ModelError('points= requires frailty="discrete".')
        if isinstance(frailty, Frailty):
            frailty.validate_parameters()
            parameter_values = [np.asarray(value).tolist() for value in vars(frailty).values()]
            hashable_values = (
                map(tuple, parameter_values) if family.parameter_ndim else parameter_values
            )
            return FrailtyParameterization(family, 0, tuple(hashable_values))
        if family is not Discrete:
            return FrailtyParameterization(family)

        points = 2 if points is None else points
        if isinstance(points, int | np.integer) and 2 <= points <= MAX_SUPPORT_POINTS:
            return FrailtyParameterization(family, int(points))
        support_points = np.unique(parse_nonnegative_numbers("points", points))
        if not 2 <= len(support_points) <= MAX_SUPPORT_POINTS:
            raise ModelError(
                "points must be the number of support points to estimate, from 2 to "
                f"{MAX_SUPPORT_POINTS}, or a list of their values, such as [0, 1, 3]."
            )
        return FrailtyParameterization(
            family, len(support_points), (tuple(support_points.tolist()),)
        )

    @property
    def parameter_names(self) -> list[str]:
        """The names of the estimated frailty parameters."""
        if self.support_point_count:
            prefixes = ["prob"] if self.fixed_parameters else ["prob", "point"]
            return [
                f"{prefix}{point}"
                for prefix in prefixes
                for point in range(2, self.support_point_count + 1)
            ]
        if self.fixed_parameters:
            return []
        return ["theta", "alpha"] if self.family is PowerVariance else ["theta"]

    @property
    def theta_definition(self) -> str:
        """The text that says what the reported theta is, such as "the frailty's variance"."""
        theta_definitions = {Stable: "1 - alpha", LogNormal: "the variance of the frailty's log"}
        return theta_definitions.get(self.family, "the frailty's variance")

    def build_initial_coordinates(self) -> np.ndarray:
        """Return the optimiser's starting values for the frailty parameters."""
        if self.support_point_count:
            points = np.geomspace(
                1, 2.0 * self.support_point_count**0.25, self.support_point_count
            )[1:]
            return np.append(np.ones(self.support_point_count - 1), points)[
                : len(self.parameter_names)
            ]
        return np.array([0.5 if self.family is Stable else 0.7, 0.7][: len(self.parameter_names)])

    @jax_scope
    def build_distribution(self, coordinates: Sequence[Any]) -> Any:
        """Return the frailty distribution for the optimiser's parameter vector `coordinates`.

        The distribution is not validated, so `coordinates` may be JAX tracers.
        """
        squared_coordinates = [coordinate * coordinate + MIN_VARIANCE for coordinate in coordinates]
        if self.support_point_count:
            return self._build_discrete_distribution(squared_coordinates)
        if self.fixed_parameters:
            return self.family.from_unchecked_parameters(*map(jnp.asarray, self.fixed_parameters))
        if self.family is Stable:
            return Stable.from_unchecked_parameters(1 / (1 + squared_coordinates[0]))
        if self.family is LogNormal:
            return LogNormal.from_unchecked_parameters(jnp.sqrt(squared_coordinates[0]))
        shape_parameters = (
            squared_coordinate / (1 + squared_coordinate)
            for squared_coordinate in squared_coordinates[1:]
        )
        return self.family.from_unchecked_parameters(squared_coordinates[0], *shape_parameters)

    def _build_discrete_distribution(self, ratios: list[Array]) -> Any:
        """Return the discrete frailty whose probabilities and support points `ratios` determine.

        `ratios` lists each probability divided by the last, and then likewise any estimated support
        points, which are scaled to a mean of 1.
        """

        def stack_with_reference_ratio(ratios: list[Array]) -> Array:
            return jnp.stack([*ratios[::-1], jnp.ones_like(ratios[0])])

        probabilities = stack_with_reference_ratio(ratios[: self.support_point_count - 1])
        probabilities /= probabilities.sum(0)
        if self.fixed_parameters:
            return Discrete.from_unchecked_parameters(
                jnp.array(self.fixed_parameters[0]), probabilities
            )
        points = stack_with_reference_ratio(ratios[self.support_point_count - 1 :])
        mean = (probabilities * points).sum(0)
        return Discrete.from_unchecked_parameters(points / mean, probabilities)

    def _compute_theta(self, distribution: Any) -> Array:
        """Return the reported dependence parameter theta of the frailty `distribution`.

        It is 1 - alpha if positive stable, sigma^2 if lognormal, and otherwise the variance.
        """
        if self.family is Stable:
            return jnp.asarray(1 - distribution.alpha)
        if self.family is LogNormal:
            return jnp.asarray(distribution.sigma**2)
        return jnp.asarray(distribution.moments[1])

    def to_natural_parameters(self, coordinates: Array) -> Array:
        """Convert the optimiser's `coordinates` to [*frailty parameters, theta, tau]."""
        distribution = self.build_distribution(list(coordinates))
        theta = self._compute_theta(distribution)
        if self.support_point_count:
            sort_indices = jnp.argsort(distribution.points)[1:]
            parameter_values = jnp.append(
                distribution.probs[sort_indices], distribution.points[sort_indices]
            )
        else:
            parameter_values = jnp.array(
                [theta, distribution.alpha if self.family is PowerVariance else 0.0]
            )
        return jnp.append(
            parameter_values[: len(self.parameter_names)], jnp.array([theta, distribution.tau])
        )


@partial(jit, static_argnums=0)
def compute_parameters_and_jacobian(
    parameterization: FrailtyParameterization, coordinates: Array
) -> tuple[Array, Array]:
    """Return `parameterization.to_natural_parameters(coordinates)` and its Jacobian."""
    to_natural_parameters = parameterization.to_natural_parameters
    if not len(coordinates):
        return to_natural_parameters(coordinates), jnp.zeros((2, 0))
    return to_natural_parameters(coordinates), jax.jacfwd(to_natural_parameters)(coordinates)


@partial(jit, static_argnums=0, returns_numpy=True)
def compute_distribution(parameterization: FrailtyParameterization, coordinates: Array) -> Frailty:
    """Return `parameterization.build_distribution(coordinates)`, with NumPy parameters."""
    return parameterization.build_distribution(list(coordinates))
