"""A parametric family in the coordinates of a penalised fit."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ConvergenceError
from atrisk.inference.design_matrix import WhitenedDesignMatrix
from atrisk.inference.parameters import Parameters
from atrisk.models.parametric.batches import generate_row_batches
from atrisk.models.parametric.families import RegressionFamily
from atrisk.models.parametric.likelihood import InMemoryLikelihood
from atrisk.models.parametric.predictor import ParametricPredictor
from atrisk.models.parametric.spec import ParametricSpec
from atrisk.models.parametric.weibull_extensions import WeibullExtension
from atrisk.models.penalised.model import ColumnScaling, PenalisedModel, fit_unpenalised_columns
from atrisk.models.penalised.spec import PenalisedSpec
from atrisk.regression.sandwich_correction import count_independent_units
from atrisk.regression.spec import FitOptions


class WideParametricLikelihood:
    """The likelihood of `family` for `dataset`, which implements `WideLikelihood`.

    Attributes:
        full_likelihood: The likelihood of the coefficients of `designs`, which are the parameters.
        parameter_indices: The index among those parameters of each coordinate.
    """

    def __init__(
        self,
        family: RegressionFamily,
        designs: list[WhitenedDesignMatrix],
        dataset: SurvivalDataset,
        parameter_indices: np.ndarray,
    ) -> None:
        self._family = family
        self._designs = designs
        self._dataset = dataset
        self._batches = list(generate_row_batches(dataset))
        self._parameter_count = sum(len(design.matrix) for design in designs)
        self.parameter_indices = parameter_indices
        self.full_likelihood = InMemoryLikelihood(family, designs, dataset, self._batches)

    def to_parameters(self, x: np.ndarray) -> np.ndarray:
        """Return the parameters at the coordinates `x`. An intercept that is not estimated is 0."""
        parameters = np.zeros(self._parameter_count)
        parameters[self.parameter_indices] = x
        return parameters

    def compute_first_order(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log-likelihood and its gradient at `x`."""
        contributions = self.full_likelihood.compute_contributions(self.to_parameters(x))
        weights = self._dataset.row_weights[contributions.first_row_indices]
        loglik = weights @ (contributions.log_numerator - contributions.log_denominator)
        gradient: np.ndarray = contributions.scores.sum(1)
        return float(loglik), gradient[self.parameter_indices]

    def compute_information(self, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Return the information at `x` of the coordinates `indices`. The others must be 0."""
        selected_indices = self.parameter_indices[indices]
        kept_indices = np.union1d([0], selected_indices)
        main_design, *other_designs = self._designs
        main_rows = main_design.matrix[kept_indices[kept_indices < len(main_design.matrix)]]
        designs = [replace(main_design, rows=main_rows), *other_designs]
        likelihood = InMemoryLikelihood(self._family, designs, self._dataset, self._batches)
        hessian = likelihood(self.to_parameters(x)[kept_indices]).hessian
        positions = kept_indices.searchsorted(selected_indices)
        return -hessian[np.ix_(positions, positions)]


class PenalisedParametricModel(PenalisedModel):
    """The model `spec` of `dataset`, with a penalty on the columns that `is_penalised` marks."""

    likelihood: WideParametricLikelihood

    def __init__(
        self, spec: ParametricSpec, dataset: SurvivalDataset, is_penalised: np.ndarray
    ) -> None:
        null_fit = fit_unpenalised_columns(spec, dataset, is_penalised)
        if not isinstance(null_fit.predictor, ParametricPredictor):
            raise TypeError(f"Expected a ParametricPredictor, not {type(null_fit.predictor)}.")
        self._null_predictor = null_fit.predictor
        self._unit_count = count_independent_units(null_fit)
        self.dataset = dataset
        self.scaling = ColumnScaling.from_dataset(dataset)
        column_count = len(is_penalised)
        has_intercept = self._null_predictor.family.intercept_name is not None
        if not has_intercept:  # nothing could absorb the centring
            self.scaling = self.scaling._replace(means=np.zeros(column_count))
        main_spec, *other_specs = self._null_predictor.predictor_specs
        self._other_designs = [other.build_design(dataset).without_rows() for other in other_specs]
        self._transform: np.ndarray = block_diag(
            self.scaling.build_design().unwhitening_matrix,
            np.eye(len(main_spec.strata)),
            *(design.unwhitening_matrix for design in self._other_designs),
        )
        parameter_count = len(self._transform)
        self._parameter_indices: np.ndarray = np.r_[
            1 : 1 + column_count, : int(has_intercept), 1 + column_count : parameter_count
        ]
        self.is_penalised = np.pad(is_penalised, (0, len(self._parameter_indices) - column_count))
        self.likelihood = self.build_likelihood(dataset)

        is_null_parameter = np.ones(parameter_count, bool)
        is_null_parameter[1 : 1 + column_count] = ~is_penalised
        null_transform = self._transform[np.ix_(is_null_parameter, is_null_parameter)]
        parameters = np.zeros(parameter_count)
        parameters[is_null_parameter] = np.linalg.solve(
            null_transform, self._null_predictor.coefficients
        )
        self.start = parameters[self._parameter_indices]

    def build_likelihood(self, dataset: SurvivalDataset) -> WideParametricLikelihood:
        main_spec, *other_specs = self._null_predictor.predictor_specs
        stratum_columns = main_spec._replace(matrix_name=None).build_columns(dataset.covariates)
        main_rows = np.vstack(
            [
                np.ones(len(dataset)),
                self.scaling.standardise_columns(dataset),
                stratum_columns.to_numpy(float).T,
            ]
        )
        designs = [replace(self.scaling.build_design(), rows=main_rows)]
        designs += [
            design.transform_covariates(spec.build_columns(dataset.covariates))
            for design, spec in zip(self._other_designs, other_specs, strict=True)
        ]
        family = self._null_predictor.family
        return WideParametricLikelihood(family, designs, dataset, self._parameter_indices)

    def compute_unit_scores(self, x: np.ndarray) -> np.ndarray:
        scores = self.likelihood.full_likelihood.compute_scores(self.likelihood.to_parameters(x))
        selected_scores: np.ndarray = scores[self._parameter_indices]
        return selected_scores

    def tabulate_contributions(self, x: np.ndarray) -> pd.DataFrame:
        parameters = self.likelihood.to_parameters(x)
        return self.likelihood.full_likelihood.tabulate_contributions(parameters)

    def build_estimates(
        self, x: np.ndarray, covariance_factor: np.ndarray | None, robust: bool = False
    ) -> tuple[ParametricPredictor, Parameters]:
        family = self._null_predictor.family
        parameters = self.likelihood.to_parameters(x)
        self.likelihood.full_likelihood.validate_parameters(parameters)
        if isinstance(family, WeibullExtension):
            design_sizes = [len(design.matrix) for design in self._other_designs]
            intercept_indices = np.cumsum([0, *design_sizes]) - sum(design_sizes)
            ancillary = parameters[intercept_indices[: len(family.links)]]
            if family.is_degenerate(ancillary, self._unit_count):
                raise ConvergenceError(family.convergence_hint)
        values = self._transform @ parameters
        factor = np.full((len(values), 1), np.nan)
        if covariance_factor is not None:
            square_factor = np.linalg.qr(covariance_factor.T, mode="r").T
            factor = self._transform[:, self._parameter_indices] @ square_factor
        labels = [
            label
            for spec in self._null_predictor.predictor_specs
            for label in spec.list_labels(
                spec.build_columns(self.dataset.covariates).columns,
                family.intercept_name or "Intercept",
            )
        ]
        reported = slice(1 if family.intercept_name is None else 0, None)
        names, roles, links = map(list, zip(*labels[reported], strict=True))
        predictor = replace(self._null_predictor, coefficients=values, covariance_factor=factor)
        return predictor, Parameters(names, roles, links, values[reported], factor[reported])


class PenalisedParametricSpec(PenalisedSpec, ParametricSpec):
    """A parametric model with `penalty=` or smooth terms."""

    def __init__(self, options: FitOptions) -> None:
        super().__init__(options)
        self._unpenalised_spec = ParametricSpec(options)

    def build_model(self, dataset: SurvivalDataset, is_penalised: np.ndarray) -> PenalisedModel:
        return PenalisedParametricModel(self._unpenalised_spec, dataset, is_penalised)
