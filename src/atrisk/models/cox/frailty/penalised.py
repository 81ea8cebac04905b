"""The partial likelihood with a penalty on each cluster's log frailty, at a given variance.

For a gamma frailty, its maximum gives the integrated partial likelihood exactly (Therneau,
Grambsch and Pankratz 2003). For a lognormal one it gives Laplace's approximation, as in coxme.
"""

from abc import abstractmethod
from functools import cached_property

import numpy as np

from atrisk.models.cox.frailty.laplace_log_determinant import LaplaceDeterminant
from atrisk.models.cox.frailty.objective import FrailtyObjective, ObjectiveEvaluation


class PenalisedObjective(FrailtyObjective):
    """A penalised partial likelihood, whose nuisance parameters are the clusters' log frailties."""

    @abstractmethod
    def _compute_penalty(self, log_frailties: np.ndarray) -> np.ndarray:
        """Return each cluster's penalty on `log_frailties`, and its first two derivatives.

        The shape is (3, clusters), and the frailty variance is taken as 1.
        """

    def build_initial_values(self, coefficients: np.ndarray) -> np.ndarray:
        return np.append(coefficients, np.zeros(len(self.event_counts)))

    def compute_linear_predictor(self, parameters: np.ndarray) -> np.ndarray:
        """Return each row's linear predictor at `parameters`, including its log frailty."""
        coefficients, log_frailties = np.split(parameters, [self.coefficient_count])
        fixed_effect_predictor = self.compute_fixed_predictor(coefficients)
        return fixed_effect_predictor + log_frailties[self.cluster_codes]

    def evaluate_at(self, parameters: np.ndarray, theta: float) -> ObjectiveEvaluation:
        likelihood = self.likelihood
        design = self.design
        coefficient_count = self.coefficient_count
        log_frailties = parameters[coefficient_count:]
        linear_predictor = self.compute_linear_predictor(parameters)
        risk_set_sums = likelihood.compute_risk_set_sums(linear_predictor)
        expected_events = likelihood.compute_expected_events(risk_set_sums)
        multiply_by_predictor_information = likelihood.build_information_operator(risk_set_sums)
        penalties, penalty_gradient, penalty_hessian_diagonal = np.pad(
            self._compute_penalty(log_frailties) / theta, [(0, 0), (coefficient_count, 0)]
        )

        def apply_chain_rule(row_gradient: np.ndarray) -> np.ndarray:
            """Convert a gradient in the rows' linear predictors to one in the parameters."""
            return np.append(
                design.multiply_transposed(row_gradient), self.sum_by_cluster(row_gradient)
            )

        def multiply_by_information(vector: np.ndarray) -> np.ndarray:
            frailty_change = vector[coefficient_count:][self.cluster_codes]
            linear_predictor_change = design.multiply(vector[:coefficient_count]) + frailty_change
            unpenalised_information_product = apply_chain_rule(
                multiply_by_predictor_information(linear_predictor_change)
            )
            return unpenalised_information_product + penalty_hessian_diagonal * vector

        log_denominator = likelihood.event_totals @ likelihood.compute_log_denominators(
            risk_set_sums
        )
        loglik = likelihood.is_event @ linear_predictor - log_denominator
        information_diagonal = np.append(
            design.sum_squares(expected_events), self.sum_by_cluster(expected_events)
        )
        return ObjectiveEvaluation(
            parameters=parameters,
            theta=theta,
            value=loglik - penalties.sum(),
            gradient=apply_chain_rule(likelihood.is_event - expected_events) - penalty_gradient,
            multiply_information=multiply_by_information,
            preconditioner=information_diagonal + penalty_hessian_diagonal,
            log_frailties=log_frailties,
        )


class LaplaceObjective(PenalisedObjective):
    """The objective for a normal log frailty with variance theta, by Laplace's approximation."""

    @cached_property
    def _determinant(self) -> LaplaceDeterminant:
        return LaplaceDeterminant(self.likelihood, self.cluster_codes)

    def _compute_penalty(self, log_frailties: np.ndarray) -> np.ndarray:
        return np.array([log_frailties**2 / 2, log_frailties, np.ones_like(log_frailties)])

    def compute_loglik(self, maximum: ObjectiveEvaluation) -> float:
        linear_predictor = self.compute_linear_predictor(maximum.parameters)
        risk_set_sums = self.likelihood.compute_risk_set_sums(linear_predictor)
        return (
            maximum.value
            - self._determinant.compute_log_determinant(risk_set_sums, maximum.theta) / 2
        )
