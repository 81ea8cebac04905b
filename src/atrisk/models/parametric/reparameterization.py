"""The optimiser's coordinates, in which each parameter has a scale of about 1.

The likelihood takes the family's parameters, whose magnitudes and correlations depend on the unit
of time. Tolerances on steps and curvatures are meaningful only once that dependence is removed.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from atrisk.errors import DataError
from atrisk.inference.design_matrix import WhitenedDesignMatrix
from atrisk.models.parametric.families import EventTimeSummary, RegressionFamily
from atrisk.optimize.newton import Derivatives


class Reparameterization(NamedTuple):
    """The map from the optimiser's coordinates to the parameters of the likelihood.

    It multiplies by `basis`, and subtracts `log_time_centre` times the shape from the intercept.
    """

    basis: np.ndarray
    log_time_centre: float
    log_shape_index: int

    @staticmethod
    def from_family(
        family: RegressionFamily,
        time_summary: EventTimeSummary,
        designs: Sequence[WhitenedDesignMatrix],
        column_keys: Sequence[object],
    ) -> Reparameterization:
        """Build optimiser coordinates in which the parameters of `family` are less correlated.

        `time_summary` describes the event times, and `designs` holds each parameter's design
        matrix. Two designs have equal `column_keys` if they have the same columns.
        """
        coefficient_boundaries = np.cumsum([0, *(len(design.matrix) for design in designs)])
        whitening = np.eye(1)
        if (time_basis := family.compute_time_basis(time_summary.times)) is not None:
            # With too few distinct times, the optimiser goes on to report the problem.
            with suppress(DataError):
                whitening = WhitenedDesignMatrix.from_covariates(
                    pd.DataFrame(np.transpose(time_basis))
                ).unwhitening_matrix
        basis = np.eye(coefficient_boundaries[-1])
        for i, j in np.ndindex(whitening.shape):
            has_same_columns = column_keys[i] == column_keys[j]
            common_columns = np.arange(len(designs[j].matrix) if has_same_columns else 1)
            basis[
                coefficient_boundaries[i] + common_columns,
                coefficient_boundaries[j] + common_columns,
            ] = whitening[i, j]
        if family.intercept_name is None:  # the intercept of the unwhitened terms is fixed at 0
            basis[0, 1 : coefficient_boundaries[1]] = -designs[0].unwhitening_matrix[0, 1:]
        log_time_centre = family.get_log_time_centre(time_summary)
        return Reparameterization(basis, log_time_centre, int(coefficient_boundaries[1]))

    def with_extra_parameters(self, count: int) -> Reparameterization:
        """Return this reparameterisation with `count` untransformed parameters appended."""
        parameter_count = len(self.basis)
        basis = np.eye(parameter_count + count)
        basis[:parameter_count, :parameter_count] = self.basis
        return self._replace(basis=basis)

    def to_parameters(self, coordinates: np.ndarray) -> np.ndarray:
        """Convert the optimiser's `coordinates` to the parameters of the likelihood."""
        parameters = self.basis @ coordinates
        parameters[0] -= self._compute_intercept_shift(coordinates)
        return parameters

    def to_coordinates(self, parameters: np.ndarray) -> np.ndarray:
        """Convert the `parameters` of the likelihood to the optimiser's coordinates."""
        intercept = parameters[0] + self._compute_intercept_shift(parameters)
        shifted_parameters: np.ndarray = np.append(intercept, parameters[1:])
        return np.linalg.solve(self.basis, shifted_parameters)

    def compute_jacobian(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the Jacobian of the likelihood's parameters with respect to `coordinates`."""
        jacobian = self.basis.copy()
        if self.log_time_centre:
            jacobian[0, self.log_shape_index] -= self._compute_intercept_shift(coordinates)
        return jacobian

    def transform_derivatives(
        self, coordinates: np.ndarray, derivatives: Derivatives
    ) -> Derivatives:
        """Convert `derivatives` in the likelihood's parameters to derivatives in `coordinates`."""
        transformed_derivatives = derivatives.change_basis(self.compute_jacobian(coordinates))
        if self.log_time_centre:
            second_order_term = derivatives.gradient[0] * self._compute_intercept_shift(coordinates)
            transformed_derivatives.hessian[self.log_shape_index, self.log_shape_index] -= (
                second_order_term
            )
        return transformed_derivatives

    def _compute_intercept_shift(self, parameters: np.ndarray) -> float:
        """Return the intercept's shift from centring log time: `log_time_centre` times the shape.

        `parameters` may instead be the optimiser's coordinates, which have the same log shape.
        """
        if not self.log_time_centre:
            return 0.0
        return float(self.log_time_centre * np.exp(parameters[self.log_shape_index]))
