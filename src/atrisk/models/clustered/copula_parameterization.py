"""Copula families as functions of optimiser coordinates, which are 0 at independence."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from atrisk import copulas
from atrisk.compilation.runtime import jit
from atrisk.copulas import ExponentialMixture, Family
from atrisk.errors import ModelError, get_choice

COPULAS: dict[str, Any] = {
    "clayton": copulas.Clayton,
    "frank": copulas.Frank,
    "gumbel": copulas.Gumbel,
    "joe": copulas.Joe,
    "amh": copulas.AMH,
    "bb1": copulas.BB1,
    "bb3": copulas.BB3,
    "bb6": copulas.BB6,
    "bb7": copulas.BB7,
    "inverse_gaussian": copulas.InverseGaussian,
    "power_variance": copulas.PowerVariance,
    "mixture": ExponentialMixture,
}
MAX_COMPONENTS = 10
_INITIAL_COORDINATES = {copulas.Frank: 1.8, copulas.Gumbel: 0.2, copulas.AMH: 1.0}


class CopulaParameterization(NamedTuple):
    """The map from the parameter vector on the optimiser's scale to a copula of one family."""

    family: Any  # the copula class
    component_count: int = 0  # the number of components of a mixture, or 0 for another family

    @staticmethod
    def from_options(
        name: str, points: int | Sequence[float] | None = None
    ) -> CopulaParameterization:
        """Return the parameterisation of the copula family called `name`.

        `points` is the number of components of a mixture copula.
        """
        family = get_choice("copula", name, COPULAS)
        if family is not ExponentialMixture:
            if points is not None:
                raise ModelError('points= requires copula="mixture" or frailty="discrete".')
            return CopulaParameterization(family)
        component_count: Any = 2 if points is None else points
        if component_count not in range(2, MAX_COMPONENTS + 1):
            raise ModelError(
                f"points must be the number of mixture components, from 2 to {MAX_COMPONENTS}."
            )
        return CopulaParameterization(family, int(component_count))

    @property
    def title(self) -> str:
        return f"{self.family.__name__} copula"

    @property
    def parameter_names(self) -> list[str]:
        """The names of the estimated copula parameters, in the optimiser's order."""
        mixture_names = (
            f"{prefix}{component}"
            for prefix in ("logit", "log_rate")
            for component in range(2, self.component_count + 1)
        )
        return [*self.family.ranges, *mixture_names]

    @property
    def is_nestable(self) -> bool:
        """Whether the family can be nested, which requires that it has exactly one parameter."""
        return len(self.parameter_names) == 1

    def validate_nestable(self) -> None:
        """Raise `ModelError` unless the family allows nesting and `dependence=` covariates."""
        if not self.is_nestable:
            raise ModelError(
                f"The {self.title} is fitted on one level, with no terms. Use a family with one "
                "parameter, or write the tree for compile_model."
            )

    def get_lower_bound(self, is_bivariate: bool) -> float:
        """Return the lower bound of the copula parameters on the optimiser's scale: 0 or -inf.

        It is -inf for a mixture, and for Frank if `is_bivariate` (no cluster exceeds two rows).
        """
        return (
            -np.inf
            if self.component_count or (is_bivariate and self.family is copulas.Frank)
            else 0.0
        )

    def build_initial_coordinates(self) -> np.ndarray:
        """Return the optimiser's starting values, which give a Kendall's tau of roughly 0.2."""
        if self.component_count:
            return np.append(
                np.zeros(self.component_count - 1), np.linspace(0, 2.5, self.component_count)[1:]
            )
        initial_coordinate_sum = _INITIAL_COORDINATES.get(self.family, 0.4)
        return np.full(
            len(self.parameter_names), initial_coordinate_sum / len(self.parameter_names)
        )

    def _compute_parameters(self, coordinates: Sequence[Any]) -> list[Array]:
        """Convert `coordinates`, on the optimiser's scale, to the copula family's parameters."""
        if self.component_count:
            return list(coordinates)
        return [
            lower + (coordinate if upper > 1 else -jnp.expm1(-coordinate))
            for coordinate, (lower, upper) in zip(
                coordinates, self.family.ranges.values(), strict=True
            )
        ]

    def build_copula(self, coordinates: Sequence[Any]) -> Family:
        """Return the copula whose parameters the optimiser's `coordinates` determine."""
        if self.component_count:  # the first component has a logit and a log rate of 0
            free_parameters = jnp.stack(list(coordinates)).reshape(2, -1)
            return self.family(*jnp.pad(free_parameters, ((0, 0), (1, 0))))
        return self.family(*self._compute_parameters(coordinates))

    def to_natural_parameters(self, coordinates: Array) -> Array:
        """Convert the optimiser's `coordinates` to a vector of copula parameters and then tau."""
        parameters = self._compute_parameters(list(coordinates))
        return jnp.array([*parameters, self.build_copula(list(coordinates)).tau])


@partial(jit, static_argnums=0)
def _compute_parameters_and_jacobians(
    parameterization: CopulaParameterization, node_coordinates: Array
) -> tuple[Array, Array]:
    to_natural_parameters = parameterization.to_natural_parameters
    return jax.vmap(to_natural_parameters)(node_coordinates), jax.vmap(
        jax.jacfwd(to_natural_parameters)
    )(node_coordinates)


def compute_node_parameters(
    parameterization: CopulaParameterization, node_matrix: np.ndarray, coordinates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the copula parameters and Kendall's tau of each tree node, and their Jacobian.

    `node_matrix` maps the optimiser's vector `coordinates` to the concatenated inputs of
    `parameterization`, one set per node. The results have shapes (nodes, parameters + 1) and
    (nodes, parameters + 1, len(coordinates)).
    """
    node_matrices = node_matrix.reshape(-1, len(parameterization.parameter_names), len(coordinates))
    node_parameters, jacobians = jax.device_get(
        _compute_parameters_and_jacobians(parameterization, node_matrices @ coordinates)
    )
    return node_parameters, jacobians @ node_matrices


def compute_tau_interval(
    tau: np.ndarray, standard_error: np.ndarray, critical_value: float, is_nonnegative: bool
) -> list[np.ndarray]:
    """Return the lower and upper bounds of a Wald interval for `tau`, on Fisher's z scale.

    If `is_nonnegative`, the lower bound is at least 0.
    """
    fisher_z_half_width = critical_value * standard_error / (1 - tau**2)
    lower = np.tanh(np.arctanh(tau) - fisher_z_half_width)
    upper = np.tanh(np.arctanh(tau) + fisher_z_half_width)
    return [np.maximum(lower, 0) if is_nonnegative else lower, upper]
