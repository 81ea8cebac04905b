"""A copula over the rows of each cluster, and inference on its Kendall's tau."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from atrisk import copulas
from atrisk.core.confidence_level import CRITICAL_VALUE_95
from atrisk.core.links import IDENTITY_LINK
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ModelError, format_suggestion
from atrisk.formula.terms import Terms
from atrisk.inference.dependence import DependenceSummary, build_dependence_table
from atrisk.inference.design_matrix import WhitenedDesignMatrix
from atrisk.likelihood.frailty_integral import has_frailty_integral
from atrisk.models.clustered.base import ClusteredDependence
from atrisk.models.clustered.copula_parameterization import (
    CopulaParameterization,
    compute_node_parameters,
    compute_tau_interval,
)
from atrisk.models.clustered.frailty_integral_evaluator import FrailtyIntegralEvaluator
from atrisk.models.clustered.layouts import (
    ClusterLayout,
    build_layouts,
    compute_unit_indices,
    count_interval_records,
    split_into_batches,
    validate_level_sizes,
)
from atrisk.models.clustered.nested_copula import (
    MAX_DIFFERENCED_INTERVALS,
    CopulaSampler,
    NestedCopulaLikelihood,
)
from atrisk.models.clustered.summary import CopulaSummary
from atrisk.models.parametric.dependence import FitState, PredictionState
from atrisk.models.parametric.families import RegressionFamily
from atrisk.models.parametric.likelihood import InMemoryLikelihood
from atrisk.models.parametric.linear_predictors import LinearPredictorSpec
from atrisk.optimize.newton import OptimizationError

_DESIGN_MATRIX_NAME_PREFIX = "dependence"
_FAMILIES_WITH_BOUNDED_TAU = copulas.AMH, copulas.InverseGaussian, copulas.PowerVariance


class CopulaDependence(ClusteredDependence):
    """Within-cluster dependence by a copula, which is nested if there are several cluster levels.

    The optimiser estimates the increase of each level's copula parameter over the enclosing level's
    or, with `dependence=` covariates, the regression coefficients of that increase. Non-negative
    increases keep the nesting valid. Only clusters of two rows allow a negative one.
    """

    def __init__(self, parameterization: CopulaParameterization, dataset: SurvivalDataset) -> None:
        self._matrix_names = _find_level_matrices(dataset)
        super().__init__(dataset)
        is_nested = len(self.levels) > 1
        if self._matrix_names or is_nested:
            parameterization.validate_nestable()
        validate_level_sizes(dataset.cluster_codes_by_level)
        self.parameterization = parameterization
        self.title = f"nested {parameterization.title}" if is_nested else parameterization.title

        max_cluster_size = max(dataset.map_partitions(_compute_max_cluster_size))
        min_theta_increment = parameterization.get_lower_bound(
            max_cluster_size <= 2 and not is_nested
        )
        self._is_nonnegative = min_theta_increment == 0
        self._uses_log_link = tuple(
            self._is_nonnegative and level in self._matrix_names for level in self.levels
        )
        self._designs = [
            predictor.build_design(dataset).without_rows() for predictor in self._build_predictors()
        ]

        self.parameter_names = []
        lower_bounds: list[float] = []
        for level in self.levels:
            if level in self._matrix_names:
                columns = dataset.covariates.matrices[self._matrix_names[level]].columns
                self.parameter_names += [
                    f"dependence[{level}]:{term}" for term in ["Intercept", *columns]
                ]
                lower_bounds += [-np.inf] * (1 + len(columns))
            else:
                self.parameter_names += [
                    f"{name}[{level}]" for name in parameterization.parameter_names
                ]
                lower_bounds += [min_theta_increment] * len(parameterization.parameter_names)
        self.lower_bounds = lower_bounds

        if parameterization.component_count:
            self.convergence_hint = (
                "They support fewer mixture components, or no dependence. Lower points=."
            )
        elif parameterization.family in _FAMILIES_WITH_BOUNDED_TAU:
            self.convergence_hint += " Or the dependence is stronger than this family can be."
        if self._matrix_names:
            self.convergence_hint += (
                " Or some group shows no dependence beyond that of the enclosing level."
            )

    def _build_predictors(self) -> list[LinearPredictorSpec]:
        """Return the linear predictor of each cluster level's increment in the copula parameter.

        The list is empty if no level has `dependence=` covariates.
        """
        if not self._matrix_names:
            return []
        return [  # saved models contain these predictor names
            LinearPredictorSpec(f"rise[{level}]", IDENTITY_LINK, self._matrix_names.get(level), ())
            for level in self.levels
        ]

    def validate_cluster_constants(self, dataset: SurvivalDataset) -> None:
        """Raise `DataError` if a weight or a `dependence=` covariate varies within its cluster."""
        super().validate_cluster_constants(dataset)
        for level, matrix_name in self._matrix_names.items():
            unit_indices = compute_unit_indices(dataset.cluster_codes_by_level)[
                self.levels.index(level)
            ]
            for term, covariate_values in dataset.covariates.matrices[matrix_name].items():
                first_value_in_group = covariate_values.groupby(unit_indices).transform("first")
                dataset.raise_for_rows(
                    (covariate_values != first_value_in_group).to_numpy(),
                    f"differ in {term!r} from others of their {level!r}",
                    f"A term of dependence= must be constant within each {level!r}. Use its mean, "
                    "for example.",
                    **{str(term): covariate_values.to_numpy()},
                )

    def build_likelihood(
        self,
        family: RegressionFamily,
        designs: Sequence[WhitenedDesignMatrix],
        dataset: SurvivalDataset,
    ) -> InMemoryLikelihood:
        batches = (
            batch
            for layout in build_layouts(dataset.cluster_codes_by_level, dataset.records.is_exact)
            for batch in split_into_batches(layout, self._build_cluster_likelihood(dataset, layout))
        )
        dependence_matrices = [
            design.transform_covariates(predictor.build_columns(dataset.covariates)).matrix
            for design, predictor in zip(self._designs, self._build_predictors(), strict=True)
        ]
        return InMemoryLikelihood(
            family, designs, dataset, batches, dependence_matrices, FrailtyIntegralEvaluator
        )

    def _build_cluster_likelihood(
        self, dataset: SurvivalDataset, layout: ClusterLayout
    ) -> NestedCopulaLikelihood:
        """Return the likelihood of the clusters of `dataset` that are in `layout`."""
        # No derivative of an order above the event count is needed. The orders are rounded up, so
        # that new data seldom needs a new kernel.
        max_orders = tuple(
            min(math.prod(layout.shape[depth:]), 8 * (event_count // 8 + 1))
            for depth, event_count in enumerate(layout.max_event_counts)
        )
        interval_counts = count_interval_records(dataset, layout)
        # Nested frailties share one table of weights, so their thetas cannot vary by cluster.
        integrates_frailties = (
            max(interval_counts) > MAX_DIFFERENCED_INTERVALS
            and has_frailty_integral(self.parameterization.family, len(self.levels))
            and (len(self.levels) == 1 or not self._matrix_names)
        )
        return NestedCopulaLikelihood(
            parameterization=self.parameterization,
            uses_log_link=self._uses_log_link,
            shape=layout.shape,
            max_orders=max_orders,
            interval_counts=interval_counts,
            frailty_refinement=0 if integrates_frailties else None,
        )

    @property
    def _intercept_indices(self) -> np.ndarray:
        """The indices of the dependence parameters that are not coefficients of covariates."""
        if not self._designs:
            return np.arange(len(self.parameter_names))
        return np.cumsum([0, *(len(design.matrix) for design in self._designs[:-1])])

    def build_initial_coordinates(self) -> np.ndarray:
        intercepts = np.tile(self.parameterization.build_initial_coordinates(), len(self.levels))
        if self._matrix_names:
            np.log(intercepts, out=intercepts, where=self._uses_log_link)
        coordinates = np.zeros(len(self.parameter_names))
        coordinates[self._intercept_indices] = intercepts
        return coordinates

    def _compute_level_parameters(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each cluster level's copula parameters and Kendall's tau, and their Jacobian.

        The Jacobian is in the optimiser's `coordinates`. Covariates are at their means. The values
        have shape (levels, parameters + 1).
        """
        intercept_indices = self._intercept_indices
        uses_log_link = np.resize(self._uses_log_link, len(intercept_indices))
        increments = coordinates[intercept_indices]
        np.exp(increments, out=increments, where=uses_log_link)
        increment_count = len(increments)
        increment_summation_matrix = (
            np.tri(increment_count)
            if self.parameterization.is_nestable
            else np.eye(increment_count)
        )
        level_parameters, jacobian = compute_node_parameters(
            self.parameterization, increment_summation_matrix, increments
        )
        link_derivatives = np.where(uses_log_link, increments, 1)
        return level_parameters, (jacobian * link_derivatives) @ np.eye(len(coordinates))[
            intercept_indices
        ]

    def to_reported_parameters(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Convert the optimiser's dependence parameters `coordinates` to their reported scale.

        Return one value for each of `parameter_names`, and their Jacobian in `coordinates`.
        """
        level_parameters, level_jacobian = self._compute_level_parameters(coordinates)
        if not self._matrix_names:
            tau_column = level_parameters.shape[1] - 1
            jacobian = level_jacobian[:, :tau_column].reshape(-1, len(coordinates))
            return level_parameters[:, :tau_column].ravel(), jacobian
        jacobian = self.build_prediction_state().coefficient_map
        reported_parameters = jacobian @ coordinates
        for depth, level in enumerate(self.levels):
            if level not in self._matrix_names:
                index = self._intercept_indices[depth]
                reported_parameters[index] = level_parameters[depth, 0]
                jacobian[index] = level_jacobian[depth, 0]
        return reported_parameters, jacobian

    def build_sampler(self) -> CopulaSampler:
        """Return the object that draws dependent event times from this copula."""
        return CopulaSampler(self.parameterization, self._uses_log_link, bool(self._matrix_names))

    def build_prediction_state(self) -> PredictionState:
        sampler = self.build_sampler()
        if not self._matrix_names:
            return self.build_constant_prediction_state(sampler)
        coefficient_map = block_diag(*(design.unwhitening_matrix for design in self._designs))
        return PredictionState(sampler, self._build_predictors(), coefficient_map)

    def build_summary(self, state: FitState, covariance_factor: np.ndarray) -> DependenceSummary:
        """Return the estimates, standard errors and intervals of the copula fitted in `state`.

        They cover the copula parameter theta and Kendall's tau at each level of cluster nesting.
        `covariance_factor` is a square root F of the covariance matrix F F' of the optimiser's
        dependence parameters.
        """
        parameterization = self.parameterization
        level_parameters, jacobian = self._compute_level_parameters(
            self.select_coordinates(state.parameters)
        )
        standard_errors = np.linalg.norm(jacobian @ covariance_factor, axis=2)
        tau, tau_se = level_parameters[:, -1], standard_errors[:, -1]
        is_free = self.select_coordinates(state.solution.is_free)[self._intercept_indices]
        is_at_boundary = ~is_free.reshape(len(tau), -1).any(1)

        def compute_intervals() -> dict[str, Any]:
            lower, upper = compute_tau_interval(
                tau, tau_se, CRITICAL_VALUE_95, self._is_nonnegative
            )
            for depth in np.flatnonzero(is_at_boundary).tolist():
                upper[depth] = max(upper[depth], self._profile_upper_tau(state, depth))
            return {"tau_low": lower, "tau_high": upper}

        theta, theta_se = (
            (np.nan, np.nan)
            if parameterization.component_count
            else (level_parameters[:, 0], standard_errors[:, 0])
        )
        independence_test = self.compute_independence_test(state, self._is_nonnegative)
        if parameterization.component_count or any(self._uses_log_link):
            # Some parameters are not identified under independence.
            independence_test = independence_test._replace(p_value=np.nan)
        return CopulaSummary(
            title=self.title,
            estimates=build_dependence_table(
                self.levels, theta, theta_se, tau, tau_se, is_at_boundary
            ),
            compute_intervals=compute_intervals,
            independence_test=independence_test,
            is_null_on_boundary=self._is_nonnegative,
            structures=frozenset({parameterization}),
            special_cases=frozenset({parameterization}),
        )

    def _profile_upper_tau(self, state: FitState, depth: int) -> float:
        """Return the upper 95% profile likelihood bound of Kendall's tau at cluster level `depth`.

        The result is 1 if no bound can be computed.
        """
        if not self.parameterization.is_nestable:
            return 1.0
        profile_direction = self.select_coordinates(np.eye(len(state.parameters)))[
            self._intercept_indices[depth]
        ]
        try:
            parameters_at_bound = state.problem.find_profile_bound(
                state.solution, profile_direction, CRITICAL_VALUE_95
            )
        except OptimizationError:
            return 1.0
        if parameters_at_bound is None:
            return 1.0
        level_parameters, _ = self._compute_level_parameters(
            self.select_coordinates(parameters_at_bound)
        )
        return float(level_parameters[depth, -1])


def parse_dependence_terms(dependence: str | Mapping[str, str] | None) -> dict[str, Terms]:
    """Parse the formulas of the `dependence` option into `Terms`, keyed by design matrix name.

    The name is "dependence:LEVEL", or "dependence" for the innermost cluster level.
    """
    formulas: Mapping[Any, str | None] = (
        dependence if isinstance(dependence, Mapping) else {None: dependence}
    )
    return {
        _DESIGN_MATRIX_NAME_PREFIX
        if level is None
        else f"{_DESIGN_MATRIX_NAME_PREFIX}:{level}": Terms(formula)
        for level, formula in formulas.items()
        if formula is not None
    }


def _find_level_matrices(dataset: SurvivalDataset) -> dict[str, str]:
    """Map each cluster column that has `dependence=` covariates to their design matrix's name."""
    levels = list(dataset.cluster_codes_by_level)
    matrix_names = {}
    for name in dataset.covariates.matrices:
        prefix, _, level = name.partition(":")
        if prefix != _DESIGN_MATRIX_NAME_PREFIX:
            continue
        if level and level not in levels:
            raise ModelError(
                f"dependence= names no level {level!r}. {format_suggestion(level, levels)}"
            )
        matrix_names[level or levels[-1]] = name
    return matrix_names


def _compute_max_cluster_size(dataset: SurvivalDataset) -> int:
    outermost_codes = next(iter(dataset.cluster_codes_by_level.values()))
    return int(np.bincount(outermost_codes).max())
