"""Parameters that a fit holds at given values, as linear constraints on the optimiser."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np

from atrisk.core.links import LOG_LINK, LOGIT_LINK, Link
from atrisk.errors import ModelError, format_suggestion
from atrisk.inference.design_matrix import WhitenedDesignMatrix
from atrisk.inference.parameters import ParameterRole
from atrisk.models.parametric.reparameterization import Reparameterization

type ParameterLabel = tuple[str, ParameterRole, Link]


class FixedParameters(NamedTuple):
    """The constraints `matrix @ coefficients == values` on the whitened coefficients of a model."""

    indices: np.ndarray  # of the fixed parameters, among all the labelled parameters
    values: np.ndarray  # on their link scales
    matrix: np.ndarray  # (fixed parameters, coefficients)

    @staticmethod
    def from_option(
        fixed: Mapping[str, float] | None,
        labels: Sequence[ParameterLabel],
        designs: Sequence[WhitenedDesignMatrix],
        has_intercept: bool,
    ) -> FixedParameters:
        """Validate the `fixed` option of `atrisk.fit`, and return its constraints.

        `labels` describes every parameter of the model, and `designs` holds the design matrix of
        each linear predictor. The first label is not a parameter unless `has_intercept`.
        """
        if not isinstance(fixed, Mapping | None):
            raise ModelError(f'fixed maps names to values, as in {{"shape": 2}}, not {fixed!r}.')
        index_by_name = {
            label[0]: index for index, label in enumerate(labels) if index or has_intercept
        }
        indices = []
        link_values = []
        for name, value in (fixed or {}).items():
            if name not in index_by_name:
                suggestion = format_suggestion(str(name), index_by_name)
                raise ModelError(f"There is no parameter {name!r} to fix. {suggestion}")
            _, role, link = labels[index_by_name[name]]
            if role is ParameterRole.DEPENDENCE:
                raise ModelError(
                    f"fixed= cannot hold the dependence parameter {name!r}. For a frailty, pass a "
                    "distribution, as in frailty=atrisk.frailties.Gamma(0.5)."
                )
            indices.append(index_by_name[name])
            link_values.append(parse_fixed_value(name, value, link))

        boundaries = np.cumsum([0, *(len(design.matrix) for design in designs)])
        unwhitening_matrix = np.zeros((boundaries[-1], boundaries[-1]))
        for design, start, stop in zip(designs, boundaries, boundaries[1:], strict=False):
            unwhitening_matrix[start:stop, start:stop] = design.unwhitening_matrix
        index_array = np.array(indices, int)
        return FixedParameters(index_array, np.array(link_values), unwhitening_matrix[index_array])

    def constrain_coordinates(
        self, reparameterization: Reparameterization
    ) -> tuple[Reparameterization, np.ndarray]:
        """Change `reparameterization` so that each fixed parameter is a multiple of a coordinate.

        Returns the new reparameterisation, and the index of each fixed parameter's coordinate.
        """
        basis = reparameterization.basis.copy()
        pivot_indices: list[int] = []
        for constraint in self.matrix:
            loadings = constraint @ basis
            candidate_loadings = np.abs(loadings)
            candidate_loadings[pivot_indices] = 0
            pivot_index = int(candidate_loadings.argmax())
            loadings = loadings / loadings[pivot_index]
            loadings[pivot_index] = 0
            basis -= np.outer(basis[:, pivot_index], loadings)
            pivot_indices.append(pivot_index)
        # Centring log time moves the intercept by a function of the coordinate of the log shape.
        if reparameterization.log_time_centre:
            shape_index = reparameterization.log_shape_index
            is_shape_unchanged = np.array_equal(
                basis[shape_index], reparameterization.basis[shape_index]
            )
            if 0 in self.indices or not is_shape_unchanged:
                reparameterization = reparameterization._replace(log_time_centre=0.0)
        return reparameterization._replace(basis=basis), np.array(pivot_indices, int)


def parse_fixed_value(name: str, value: object, link: Link) -> float:
    """Return the fixed `value` of the parameter `name` on the scale of its `link` function."""
    lower, upper = {LOG_LINK: (0, math.inf), LOGIT_LINK: (0, 1)}.get(link, (-math.inf, math.inf))
    if isinstance(value, bool) or not isinstance(value, Real) or not lower < float(value) < upper:
        raise ModelError(
            f"The fixed value of {name!r} must be a number strictly between {lower} and {upper}, "
            f"not {value!r}."
        )
    number = float(value)
    if link is LOGIT_LINK:
        return math.log(number / (1 - number))
    return math.log(number) if link is LOG_LINK else number
