"""The estimated parameters of a fit, with their roles, links and covariance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import lru_cache

import numpy as np
import pandas as pd

from atrisk.core.links import Link
from atrisk.core.tables import format_numbers, format_table
from atrisk.errors import ModelError, format_suggestion


class ParameterRole(Enum):
    """The part of a regression model that a parameter belongs to."""

    BASELINE = auto()  # an intercept, or a stratum's difference from it
    EFFECT = auto()  # the coefficient of a term in the formula
    ANCILLARY = auto()  # the coefficient of a term on another parameter, such as the shape
    DEPENDENCE = auto()  # a parameter of a copula or a random effect


@dataclass(frozen=True, eq=False)
class Parameters:
    """The estimates of a fit on their link scales. Methods report them on their natural scales.

    Attributes:
        names: The name of each parameter.
        roles: The role of each parameter.
        links: The link whose inverse maps each of `values` to its natural scale.
        values: The estimates on the link scales.
        covariance_factor: F such that `F @ F.T` is the covariance of `values`. Unlike the
            covariance itself, it preserves the precision of contrasts at covariates far from 0.
        reports_conditional_errors: Whether `Fit.se` treats the last parameter
            as known, as R's coxph does a gamma frailty's variance. Only the last column of
            `covariance_factor` then involves that parameter.
        fixed_names: The parameters that were given and not estimated, whose variances are 0.
    """

    names: list[str]
    roles: list[ParameterRole]
    links: list[Link]
    values: np.ndarray
    covariance_factor: np.ndarray
    reports_conditional_errors: bool = False
    fixed_names: tuple[str, ...] = ()

    @property
    def estimated_count(self) -> int:
        """The number of parameters that are not fixed."""
        return len(self.names) - len(self.fixed_names)

    def compute_fixed_values(self) -> dict[str, float]:
        """Return the natural-scale value of each fixed parameter, by name."""
        estimates = self.compute_estimates(*ParameterRole)
        return {name: float(estimates[name]) for name in self.fixed_names}

    def exclude_fixed(self, indices: np.ndarray) -> np.ndarray:
        """Return those of the parameter `indices` that are estimated."""
        return indices[[self.names[index] not in self.fixed_names for index in indices.tolist()]]

    def with_reported_covariance(self) -> Parameters:
        """Return the parameters with the covariance that `Fit.se` and `Fit.vcov` report.

        If `reports_conditional_errors` is true, that treats the last parameter as known.
        """
        if not self.reports_conditional_errors:
            return self
        return replace(self, covariance_factor=self.covariance_factor[:, :-1])

    def get_indices(self, *roles: ParameterRole) -> np.ndarray:
        """Return the indices of the parameters that have one of `roles`."""
        return np.flatnonzero([role in roles for role in self.roles])

    def get_names(self, *roles: ParameterRole) -> pd.Index:
        """Return the names of the parameters that have one of `roles`."""
        return _build_name_index(
            tuple(self.names[i] for i in self.get_indices(*roles).tolist())
        ).copy()

    def compute_estimates(self, *roles: ParameterRole) -> pd.Series:
        """Return the natural-scale estimates of the parameters that have one of `roles`."""
        with np.errstate(over="ignore"):
            natural_estimates = [
                self.links[i].inverse(self.values[i]) for i in self.get_indices(*roles)
            ]
        return pd.Series(np.array(natural_estimates, float), self.get_names(*roles), copy=False)

    def compute_covariance(self, *roles: ParameterRole) -> pd.DataFrame:
        """Return the natural-scale covariance of the parameters that have one of `roles`."""
        covariance_factor = self._compute_natural_scale_factor(*roles)
        names = self.get_names(*roles)
        return pd.DataFrame(covariance_factor @ covariance_factor.T, names, names)

    def compute_standard_errors(self, *roles: ParameterRole) -> pd.Series:
        """Return the natural-scale standard errors of the parameters that have one of `roles`."""
        covariance_factor = self._compute_natural_scale_factor(*roles)
        return pd.Series(np.linalg.norm(covariance_factor, axis=1), self.get_names(*roles))

    def tabulate_estimates(self, role: ParameterRole) -> pd.DataFrame:
        """Return the columns estimate and se for the parameters that have this `role`."""
        return pd.DataFrame(
            {"estimate": self.compute_estimates(role), "se": self.compute_standard_errors(role)}
        )

    def _compute_natural_scale_factor(self, *roles: ParameterRole) -> np.ndarray:
        """Return F such that `F @ F.T` is a natural-scale covariance, by the delta method.

        F has a row for each parameter that has one of `roles`.
        """
        indices = self.get_indices(*roles)
        with np.errstate(over="ignore", invalid="ignore"):
            inverse_link_derivatives = [
                self.links[i].inverse_derivative(self.values[i]) for i in indices
            ]
            return (
                np.array(inverse_link_derivatives, float)[:, None] * self.covariance_factor[indices]
            )


@lru_cache(maxsize=64)
def _build_name_index(names: tuple[str, ...]) -> pd.Index:
    """Return `names` as an index. Inferring its string type takes far longer than copying it."""
    return pd.Index(list(names))


def format_estimates(title: str, estimates: pd.DataFrame) -> list[str]:
    """Return the lines of a text table of `estimates` headed `title`, or none if it is empty."""
    rows = [[name, *format_numbers(*values)] for name, *values in estimates.itertuples()]
    return format_table([title, "estimate", "se"], rows) if rows else []


def find_parameter_indices(parameters: Parameters, terms: str | Sequence[str] | None) -> list[int]:
    """Return the indices of the `parameters` named `terms`, by default the covariate effects."""
    if terms is None:
        return parameters.get_indices(ParameterRole.EFFECT).tolist()
    roles = ParameterRole.BASELINE, ParameterRole.ANCILLARY, ParameterRole.EFFECT
    index_by_name = {parameters.names[i]: i for i in parameters.get_indices(*roles)}
    names = [terms] if isinstance(terms, str) else terms
    for name in names:
        if name not in index_by_name:
            raise ModelError(
                f"There is no parameter {name!r}. {format_suggestion(name, index_by_name)}"
            )
    return [index_by_name[name] for name in names]
