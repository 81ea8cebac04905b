"""Maximum-likelihood estimation of a parametric family, and assembly of the resulting fit."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from atrisk.core.links import IDENTITY_LINK
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ModelError
from atrisk.inference.covariance import compute_covariance_factor, compute_sandwich_factor
from atrisk.inference.parameters import ParameterRole, Parameters
from atrisk.inference.training_state import TrainingState
from atrisk.models.parametric.dependence import Dependence, FitState
from atrisk.models.parametric.diagnostics import ParametricDiagnostics
from atrisk.models.parametric.excess_diagnostics import ExcessHazardDiagnostics
from atrisk.models.parametric.families import RegressionFamily
from atrisk.models.parametric.fixed_parameters import FixedParameters
from atrisk.models.parametric.linear_predictors import build_predictor_specs
from atrisk.models.parametric.local_maxima import LocalMaximumOptimizer
from atrisk.models.parametric.multistart import MultiStartOptimizer
from atrisk.models.parametric.predictor import ParametricPredictor
from atrisk.models.parametric.time_varying import LOG_TIME_MATRIX_NAME
from atrisk.models.parametric.weibull_extensions import WeibullExtension
from atrisk.optimize.newton import OptimizationError
from atrisk.regression.infinite_estimates import fit_allowing_infinite_estimates
from atrisk.regression.result import Fit


def fit_parametric(
    dataset: SurvivalDataset,
    family: RegressionFamily,
    dependence: Dependence | None,
    robust: bool,
    fixed: Mapping[str, float] | None = None,
) -> Fit:
    """Fit `family` to `dataset` by maximum likelihood, jointly with any `dependence`.

    With `robust`, the covariance is the sandwich estimate. `fixed` is as in `atrisk.fit`. Without
    `dependence`, a level without events has an infinite coefficient.
    """
    fit_model = partial(_fit_family, dataset, family, dependence, robust, fixed)
    if dependence is not None:
        return fit_model(False)
    return fit_allowing_infinite_estimates(dataset, lambda groups: fit_model(groups is not None))


def _fit_family(
    dataset: SurvivalDataset,
    family: RegressionFamily,
    dependence: Dependence | None,
    robust: bool,
    fixed: Mapping[str, float] | None,
    allows_flat_directions: bool,
) -> Fit:
    """Maximise the likelihood that the arguments of `fit_parametric` describe, and return the fit.

    `allows_flat_directions` is as in `find_maximum`.
    """
    if (
        family.cure
        and dataset.right_truncation_times is not None
        and (dataset.right_truncation_times < np.inf).all()
    ):
        raise ModelError(
            "Right truncation excludes every cured subject from the data. Leave out cure=."
        )
    predictor_specs = build_predictor_specs(
        family, dataset.covariates.matrices, dataset.stratum_labels
    )
    intercept_name = family.intercept_name or "Intercept"
    parameter_labels = [
        label
        for spec in predictor_specs
        for label in spec.list_labels(
            spec.build_columns(dataset.covariates).columns, intercept_name
        )
    ]
    designs = [spec.build_design(dataset) for spec in predictor_specs]
    coefficient_count = len(parameter_labels)
    if dependence:
        parameter_labels += [
            (name, ParameterRole.DEPENDENCE, IDENTITY_LINK) for name in dependence.parameter_names
        ]
    names, roles, links = map(list, zip(*parameter_labels, strict=True))

    fixed_parameters = FixedParameters.from_option(
        fixed, parameter_labels, designs, family.intercept_name is not None
    )
    optimizer_class = MultiStartOptimizer
    if isinstance(family, WeibullExtension):
        family.validate_model(dependence is not None, dataset.background_hazards is not None)
        optimizer_class = LocalMaximumOptimizer
    optimizer = optimizer_class(
        family, designs, predictor_specs, dataset, fixed_parameters, allows_flat_directions
    )
    family = optimizer.family
    fit_state = _maximise_likelihood(optimizer, dependence, names, roles)
    likelihood, problem, solution, estimates, _ = fit_state

    reparameterization = optimizer.reparameterization.with_extra_parameters(
        len(estimates) - coefficient_count
    )
    coordinate_jacobian = reparameterization.compute_jacobian(solution.x)
    covariance_factor = compute_covariance_factor(solution)
    scores = None
    if robust:
        scores = coordinate_jacobian.T @ likelihood.compute_scores(estimates)
        covariance_factor = compute_sandwich_factor(solution, scores)

    # Convert the coefficients of the whitened columns to those of the formula's terms.
    reported_values = estimates.copy()
    reported_value_jacobian = np.eye(len(estimates))
    indices_by_predictor = np.split(
        np.arange(coefficient_count), optimizer.coefficient_boundaries[1:-1]
    )
    for design, indices in zip(designs, indices_by_predictor, strict=True):
        reported_value_jacobian[np.ix_(indices, indices)] = design.unwhitening_matrix
        reported_values[indices] = design.unwhitening_matrix @ estimates[indices]
    reported_values[fixed_parameters.indices] = fixed_parameters.values  # without rounding error
    reported_value_jacobian[fixed_parameters.indices] = 0
    likelihood.validate_parameters(estimates)
    has_background_hazard = dataset.background_hazards is not None
    predictor = ParametricPredictor(
        family,
        predictor_specs,
        reported_values[:coefficient_count].copy(),
        (reported_value_jacobian @ coordinate_jacobian @ covariance_factor)[:coefficient_count],
        has_background_hazard=has_background_hazard,
        time_varying_names=list(
            map(str, dataset.covariates.matrices.get(LOG_TIME_MATRIX_NAME, []))
        ),
    )

    dependence_summary = None
    if dependence:
        dependence_slice = slice(coefficient_count, None)
        (
            reported_values[dependence_slice],
            reported_value_jacobian[dependence_slice, dependence_slice],
        ) = dependence.to_reported_parameters(estimates[dependence_slice])
        dependence_summary = dependence.build_summary(
            fit_state, covariance_factor[dependence_slice]
        )
        if robust:
            dependence_summary = dependence_summary.without_likelihood_ratio()
        predictor = _add_dependence(
            predictor, dependence, estimates[dependence_slice], covariance_factor[dependence_slice]
        )

    jacobian = reported_value_jacobian @ coordinate_jacobian
    # Omits a fixed intercept.
    reported_slice = slice(1 if family.intercept_name is None else 0, None)
    training_state = TrainingState(
        dataset,
        {spec.name: design for spec, design in zip(predictor_specs, designs, strict=True)},
        problem,
        solution,
        jacobian[reported_slice],
        lambda: likelihood.tabulate_contributions(estimates),
        scores,
    )
    parameters = Parameters(
        names[reported_slice],
        roles[reported_slice],
        links[reported_slice],
        reported_values[reported_slice],
        (jacobian @ covariance_factor)[reported_slice],
        fixed_names=tuple(fixed or ()),
    )
    refit = partial(fit_parametric, family=family, dependence=None, robust=robust, fixed=fixed)
    diagnostics_class = ExcessHazardDiagnostics if has_background_hazard else ParametricDiagnostics
    return Fit.from_training(
        predictor,
        parameters,
        training_state,
        robust,
        dependence_summary,
        optimizer.list_notes(),
        partial(diagnostics_class, refit=refit),
    )


def _maximise_likelihood(
    optimizer: MultiStartOptimizer,
    dependence: Dependence | None,
    names: list[str],
    roles: list[ParameterRole],
) -> FitState:
    """Return the maximum likelihood fit, including the copula or random effect `dependence`.

    `optimizer` first fits the rows as independent, which is the result if `dependence` is None.
    `names` and `roles` describe the parameters, for the message of a convergence error.
    """
    try:
        likelihood, solution = optimizer.maximise_likelihood()
    except OptimizationError as failure:
        raise optimizer.build_convergence_error(failure, names, roles) from None
    estimates = optimizer.reparameterization.to_parameters(solution.x)
    independent_fit = FitState(
        likelihood, optimizer.build_problem(likelihood), solution, estimates, 0.0
    )
    if dependence is None:
        return independent_fit
    try:
        return dependence.maximise_likelihood(optimizer, independent_fit)
    except OptimizationError as failure:
        raise optimizer.build_convergence_error(
            failure, names, roles, dependence.convergence_hint
        ) from None


def _add_dependence(
    predictor: ParametricPredictor,
    dependence: Dependence,
    coordinates: np.ndarray,
    covariance_factor: np.ndarray,
) -> ParametricPredictor:
    """Return `predictor` extended with the fitted copula or random effect `dependence`.

    `coordinates` are its estimates, and `covariance_factor` is a square root of their covariance.
    """
    cluster_sampler, dependence_specs, coefficient_map = dependence.build_prediction_state()
    return ParametricPredictor(
        predictor.family,
        [*predictor.predictor_specs, *dependence_specs],
        np.append(predictor.coefficients, coefficient_map @ coordinates),
        np.vstack([predictor.covariance_factor, coefficient_map @ covariance_factor]),
        cluster_sampler,
        dependence.levels,
        time_varying_names=predictor.time_varying_names,
    )
