"""The likelihood of a Cox model, integrated over several factors' Gaussian random intercepts."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from atrisk.models.cox.frailty.lognormal import LognormalObjective
from atrisk.models.cox.frailty.lognormal_moments import compute_posterior_moments
from atrisk.models.cox.frailty.objective import (
    FrailtyObjective,
    ObjectiveEvaluation,
    maximise_objective,
)
from atrisk.models.cox.frailty.penalised import LaplaceObjective
from atrisk.models.cox.mixed.information import (
    PartialInformation,
    ScaledInformation,
    build_indicator_matrix,
    sum_shared_values,
)
from atrisk.models.cox.partial_likelihood import PartialLikelihood

_MIN_SIGMA = 1e-6  # represents a variance of 0


class IntegratedMaximum(NamedTuple):
    """The integrated log-likelihood at given variances, and the maximum at which it is computed."""

    loglik: float
    evaluation: ObjectiveEvaluation


class IntegratedLikelihood[Objective: FrailtyObjective](ABC):
    """The log-likelihood as a function of the standard deviations of the random intercepts.

    The first factor, which has the most levels, is the frailty of `objective`. The intercepts of
    the other factors are its last coefficients, to which this class adds their Gaussian penalty.
    """

    def __init__(self, objective: Objective, coefficients: np.ndarray) -> None:
        """Start from `coefficients`, the estimates of the Cox model without random intercepts."""
        self.objective = objective
        self.covariate_count = len(coefficients)
        self.level_counts = [len(objective.event_counts), *objective.design.level_counts]
        self._intercept_slice = slice(len(coefficients), objective.coefficient_count)
        self._initial_values = objective.build_initial_values(
            np.pad(coefficients, (0, sum(objective.design.level_counts)))
        )

    def maximise_at(self, sigmas: np.ndarray) -> IntegratedMaximum:
        """Return the maximum over the other parameters, at the standard deviations `sigmas`.

        The search starts from the maximum of the previous call.
        """
        level_sigmas = self.repeat_by_level(sigmas)
        theta = level_sigmas[0] ** 2
        precisions = np.zeros(len(self._initial_values))
        precisions[self._intercept_slice] = level_sigmas[self.level_counts[0] :] ** -2

        def evaluate_with_penalty(parameters: np.ndarray) -> ObjectiveEvaluation:
            evaluation = self.objective.evaluate_at(parameters, theta)
            return evaluation._replace(
                value=evaluation.value - precisions @ parameters**2 / 2,
                gradient=evaluation.gradient - precisions * parameters,
                multiply_information=lambda vector: (
                    evaluation.multiply_information(vector) + precisions * vector
                ),
                preconditioner=evaluation.preconditioner + precisions,
            )

        evaluation = maximise_objective(evaluate_with_penalty, self._initial_values)
        self._initial_values = evaluation.parameters
        return IntegratedMaximum(self._compute_loglik(evaluation, level_sigmas), evaluation)

    def repeat_by_level(self, sigmas: np.ndarray) -> np.ndarray:
        """Return the positive standard deviation of each level, given each factor's `sigmas`."""
        positive_sigmas: np.ndarray = np.maximum(np.abs(sigmas), _MIN_SIGMA)
        return positive_sigmas.repeat(self.level_counts)

    def compute_row_effects(self, evaluation: ObjectiveEvaluation) -> np.ndarray:
        """Return each row's total random effect at `evaluation`, as an offset for the baseline."""
        coefficients = evaluation.parameters[: self.objective.coefficient_count].copy()
        coefficients[: self.covariate_count] = 0
        log_frailties = evaluation.log_frailties[self.objective.cluster_codes]
        return self.objective.design.multiply(coefficients) + log_frailties

    @abstractmethod
    def _compute_loglik(self, evaluation: ObjectiveEvaluation, level_sigmas: np.ndarray) -> float:
        """Return the integrated log-likelihood, from the penalised maximum `evaluation`."""


class LaplaceLikelihood(IntegratedLikelihood[LaplaceObjective]):
    """Laplace's approximation to the integrated partial likelihood (Ripatti and Palmgren 2000)."""

    def __init__(
        self,
        likelihood: PartialLikelihood,
        factor_codes: Sequence[np.ndarray],
        coefficients: np.ndarray,
    ) -> None:
        objective = LaplaceObjective(likelihood, factor_codes[0], factor_codes[1:])
        super().__init__(objective, coefficients)
        self._information = PartialInformation(likelihood, factor_codes)

    def _factorise_information(
        self, evaluation: ObjectiveEvaluation, level_sigmas: np.ndarray
    ) -> tuple[ScaledInformation, np.ndarray]:
        """Return the sparse part of the information at `evaluation`, and its baseline factor."""
        linear_predictor = self.objective.compute_linear_predictor(evaluation.parameters)
        information, baseline_factor = self._information.compute_components(linear_predictor)
        return ScaledInformation(information, level_sigmas), baseline_factor

    def _compute_loglik(self, evaluation: ObjectiveEvaluation, level_sigmas: np.ndarray) -> float:
        information, baseline_factor = self._factorise_information(evaluation, level_sigmas)
        return evaluation.value - information.compute_log_determinant(baseline_factor) / 2

    def estimate_intercepts(self, sigmas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each level's posterior mode and standard deviation, at the factors' `sigmas`."""
        evaluation = self.maximise_at(sigmas).evaluation
        level_sigmas = self.repeat_by_level(sigmas)
        information, baseline_factor = self._factorise_information(evaluation, level_sigmas)
        variances = information.compute_posterior_variances(baseline_factor, self.level_counts[0])
        modes = np.append(evaluation.log_frailties, evaluation.parameters[self._intercept_slice])
        has_variance = level_sigmas > _MIN_SIGMA
        return modes * has_variance, np.sqrt(variances) * has_variance


class QuadratureLikelihood(IntegratedLikelihood[LognormalObjective]):
    """The marginal likelihood, with a nonparametric baseline hazard.

    Laplace's approximation is biased for a factor with few events per level. So the factor with the
    most levels is integrated by quadrature, and only the others by that approximation.
    """

    def __init__(
        self,
        likelihood: PartialLikelihood,
        factor_codes: Sequence[np.ndarray],
        coefficients: np.ndarray,
    ) -> None:
        objective = LognormalObjective(likelihood, factor_codes[0], factor_codes[1:])
        super().__init__(objective, coefficients)
        self._cluster_indicators = build_indicator_matrix(factor_codes[:1])
        self._level_indicators = build_indicator_matrix(factor_codes[1:])

    def _compute_loglik(self, evaluation: ObjectiveEvaluation, level_sigmas: np.ndarray) -> float:
        objective = self.objective
        indicators = self._level_indicators
        row_cumhaz = objective.compute_row_cumhaz(evaluation.parameters)
        frailty_moments = compute_posterior_moments(
            objective.event_counts, objective.sum_by_cluster(row_cumhaz), evaluation.theta
        )
        expected_events = row_cumhaz * frailty_moments.mean[objective.cluster_codes]
        shared_cumhaz = sum_shared_values(self._cluster_indicators, row_cumhaz, indicators)
        # Louis's formula: the complete-data information minus the variance of its score.
        information = sum_shared_values(indicators, expected_events, indicators)
        information -= sum_shared_values(shared_cumhaz, frailty_moments.variance, shared_cumhaz)
        scaled_information = ScaledInformation(information, level_sigmas[self.level_counts[0] :])
        return (
            objective.compute_loglik(evaluation) - scaled_information.compute_log_determinant() / 2
        )
