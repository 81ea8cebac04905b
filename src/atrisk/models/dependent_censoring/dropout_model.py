"""The marginal regression for the dropout time."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ConvergenceError
from atrisk.inference.design_matrix import WhitenedDesignMatrix
from atrisk.models.dependent_censoring.summary import DROPOUT_PREFIX
from atrisk.models.parametric.families import RegressionFamily
from atrisk.models.parametric.linear_predictors import build_predictor_specs
from atrisk.models.parametric.multistart import MultiStartOptimizer
from atrisk.optimize.newton import OptimizationError

DROPOUT_ERROR_PREFIX = "In the model for dropout, which treats dropout as the event: "


class DropoutModel:
    """A parametric regression for the dropout time, fitted as if independent of the event time.

    Attributes:
        design_matrices: The design matrix of each linear predictor, by its prefixed name.
        parameter_names: The name of each coefficient, starting with `DROPOUT_PREFIX`.
        links: The link function of each coefficient.
        optimizer: The optimiser, which defines the coordinates of `solution`.
        solution: The maximum likelihood estimate under independence.
    """

    def __init__(
        self,
        family: RegressionFamily,
        knots: int | Sequence[float] | None,
        dataset: SurvivalDataset,
    ) -> None:
        """Fit `family` with `knots` to `dataset`, whose events are the dropouts."""
        family = family.with_knots(knots, dataset)
        # No ancillary terms, and one stratum.
        linear_predictors = build_predictor_specs(family, [], [""])
        intercept_name = family.intercept_name or "Intercept"
        self.design_matrices: dict[str, WhitenedDesignMatrix] = {}
        parameter_labels = []
        for predictor in linear_predictors:
            covariates = predictor.build_columns(dataset.covariates)
            design_matrix = WhitenedDesignMatrix.from_covariates(covariates)
            self.design_matrices[DROPOUT_PREFIX + predictor.name] = design_matrix
            parameter_labels += predictor.list_labels(covariates.columns, intercept_name)
        self.parameter_names = [DROPOUT_PREFIX + name for name, _, _ in parameter_labels]
        self.links = [link for _, _, link in parameter_labels]
        self.optimizer = MultiStartOptimizer(
            family, list(self.design_matrices.values()), linear_predictors, dataset
        )
        try:
            _, self.solution = self.optimizer.maximise_likelihood()
        except OptimizationError as failure:
            roles = [role for _, role, _ in parameter_labels]
            error = self.optimizer.build_convergence_error(failure, self.parameter_names, roles)
            raise ConvergenceError(f"{DROPOUT_ERROR_PREFIX}{error}") from None

    def compute_coefficients(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the dropout coefficients at the optimiser's `coordinates`, and their Jacobian."""
        optimizer = self.optimizer
        unwhitening_matrix = np.eye(len(coordinates))
        for design, (start, stop) in zip(
            optimizer.designs, pairwise(optimizer.coefficient_boundaries), strict=True
        ):
            unwhitening_matrix[start:stop, start:stop] = design.unwhitening_matrix
        coefficients = unwhitening_matrix @ optimizer.reparameterization.to_parameters(coordinates)
        return coefficients, unwhitening_matrix @ optimizer.reparameterization.compute_jacobian(
            coordinates
        )
