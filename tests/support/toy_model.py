"""A complete model kind outside the package: Rayleigh regression, as `fit(dist="toy")`.

The cumulative hazard is H(t) = t**2 * exp(eta), where eta is an intercept plus the terms. The
entries of `TOY_MODEL_KINDS` and `TOY_CODECS` are all that `atrisk.registry` needs.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from atrisk.core.links import IDENTITY_LINK
from atrisk.core.prediction import CurveEstimates
from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.data.sampling_units import SamplingUnits
from atrisk.errors import ConvergenceError, ModelError
from atrisk.inference.covariance import compute_covariance_factor, compute_sandwich_factor
from atrisk.inference.design_matrix import WhitenedDesignMatrix
from atrisk.inference.parameters import ParameterRole, Parameters
from atrisk.inference.training_state import TrainingState
from atrisk.optimize.newton import Derivatives, OptimizationError
from atrisk.optimize.problem import OptimizationProblem
from atrisk.prediction.predictor import Predictor
from atrisk.registry import DependenceKind, Feature, ModelKind
from atrisk.regression.result import Fit
from atrisk.regression.spec import ModelSpec
from atrisk.serialization.codec import SavedPredictor
from atrisk.serialization.fields import FloatMatrix, FloatVector, validate_lengths

TOY_MODEL_KINDS = {
    ("toy", DependenceKind.NONE): ModelKind(
        "A Rayleigh model",
        "tests.support.toy_model:RayleighSpec",
        frozenset({Feature.ENTRY, Feature.WEIGHTS, Feature.ROBUST}),
        'Use dist="weibull".',
    )
}
TOY_CODECS = {"toy": "tests.support.toy_model:SavedRayleighPredictor"}


class RayleighLikelihood:
    """The log-likelihood of `dataset`, for a `design_matrix` of shape (parameters, rows)."""

    def __init__(self, dataset, design_matrix):
        time, _, entry = dataset.records
        self.dataset = dataset
        self.design_matrix = design_matrix
        self.log_baseline_hazard = np.log(np.where(dataset.has_event, 2 * time, 1))
        self.exit_cumhaz = time**2
        self.entry_cumhaz = 0.0 if entry is None else entry**2

    def __call__(self, coefficients):
        """Return the value, gradient and Hessian at `coefficients`."""
        weights = self.dataset.row_weights
        log_numerator, log_denominator = self._compute_log_terms(coefficients)
        hessian_row_weights = weights * self._compute_expected_events(coefficients)
        return Derivatives(
            weights @ (log_numerator - log_denominator),
            self.compute_row_scores(coefficients).sum(1),
            -(self.design_matrix * hessian_row_weights) @ self.design_matrix.T,
        )

    def compute_row_scores(self, coefficients):
        """Return each row's weighted log-likelihood gradient, of shape (parameters, rows)."""
        residuals = self.dataset.has_event - self._compute_expected_events(coefficients)
        return self.design_matrix * self.dataset.row_weights * residuals

    def tabulate_contributions(self, coefficients):
        """Return the table from which `Fit.contributions` computes each row's log-likelihood."""
        log_numerator, log_denominator = self._compute_log_terms(coefficients)
        return self.dataset.tabulate_records().assign(
            weight=self.dataset.row_weights,
            log_numerator=log_numerator,
            log_denominator=log_denominator,
        )

    def _compute_expected_events(self, coefficients):
        """Return each row's cumulative hazard while at risk."""
        return np.exp(coefficients @ self.design_matrix) * (self.exit_cumhaz - self.entry_cumhaz)

    def _compute_log_terms(self, coefficients):
        """Return each row's log density or log survival at exit, and its log survival at entry."""
        eta = coefficients @ self.design_matrix
        log_hazard = self.dataset.has_event * (eta + self.log_baseline_hazard)
        return log_hazard - np.exp(eta) * self.exit_cumhaz, -np.exp(eta) * self.entry_cumhaz


