"""The integrated partial likelihood of a Cox model with a gamma frailty.

Given the baseline hazard, a cluster with D events and cumulative hazard H has the log-likelihood

    sum over k < D of log(1 + k theta)  -  (1 / theta + D) log(1 + theta H),

and its frailty has the posterior mean (1 + theta D) / (1 + theta H).
"""

from functools import cached_property

import numpy as np

from atrisk.models.cox.frailty.objective import ObjectiveEvaluation
from atrisk.models.cox.frailty.penalised import PenalisedObjective
from atrisk.optimize.fixed_point import find_fixed_point

_MAX_FIXED_POINT_ITERATIONS = 60
_FIXED_POINT_TOLERANCE = 2e-10
_MIN_DIRECT_VARIANCE = 1e-3  # below it, derivatives in the variance suffer cancellation
_MAX_DIRECT_VARIANCE = 16.0


class GammaObjective(PenalisedObjective):
    """The penalised partial likelihood for a gamma frailty with mean 1 and variance theta."""

    def _compute_penalty(self, log_frailties: np.ndarray) -> np.ndarray:
        gradient = np.expm1(log_frailties)
        return np.array([gradient - log_frailties, gradient, np.exp(log_frailties)])

    @cached_property
    def _clusters_above_count(self) -> np.ndarray:
        """For k = 0, 1, ..., the number of clusters with more than k events."""
        count_frequencies = np.bincount(self.event_counts.astype(int))
        return len(self.event_counts) - count_frequencies.cumsum()

    def _differentiate_marginal_loglik(
        self, theta: float, cumhaz: np.ndarray
    ) -> tuple[float, float, float]:
        """Return the clusters' total log-likelihood, and its first two derivatives in `theta`.

        `cumhaz` holds each cluster's cumulative hazard at a frailty of 1.
        """
        cluster_counts = self._clusters_above_count
        ranks = np.arange(len(cluster_counts))
        rank_ratios = ranks / (1 + theta * ranks)
        log_factors = np.log1p(theta * cumhaz)
        cumhaz_ratios = cumhaz / (1 + theta * cumhaz)
        shapes = 1 / theta + self.event_counts
        log_factor_sum = log_factors.sum()
        value = cluster_counts @ np.log1p(theta * ranks) - shapes @ log_factors
        derivative = (
            cluster_counts @ rank_ratios + log_factor_sum / theta**2 - shapes @ cumhaz_ratios
        )
        second_derivative = (
            shapes @ cumhaz_ratios**2
            - cluster_counts @ rank_ratios**2
            + 2 * (cumhaz_ratios.sum() - log_factor_sum / theta) / theta**2
        )
        return value, derivative, second_derivative

    def compute_loglik(self, maximum: ObjectiveEvaluation) -> float:
        correction, _, _ = self._differentiate_marginal_loglik(maximum.theta, self.event_counts)
        return maximum.value + correction + self.event_counts.sum()

    def differentiate_profile(
        self, maximum: ObjectiveEvaluation
    ) -> tuple[np.ndarray, float] | None:
        theta = maximum.theta
        if theta < _MIN_DIRECT_VARIANCE:
            return None
        penalties, penalty_gradient, _ = self._compute_penalty(maximum.log_frailties)
        gradient_derivative = np.pad(penalty_gradient / theta**2, (self.coefficient_count, 0))
        parameter_derivative = maximum.solve_information(gradient_derivative, 1e-6)
        _, _, correction_curvature = self._differentiate_marginal_loglik(theta, self.event_counts)
        information = (
            2 * penalties.sum() / theta**3
            - correction_curvature
            - gradient_derivative @ parameter_derivative
        )
        return parameter_derivative, information

    def _compute_expected_events(self, parameters: np.ndarray) -> np.ndarray:
        """Return each row's expected number of events at `parameters`."""
        risk_set_sums = self.likelihood.compute_risk_set_sums(
            self.compute_linear_predictor(parameters)
        )
        return self.likelihood.compute_expected_events(risk_set_sums)

    @np.errstate(all="ignore")  # a failure of the iteration is detected from its result
    def estimate_variance(
        self, coefficients: np.ndarray, covariance: np.ndarray
    ) -> tuple[np.ndarray, float] | None:
        """Return the parameters and the variance at the joint maximum, or None on failure.

        The method is the EM algorithm with Anderson acceleration, which starts at the independent
        fit's `coefficients`, and scales their steps by its `covariance`.
        """
        coefficient_count = self.coefficient_count
        event_counts = self.event_counts

        def compute_em_step(state: np.ndarray) -> np.ndarray:
            """Return the change in `state`, which holds the parameters and then log(theta)."""
            log_frailties = state[coefficient_count:-1]
            theta = np.exp(state[-1])
            expected_events = self._compute_expected_events(state[:-1])
            gradient = self.design.multiply_transposed(self.likelihood.is_event - expected_events)
            cumhaz = self.sum_by_cluster(expected_events) * np.exp(-log_frailties)
            _, derivative, second_derivative = self._differentiate_marginal_loglik(theta, cumhaz)
            log_theta_step = derivative / max(abs(theta * second_derivative), abs(derivative))
            theta *= np.exp(log_theta_step)
            frailties = (1 + theta * event_counts) / (1 + theta * cumhaz)
            # At the maximum the frailties have mean 1, which EM alone approaches slowly.
            log_frailty_steps = np.log(frailties / frailties.mean()) - log_frailties
            return np.concatenate([covariance @ gradient, log_frailty_steps, [log_theta_step]])

        cumhaz = self.sum_by_cluster(
            self._compute_expected_events(self.build_initial_values(coefficients))
        )
        excess_variance = np.square(event_counts - cumhaz).sum() - event_counts.sum()
        moment_estimate = excess_variance / (cumhaz @ cumhaz)
        if not moment_estimate > _MIN_DIRECT_VARIANCE:
            return None
        log_frailties = np.log1p(moment_estimate * event_counts) - np.log1p(
            moment_estimate * cumhaz
        )
        initial_state = np.concatenate([coefficients, log_frailties, [np.log(moment_estimate)]])
        state = find_fixed_point(
            compute_em_step, initial_state, _FIXED_POINT_TOLERANCE, _MAX_FIXED_POINT_ITERATIONS
        )
        if state is None:
            return None
        theta = float(np.exp(state[-1]))
        return (state[:-1], theta) if _MIN_DIRECT_VARIANCE < theta < _MAX_DIRECT_VARIANCE else None
