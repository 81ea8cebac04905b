"""The joint model of the event and dropout times, which can be fitted at several values of tau."""

from dataclasses import replace

import numpy as np

from atrisk.data.covariates import MAIN_MATRIX_NAME, Covariates
from atrisk.data.event_types import DROPOUT
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import DataError, get_choice
from atrisk.inference.parameters import ParameterRole, Parameters
from atrisk.models.clustered.copula_parameterization import COPULAS
from atrisk.models.dependent_censoring.dependence import DropoutDependence, JointProblem
from atrisk.models.dependent_censoring.dropout_model import DROPOUT_ERROR_PREFIX, DropoutModel
from atrisk.models.parametric.estimation import fit_parametric
from atrisk.models.parametric.families import RegressionFamily
from atrisk.models.parametric.family_lookup import get_family
from atrisk.regression.result import Fit
from atrisk.regression.spec import FitOptions


class DependentCensoringModel:
    """Parametric event and dropout times with a copula for their dependence, and their data.

    Fits at different values of tau share the data on the device and their initial values.
    """

    def __init__(
        self, options: FitOptions, family: RegressionFamily, dataset: SurvivalDataset, robust: bool
    ) -> None:
        """Fit the marginal dropout model, and prepare the joint fit.

        Args:
            options: The options that select the copula and the dropout family.
            family: The family of the event time, with its knots.
            dataset: The data, with an event type and a design matrix named `DROPOUT`.
            robust: Whether to compute sandwich standard errors.
        """
        copula_name = "frank" if options.censoring_copula is None else options.censoring_copula
        copula = get_choice("censoring_copula", copula_name, COPULAS)
        self._family = family
        self._robust = robust
        # Predictions concern the event, so they must not require the dropout model's columns.
        matrices = dict(dataset.covariates.matrices)
        dropout_covariates = Covariates(
            len(dataset), {MAIN_MATRIX_NAME: matrices.pop(DROPOUT)}, None, None
        )
        self._dataset = replace(
            dataset,
            covariates=dataset.covariates._replace(matrices=matrices),
            covariate_reader=dataset.covariate_reader.without_matrix(DROPOUT),
            notes=[*dataset.notes, dataset.get_event_types().description],
        )
        dropout_dataset = replace(dataset.select_event_type(DROPOUT), covariates=dropout_covariates)
        self._dropout = _fit_dropout_model(options, family, dropout_dataset)
        self._joint_problem = JointProblem(self._dataset, self._dropout, copula)

    def fit(self, tau: float | None) -> Fit:
        """Fit the joint model with Kendall's tau fixed at `tau`, or estimated if that is None."""
        dependence = DropoutDependence(self._joint_problem, tau, self._robust)
        fit = fit_parametric(self._dataset, self._family, dependence, self._robust)

        # `fit_parametric` labels the dropout coefficients as dependence parameters, and includes
        # the parameters that are fixed.
        dropout = self._dropout
        all_parameters = fit.parameters
        dropout_count = len(dropout.parameter_names)
        dropout_slice = slice(-1 - dropout_count, -1)
        roles = list(all_parameters.roles)
        roles[dropout_slice] = [ParameterRole.ANCILLARY] * dropout_count
        links = list(all_parameters.links)
        links[dropout_slice] = dropout.links
        is_reported = np.ones(len(roles), bool)
        is_reported[dropout_slice] = dropout.solution.is_free
        is_reported[-1] = tau is None
        reported_indices = np.flatnonzero(is_reported)
        parameters = Parameters(
            [all_parameters.names[i] for i in reported_indices],
            [roles[i] for i in reported_indices],
            [links[i] for i in reported_indices],
            all_parameters.values[reported_indices],
            all_parameters.covariance_factor[reported_indices],
        )
        training_state = fit.get_training_state()
        training_state = training_state._replace(
            designs=training_state.designs | dropout.design_matrices,
            jacobian=training_state.jacobian[reported_indices],
            compute_contributions=dependence.tabulate_contributions,
        )
        notes = [*fit.notes, *dependence.tau_warnings]
        return replace(fit, parameters=parameters, training_state=training_state, notes=notes)


def _fit_dropout_model(
    options: FitOptions, event_family: RegressionFamily, dropout_dataset: SurvivalDataset
) -> DropoutModel:
    """Fit the family `options.censoring_dist`, by default `event_family`, to `dropout_dataset`."""
    family_class = type(event_family)
    if options.censoring_dist is not None:
        family_class = type(get_family(options.censoring_dist, None, False))
    supports_event_scale = event_family.scale in family_class.supported_scales
    family = family_class(
        event_family.scale if supports_event_scale else family_class.supported_scales[0]
    )
    knots = options.knots if family_class is type(event_family) else None
    try:
        return DropoutModel(family, knots, dropout_dataset)
    except DataError as error:
        raise DataError(f"{DROPOUT_ERROR_PREFIX}{error}") from None