class RayleighSpec(ModelSpec):
    """A Rayleigh regression for independent rows."""

    def fit(self, dataset, robust):
        covariates = dataset.covariates.matrices[MAIN_MATRIX_NAME]
        design = WhitenedDesignMatrix.from_covariates(covariates)
        likelihood = RayleighLikelihood(dataset, design.matrix)
        parameter_count = len(design.matrix)
        problem = OptimizationProblem(
            objective=likelihood,
            lower_bounds=np.full(parameter_count, -np.inf),
            is_fixed=np.zeros(parameter_count, bool),
            objective_scale=dataset.row_weights.mean(),
        )
        initial_values = np.zeros(parameter_count)
        initial_values[0] = -np.log(likelihood.exit_cumhaz.mean())
        try:
            solution = problem.maximise(initial_values)
        except OptimizationError:
            raise ConvergenceError("The Rayleigh likelihood has no maximum.") from None

        whitened_covariance_factor = compute_covariance_factor(solution)
        if robust:
            row_scores = likelihood.compute_row_scores(solution.x)
            unit_scores = SamplingUnits.from_dataset(dataset).sum_by_unit(row_scores)
            whitened_covariance_factor = compute_sandwich_factor(solution, unit_scores)
        parameters = Parameters(
            names=["Intercept", *covariates.columns],
            roles=[ParameterRole.BASELINE] + [ParameterRole.EFFECT] * (parameter_count - 1),
            links=[IDENTITY_LINK] * parameter_count,
            values=design.unwhitening_matrix @ solution.x,
            covariance_factor=design.unwhitening_matrix @ whitened_covariance_factor,
        )
        training_state = TrainingState(
            dataset=dataset,
            designs={MAIN_MATRIX_NAME: design},
            problem=problem,
            solution=solution,
            jacobian=design.unwhitening_matrix,
            compute_contributions=lambda: likelihood.tabulate_contributions(solution.x),
        )
        predictor = RayleighPredictor(parameters.values, parameters.covariance_factor)
        return Fit.from_training(predictor, parameters, training_state, robust)


@dataclass(frozen=True, eq=False)
class RayleighPredictor(Predictor):
    """The `coefficients` of a Rayleigh regression, intercept first, and their covariance factor."""

    coefficients: np.ndarray
    covariance_factor: np.ndarray

    saved_kind: ClassVar[str] = "toy"
    title: ClassVar[str] = "Rayleigh"
    scale: ClassVar[str] = "ph"

    def estimate_curves(self, request, covariates, given, weights):
        if request.target != "cumhaz":
            raise ModelError(f"The Rayleigh model does not predict {request.kind!r}.")
        terms = covariates.matrices[MAIN_MATRIX_NAME].to_numpy(float)
        design_matrix = np.column_stack([np.ones(covariates.row_count), terms])
        baseline_cumhaz = request.points**2 - given[:, None] ** 2
        cumhaz = np.exp(design_matrix @ self.coefficients)[:, None] * baseline_cumhaz
        loadings = cumhaz[..., None] * (design_matrix @ self.covariance_factor)[:, None]
        if weights is not None:  # the population's cumulative hazard is -log(mean survival)
            weighted_survival = weights[:, None] * np.exp(-cumhaz)
            mean_survival = weighted_survival.sum(0, keepdims=True)
            survivor_weights = weighted_survival / mean_survival
            loadings = (survivor_weights[..., None] * loadings).sum(0, keepdims=True)
            cumhaz = np.maximum(-np.log(mean_survival), 0)
        return CurveEstimates.from_positive_values(cumhaz, loadings)


class SavedRayleighPredictor(SavedPredictor, frozen=True):
    """The saved form of a `RayleighPredictor`."""

    coefficients: FloatVector
    covariance_factor: FloatMatrix

    def __post_init__(self):
        validate_lengths(len(self.coefficients), covariance_factor=self.covariance_factor)

    @classmethod
    def from_object(cls, predictor):
        return cls(predictor.coefficients, predictor.covariance_factor)

    def to_object(self, custom_margins):
        return RayleighPredictor(self.coefficients, self.covariance_factor)
