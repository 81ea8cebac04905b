"""Estimation of the dependence between the event time and the dropout time."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from atrisk.copulas.stirling_kernel import StirlingKernel
from atrisk.core.confidence_level import CRITICAL_VALUE_95
from atrisk.core.hypothesis_tests import HypothesisTest
from atrisk.data.event_types import DROPOUT
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ConvergenceError
from atrisk.inference.dependence import build_dependence_table
from atrisk.models.clustered.copula_parameterization import compute_tau_interval
from atrisk.models.dependent_censoring.dropout_model import DropoutModel
from atrisk.models.dependent_censoring.likelihood import (
    MAX_BATCH_ROWS,
    DependentCensoringLikelihood,
)
from atrisk.models.dependent_censoring.profile import ThetaProfile, compute_taus
from atrisk.models.dependent_censoring.summary import DependentCensoringSummary
from atrisk.models.parametric.dependence import Dependence, FitState, PredictionState
from atrisk.models.parametric.multistart import MultiStartOptimizer
from atrisk.nonparametric.censoring_families import convert_tau_to_theta, get_min_tau
from atrisk.optimize.newton import OptimizationError, OptimizeResult

_MAX_TAU_INTERVAL_WIDTH = 0.5  # a wider confidence interval leaves tau undetermined
_MAX_PLAUSIBLE_TAU = 0.7  # stronger dependence usually indicates a misspecified model
_MAX_WALD_STANDARD_ERROR = 0.01  # of tau; below it, the Wald and profile intervals agree
_MIN_SUBSAMPLE_STRIDE = 5  # with a smaller stride, the profile is scanned on all rows
_LOGLIK_TOLERANCE = 1e-3
_UNDETERMINED_TAU_HINT = "Fix it with tau=, or assess its influence with sensitivity()."


class JointProblem:
    """The data, dropout model and copula of a joint fit of event and dropout times.

    It caches the profile likelihood, which fits at different values of Kendall's tau share.
    """

    def __init__(
        self, dataset: SurvivalDataset, dropout: DropoutModel, copula: type[StirlingKernel]
    ) -> None:
        self.dataset = dataset
        self.dropout = dropout
        self.copula = copula
        self.is_tau_nonnegative = get_min_tau(copula) == 0
        self._full_profile: tuple[DependentCensoringLikelihood, ThetaProfile] | None = None

    def build_profile(
        self, event_optimizer: MultiStartOptimizer, independent_fit: FitState, stride: int
    ) -> tuple[DependentCensoringLikelihood, ThetaProfile]:
        """Return (joint likelihood, profile likelihood of the copula parameter theta).

        Both use every `stride`-th row. `independent_fit` is the fit of the event time alone, which
        `event_optimizer` found.
        """
        likelihood = DependentCensoringLikelihood(
            event_optimizer, self.dropout.optimizer, self.copula, stride
        )
        independence_theta = self.copula.independence
        dropout_solution = self.dropout.solution
        min_theta = independence_theta if self.is_tau_nonnegative else -np.inf
        lower_bounds = [-np.inf] * len(dropout_solution.x) + [min_theta]
        problem = event_optimizer.build_problem(likelihood, lower_bounds)
        problem.is_fixed[len(independent_fit.parameters) : -1] = ~dropout_solution.is_free
        # With sampling weights w, a likelihood ratio is about sum(w^2) / sum(w) times chi-squared.
        weights = self.dataset.row_weights
        has_sampling_weights = self.dataset.weight_type == "sampling"
        loglik_scale = float(np.average(weights, weights=weights)) if has_sampling_weights else 1.0
        initial_values = np.hstack(
            [independent_fit.solution.x, dropout_solution.x, independence_theta]
        )
        return likelihood, ThetaProfile(problem, initial_values, self.copula, loglik_scale)

    def get_full_profile(
        self, event_optimizer: MultiStartOptimizer, independent_fit: FitState
    ) -> tuple[DependentCensoringLikelihood, ThetaProfile]:
        """Return (joint likelihood, profile likelihood of the copula parameter) for all rows.

        They are built once, from `event_optimizer` and its `independent_fit` of the event time.
        """
        if self._full_profile is None:
            self._full_profile = self.build_profile(event_optimizer, independent_fit, stride=1)
        return self._full_profile


class DropoutDependence(Dependence):
    """The dropout model and the copula, as an extension of a parametric fit of the event time.

    Its parameters are the dropout coefficients followed by theta, which is fixed if `tau` is given.

    Attributes:
        tau_warnings: Notes for the summary on the reliability of the estimate of tau.
    """

    convergence_hint = _UNDETERMINED_TAU_HINT

    def __init__(self, joint_problem: JointProblem, tau: float | None, robust: bool) -> None:
        copula = joint_problem.copula
        dropout = joint_problem.dropout
        family = dropout.optimizer.family
        self._joint_problem = joint_problem
        self._robust = robust
        self._fixed_tau = tau
        self._fixed_theta = None if tau is None else convert_tau_to_theta(copula, tau)
        self.title = f"{family.title} dropout ({family.scale}) by a {copula.__name__} copula"
        self.parameter_names = [*dropout.parameter_names, "theta[dropout]"]
        self.levels = []
        self.tau_warnings: list[str] = []

    def to_reported_parameters(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Convert the optimiser's `coordinates` to the dropout coefficients and copula parameter.

        Returns those parameters, and their Jacobian with respect to `coordinates`.
        """
        dropout = self._joint_problem.dropout
        reported_values = coordinates.copy()
        jacobian = np.eye(len(coordinates))
        reported_values[:-1], jacobian[:-1, :-1] = dropout.compute_coefficients(coordinates[:-1])
        return reported_values, jacobian

    def build_prediction_state(self) -> PredictionState:
        """Return an empty state, since predictions use only the distribution of the event time."""
        return PredictionState(None, [], np.zeros((0, len(self.parameter_names))))

    def maximise_likelihood(
        self, optimizer: MultiStartOptimizer, independent_fit: FitState
    ) -> FitState:
        """Maximise the joint likelihood, starting from the event time's `independent_fit`."""
        likelihood, self._profile = self._joint_problem.get_full_profile(optimizer, independent_fit)
        problem = self._profile.problem
        if self._fixed_theta is None:
            solution = self._maximise_from_subsample(optimizer, independent_fit)
            if solution is None:
                solution = self._maximise_on_all_rows()
                self.tau_warnings = self._list_tau_warnings(solution)
        else:
            problem = problem._replace(is_fixed=problem.is_fixed | self._profile.theta_mask)
            try:
                solution = self._profile.maximise_at_theta(self._fixed_theta)
            except OptimizationError:
                raise ConvergenceError(
                    f"With tau={self._fixed_tau:g} the likelihood has no maximum. Try a tau "
                    "closer to 0, fewer terms, or simpler families."
                ) from None
        parameters = optimizer.reparameterization.with_extra_parameters(
            len(self.parameter_names)
        ).to_parameters(solution.x)
        dropout_loglik = self._joint_problem.dropout.solution.value
        loglik_gain = solution.value - independent_fit.solution.value - dropout_loglik
        self._joint_fit = FitState(likelihood, problem, solution, parameters, loglik_gain)
        return self._joint_fit

    def _maximise_from_subsample(
        self, optimizer: MultiStartOptimizer, independent_fit: FitState
    ) -> OptimizeResult | None:
        """Maximise the joint likelihood of all rows, starting from the maxima for a subsample.

        `independent_fit` is the fit of the event time alone, which `optimizer` found. Returns None
        if the dataset is small, an optimisation fails, or Kendall's tau is imprecise.
        """
        stride = math.ceil(len(self._joint_problem.dataset) / MAX_BATCH_ROWS)
        if stride < _MIN_SUBSAMPLE_STRIDE:
            return None
        _, subsample_profile = self._joint_problem.build_profile(optimizer, independent_fit, stride)
        maxima, has_failure = self._profile.find_maxima_from_subsample(subsample_profile, stride)
        if has_failure or not maxima:
            return None
        solution = max(maxima, key=lambda maximum: maximum.value)
        tau_low, tau_high = self._approximate_tau_interval(solution)
        return solution if tau_high - tau_low < _MAX_TAU_INTERVAL_WIDTH / 2 else None

    def _maximise_on_all_rows(self) -> OptimizeResult:
        """Maximise the joint likelihood of all rows, from a grid search on the copula parameter.

        Raises `ConvergenceError` if no run converges, or if the grid search reached a significantly
        higher log-likelihood than the best converged run.
        """
        profile = self._profile
        solution = max(profile.find_maxima(), key=lambda maximum: maximum.value, default=None)
        loglik_threshold = profile.compute_threshold(profile.max_loglik)
        if solution is None or solution.value < loglik_threshold:
            taus, _ = compute_taus(profile.copula, profile.list_thetas_above(loglik_threshold))
            raise ConvergenceError(
                "The data do not determine tau, the dependence between event and dropout. Its "
                f"profile likelihood has no maximum, and is compatible with {taus[0]:.2f} to "
                f"{taus[-1]:.2f}. {_UNDETERMINED_TAU_HINT}"
            )
        return solution

    def _list_tau_warnings(self, solution: OptimizeResult) -> list[str]:
        """Return notes if tau is poorly determined or implausibly large at `solution`."""
        profile = self._profile
        tau_low, tau_high = self._approximate_tau_interval(solution)
        tolerance = _LOGLIK_TOLERANCE * profile.loglik_scale
        is_only_local_maximum = profile.max_loglik > solution.value + tolerance
        messages = []
        if tau_high - tau_low > _MAX_TAU_INTERVAL_WIDTH or is_only_local_maximum:
            messages.append(
                "The data do not determine tau: its profile likelihood is nearly flat, or has "
                "several local maxima, so the standard errors may be too small. "
                + _UNDETERMINED_TAU_HINT
            )
        if tau_low > _MAX_PLAUSIBLE_TAU:
            messages.append(
                "Dependence this strong often indicates a misspecified family, or administrative "
                "censoring that was treated as dropout. Try administrative= and censoring_dist=."
            )
        return messages

    def _approximate_tau_interval(self, solution: OptimizeResult) -> tuple[float, float]:
        """Return an approximate 95% interval of tau around the estimate in `solution`.

        It is the Wald interval, widened to include each evaluated tau that a likelihood ratio test
        does not reject.
        """
        profile = self._profile
        (tau,), (tau_derivative,) = compute_taus(profile.copula, solution.x[-1:].tolist())
        tau_se = tau_derivative * np.sqrt(solution.covariance[-1, -1])
        critical_loglik_difference = solution.value - profile.compute_threshold(solution.value)
        wald_interval = compute_tau_interval(
            tau,
            tau_se,
            np.sqrt(2 * critical_loglik_difference),
            self._joint_problem.is_tau_nonnegative,
        )
        thetas_in_confidence_region = profile.list_thetas_above(
            solution.value - critical_loglik_difference
        )
        taus_in_confidence_region, _ = compute_taus(profile.copula, thetas_in_confidence_region)
        taus = [*wald_interval, *taus_in_confidence_region]
        return np.min(taus), np.max(taus)

    def build_summary(
        self, joint_fit: FitState, covariance_factor: np.ndarray
    ) -> DependentCensoringSummary:
        """Return Kendall's tau in `joint_fit`, with its interval and test of independence.

        `covariance_factor` is a square root of the covariance matrix, with a row for each dropout
        coefficient and then for the copula parameter.
        """
        joint_problem = self._joint_problem
        is_tau_nonnegative = joint_problem.is_tau_nonnegative
        is_tau_fixed = self._fixed_tau is not None
        solution = joint_fit.solution
        theta = solution.x[-1]
        theta_se = np.linalg.norm(covariance_factor[-1])
        (tau,), (tau_derivative,) = compute_taus(joint_problem.copula, [theta])
        if self._fixed_tau is not None:
            tau = float(self._fixed_tau)
        tau_se = theta_se * tau_derivative
        is_at_boundary = not (is_tau_fixed or solution.is_free[-1])

        def compute_tau_confidence_interval() -> dict[str, Any]:
            tau_low: float | np.ndarray
            tau_high: float | np.ndarray
            if is_tau_fixed:
                tau_low = tau_high = np.nan
            elif (self._robust or tau_se < _MAX_WALD_STANDARD_ERROR) and not is_at_boundary:
                tau_low, tau_high = compute_tau_interval(
                    np.array(tau), tau_se, CRITICAL_VALUE_95, is_tau_nonnegative
                )
            else:
                loglik_threshold = self._profile.compute_threshold(solution.value)
                tau_low, tau_high = self._profile.find_tau_interval(
                    loglik_threshold, CRITICAL_VALUE_95 * theta_se
                )
            return {"tau_low": tau_low, "tau_high": tau_high}

        independence_test = HypothesisTest.from_chi_squared(
            "Against independence", 2 * joint_fit.loglik_gain, 1, is_tau_nonnegative
        )
        family = joint_problem.dropout.optimizer.family
        # These keys identify nested models. Every copula contains independence, and otherwise the
        # title identifies the copula.
        independence_model_key = (family, "independent")
        copula_model_key = (family, self.title)
        fixed_tau_model_keys: set[Hashable] = set()
        if is_tau_fixed:
            fixed_tau_model_keys.add((family, self.title, tau))
            if tau == 0:
                fixed_tau_model_keys.add(independence_model_key)
        return DependentCensoringSummary(
            title=self.title,
            estimates=build_dependence_table(
                ["dropout"], [theta], [theta_se], [tau], [tau_se], [is_at_boundary]
            ),
            compute_intervals=compute_tau_confidence_interval,
            independence_test=HypothesisTest(independence_test.name, np.nan, 0, np.nan)
            if is_tau_fixed
            else independence_test,
            is_null_on_boundary=is_tau_nonnegative and self._fixed_tau != 0,
            structures=frozenset({copula_model_key, *fixed_tau_model_keys}),
            special_cases=frozenset(
                fixed_tau_model_keys or {copula_model_key, independence_model_key}
            ),
            dropout_description=joint_problem.dataset.get_event_types().description,
            dropout_family=family,
            is_tau_fixed=is_tau_fixed,
        )

    def tabulate_contributions(self) -> pd.DataFrame:
        """Return each row's observed times, dropout indicator, weight and log-likelihood terms."""
        dataset = self._joint_problem.dataset
        contributions = self._joint_fit.likelihood.compute_contributions(self._joint_fit.parameters)
        return dataset.tabulate_records().assign(
            dropout=dataset.get_event_types().get_mask(DROPOUT),
            weight=dataset.row_weights,
            log_numerator=contributions.log_numerator,
            log_denominator=contributions.log_denominator,
        )
