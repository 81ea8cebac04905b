"""A parametric fit's likelihood and linear predictors, as functions of the optimiser's vector."""

from functools import cached_property

import numpy as np

from atrisk.data.covariates import Covariates
from atrisk.inference.fitted_model import FittedModel
from atrisk.models.parametric.curves import RowCurves
from atrisk.models.parametric.multistart import ReparameterizedObjective
from atrisk.models.parametric.predictor import ParametricPredictor

_LOG_TIME_STEP = 1e-4  # of a central difference


class LikelihoodSurface:
    """The likelihood of a fit to independent rows, whose coefficients are linear in coordinates.

    Attributes:
        predictor: The fitted model.
        problem: Its log-likelihood, as a function of the coordinates.
        solution: The maximum of `problem`.
    """

    def __init__(self, fit: FittedModel) -> None:
        training_state = fit.get_training_state()
        problem = training_state.problem
        assert isinstance(fit.predictor, ParametricPredictor)
        assert problem is not None
        assert isinstance(problem.objective, ReparameterizedObjective)
        assert not problem.objective.reparameterization.log_time_centre
        self.predictor = fit.predictor
        self.problem = problem
        self.solution = training_state.solution
        self._objective = problem.objective
        self._dataset = fit.get_dataset()
        # A user-defined family has an intercept of 0, which the fit does not report.
        unreported_count = len(self.predictor.coefficients) - len(training_state.jacobian)
        self._coefficient_jacobian = np.pad(
            training_state.jacobian, [(unreported_count, 0), (0, 0)]
        )

    def linearise_curves(self, covariates: Covariates) -> tuple[RowCurves, np.ndarray]:
        """Return the fitted curves of `covariates`, and the Jacobian of their linear predictors.

        The Jacobian has shape (predictors, rows, coordinates).
        """
        start_times = np.zeros(covariates.row_count)
        curves, matrices = self.predictor.build_row_curves(covariates, start_times)
        boundaries = np.cumsum([matrix.shape[1] for matrix in matrices])[:-1]
        blocks = np.split(self._coefficient_jacobian, boundaries)
        jacobians = [matrix @ block for matrix, block in zip(matrices, blocks, strict=True)]
        return curves, np.array(jacobians)

    def compute_canonical_parameter(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the canonical parameter of the tangent exponential model at `x`, and its Jacobian.

        It is the derivative of the log-likelihood along directions in the sample space. If testing
        stopped at a failure or all units failed, those are the directions of Fraser, Reid and Wu
        (1999). Otherwise censoring times cannot move with the parameters, and the scores at the
        estimate take their role, as in Severini (1999).
        """
        if self._is_failure_censored:
            row_terms, row_gradients = self._differentiate_in_log_time(x)
            directions = self._pivot_directions
        else:
            row_terms, row_gradients = self._evaluate_rows(x)
            directions = self._fitted_scores
        weighted_directions = directions.T * self._dataset.row_weights
        return weighted_directions @ row_terms, weighted_directions @ row_gradients

    def _evaluate_rows(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's unweighted log-likelihood at `x`, and its gradient in `x`."""
        reparameterization = self._objective.reparameterization
        contributions = self._objective.likelihood.compute_contributions(
            reparameterization.to_parameters(x)
        )
        scores = contributions.scores.T @ reparameterization.compute_jacobian(x)
        logliks = contributions.log_numerator - contributions.log_denominator
        return logliks, scores / self._dataset.row_weights[:, None]

    @cached_property
    def _fitted_scores(self) -> np.ndarray:
        return self._evaluate_rows(self.solution.x)[1]

    @cached_property
    def _fitted_curves(self) -> tuple[RowCurves, np.ndarray]:
        return self.linearise_curves(self._dataset.covariates)

    @cached_property
    def _is_failure_censored(self) -> bool:
        """Whether each censored row ends at a failure under the same conditions (type II)."""
        dataset = self._dataset
        times, _, entry = dataset.records
        has_delayed_entry = entry is not None and entry.any()
        has_knots = bool(self.predictor.family.breakpoints)
        if has_delayed_entry or has_knots or not dataset.has_only_right_censoring:
            return False
        curves, _ = self._fitted_curves
        row_keys = np.vstack([times, curves.linear_predictors.round(9)])
        _, row_codes = np.unique(row_keys, axis=1, return_inverse=True)
        return bool(times.all() and np.isin(row_codes, row_codes[dataset.has_event]).all())

    def _evaluate_curves(
        self, x: np.ndarray, log_time_shift: float, is_hazard: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's log hazard or log cumulative hazard at `x`, and its gradient in `x`.

        It is evaluated at the row's time multiplied by exp(`log_time_shift`).
        """
        curves, jacobians = self._fitted_curves
        linear_predictors = curves.linear_predictors + jacobians @ (x - self.solution.x)
        times = self._dataset.records.lower * np.exp(log_time_shift)
        log_values, gradients = curves._replace(linear_predictors=linear_predictors).evaluate(
            np.arange(len(times)), times, is_hazard
        )
        return log_values, np.einsum("rp,prc->rc", gradients, jacobians)

    @cached_property
    def _pivot_directions(self) -> np.ndarray:
        """The change in each log time by coordinate that keeps its cumulative hazard constant."""
        log_cumhaz, gradients = self._evaluate_curves(self.solution.x, 0.0, is_hazard=False)
        log_hazards, _ = self._evaluate_curves(self.solution.x, 0.0, is_hazard=True)
        log_time_derivatives = np.exp(log_cumhaz - log_hazards) / self._dataset.records.lower
        return -gradients * log_time_derivatives[:, None]

    def _differentiate_in_log_time(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the derivative of each row's log-likelihood in its log time, and its gradient."""
        (
            (earlier_log_hazards, earlier_gradients),
            (log_hazards, gradients),
            (later_log_hazards, later_gradients),
        ) = (
            self._evaluate_curves(x, shift, is_hazard=True)
            for shift in (-_LOG_TIME_STEP, 0.0, _LOG_TIME_STEP)
        )
        event_factors = self._dataset.has_event / (2 * _LOG_TIME_STEP)
        cumhaz_derivatives = self._dataset.records.lower * np.exp(log_hazards)
        event_gradients = event_factors[:, None] * (later_gradients - earlier_gradients)
        return (
            event_factors * (later_log_hazards - earlier_log_hazards) - cumhaz_derivatives,
            event_gradients - cumhaz_derivatives[:, None] * gradients,
        )
