"""Prediction and simulation from a fitted parametric regression."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from atrisk.core.links import LOG_LINK, Link
from atrisk.core.prediction import CurveEstimates, PredictionRequest
from atrisk.data.covariates import Covariates
from atrisk.errors import ConvergenceError, ModelError, format_items
from atrisk.models.parametric.cluster_sampler import (
    ClusterSampler,
    PredictableDependence,
    RandomEffectSampler,
)
from atrisk.models.parametric.curve_summaries import (
    compute_log_means,
    compute_log_quantiles,
    compute_log_restricted_means,
)
from atrisk.models.parametric.curves import PopulationCurve, RowCurves, SurvivalCurves
from atrisk.models.parametric.families import RegressionFamily
from atrisk.models.parametric.incidence import integrate_incidence
from atrisk.models.parametric.linear_predictors import LinearPredictorSpec
from atrisk.models.parametric.member_prediction import estimate_posterior_curves
from atrisk.models.parametric.nested_families import is_special_case, map_knot_parameters
from atrisk.models.parametric.posterior_curves import PosteriorCurves, differentiate_posteriors
from atrisk.models.parametric.simulation import sample_clustered_times, sample_independent_times
from atrisk.models.parametric.weibull_extensions import ThresholdWeibull
from atrisk.prediction.cluster_members import ClusterMembers
from atrisk.prediction.eventless_groups import EventlessGroups
from atrisk.prediction.predictor import Predictor


@dataclass(frozen=True, eq=False)
class ParametricPredictor(Predictor):
    """A fitted parametric regression, without its data."""

    family: RegressionFamily
    # Those of the family, and then of any dependence.
    predictor_specs: Sequence[LinearPredictorSpec]
    coefficients: np.ndarray  # of each linear predictor in turn, its intercept first
    covariance_factor: np.ndarray  # of `coefficients`
    cluster_sampler: ClusterSampler | None = None
    cluster_columns: Sequence[str] = ()
    has_background_hazard: bool = False
    time_varying_names: Sequence[str] = ()  # the columns whose effects are functions of time
    eventless_groups: EventlessGroups | None = None

    saved_kind: ClassVar[str | None] = "parametric"

    @property
    def title(self) -> str:
        title = f"{self.family.title} cure" if self.family.cure else self.family.title
        return f"{title} excess hazard" if self.has_background_hazard else title

    @property
    def is_net_survival(self) -> bool:
        return self.has_background_hazard

    @property
    def scale(self) -> str:
        return self.family.scale

    @property
    def links(self) -> dict[str, Link]:
        links = {"mean": LOG_LINK}
        if isinstance(self.cluster_sampler, PredictableDependence):
            links |= self.cluster_sampler.links
        return links | self._family_links

    @property
    def probability_paper(self) -> str:
        return self.family.probability_paper

    @property
    def has_random_effect(self) -> bool:
        return self._random_effect is not None

    @property
    def has_cure_fraction(self) -> bool:
        return self.family.cure

    @property
    def _family_links(self) -> dict[str, Link]:
        """The link of each of the family's parameters by name, the location first."""
        family_specs = self.predictor_specs[: 1 + len(self.family.parameters)]
        return {spec.name: spec.link for spec in family_specs}

    @property
    def _random_effect(self) -> RandomEffectSampler | None:
        """The random effect over which the curves are averaged, if there is one."""
        sampler = self.cluster_sampler
        return sampler if isinstance(sampler, RandomEffectSampler) else None

    @property
    def time_varying_columns(self) -> Sequence[str]:
        return self.time_varying_names

    def get_baseline_times(self) -> np.ndarray:
        return np.array(self.family.breakpoints, float)

    def with_eventless_groups(self, groups: EventlessGroups) -> Self:
        return replace(self, eventless_groups=groups)

    def to_conditional(self) -> Self:
        return replace(self, cluster_sampler=None)

    def format_heading_lines(self) -> list[str]:
        knots = ", ".join(f"{knot:.5g}" for knot in self.family.breakpoints)
        return [f"Knots at {knots}"] if knots else []

    def describe_model(self, effects_description: str, has_dependence: bool) -> list[str]:
        paragraphs = [f"Times to the event follow the {self.title} family. {effects_description}"]
        if self.family.cure:
            paragraphs.append(
                "In this mixture cure model, part of the population never has the event."
            )
        if self.has_background_hazard:
            paragraphs.append(
                "Each row's hazard is its known background hazard plus this excess hazard. "
                "Predictions are of net (relative) survival, as if there were no background "
                "hazard. The log-likelihood omits the background cumulative hazard."
            )
        if not has_dependence:
            paragraphs.append(
                "Each row contributes the probability of its record, as in the table above. The "
                "estimates maximise the product."
            )
        return paragraphs

    def explain_varying_effects(self, ancillary_names: Sequence[str]) -> str | None:
        if self.time_varying_names:
            return f"time_varying= applies to {format_items(self.time_varying_names)}"
        shape_prefixes = tuple(f"{name}:" for name in self.family.links)
        if shape_terms := [name for name in ancillary_names if name.startswith(shape_prefixes)]:
            return f"the hazard's shape has terms ({format_items(shape_terms)})"
        random_effect = self._random_effect
        if random_effect is None or random_effect.shifted_predictor_index is not None:
            has_terms = len(self.coefficients) > len(self.predictor_specs)
            return self.family.varying_effect_reason if has_terms else None
        if self.family.cure:
            return "the frailty multiplies the hazard of a cure mixture"
        return "the frailty multiplies the hazard, not the odds" if self.scale == "po" else None

    def contains_baseline(self, other: Predictor, varying_parameters: Collection[str]) -> bool:
        return isinstance(other, ParametricPredictor) and is_special_case(
            other.family, self.family, varying_parameters
        )

    def map_parameter_names(self, other: Predictor) -> dict[str, list[str]]:
        if not isinstance(other, ParametricPredictor):
            return {}
        return map_knot_parameters(other.family, self.family)

    def with_rotated_covariance_factor(self, rotation: np.ndarray) -> Self:
        return replace(self, covariance_factor=self.covariance_factor @ rotation)

    def build_row_curves(
        self, covariates: Covariates, start_times: np.ndarray
    ) -> tuple[RowCurves, list[np.ndarray]]:
        """Return the survival curve of each row of `covariates`, and a list of design matrices.

        The curves are conditional on survival to `start_times`. There is a (rows, columns) design
        matrix for each linear predictor, including its intercept.
        """
        intercept_column = np.ones(covariates.row_count)
        matrices = [
            np.column_stack([intercept_column, spec.build_columns(covariates)])
            for spec in self.predictor_specs
        ]
        linear_predictors = np.array(_multiply_by_coefficient_blocks(matrices, self.coefficients))
        if covariates.offset is not None:
            linear_predictors[0] += covariates.offset
        if self.time_varying_names:
            try:
                self.family.validate_parameters(linear_predictors)
            except ConvergenceError:
                raise ModelError(
                    f"For some rows, the values of {format_items(self.time_varying_names)} give "
                    "the spline a negative hazard. Predict within the range of the fitted data."
                ) from None
        return RowCurves(self.family, linear_predictors, start_times, self._random_effect), matrices

    def compute_predictor_loadings(self, matrices: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the (rows, factors) loadings of each linear predictor, from its design matrix."""
        return _multiply_by_coefficient_blocks(matrices, self.covariance_factor)

    @np.errstate(all="ignore")
    def estimate_curves(
        self,
        request: PredictionRequest,
        covariates: Covariates,
        given: np.ndarray,
        weights: np.ndarray | None,
    ) -> CurveEstimates:
        row_curves, matrices = self.build_row_curves(covariates, given)
        kink_times = self.family.list_kink_times(row_curves.linear_predictors)
        is_mean = request.target == "mean" and "mean" not in self._family_links
        if request.target in self.links and not is_mean:
            estimates = self._estimate_parameter(
                request.target, row_curves.linear_predictors, matrices
            )
            if self.eventless_groups is None or request.target != self.predictor_specs[0].name:
                return estimates
            return self.eventless_groups.limit_linear_predictor(
                estimates, covariates, self.scale, has_intercept=True
            )
        if weights is None:
            log_estimates, gradients = self._evaluate_request(request, row_curves, kink_times)
            loadings = np.stack(self.compute_predictor_loadings(matrices), axis=1)
            estimates = CurveEstimates(log_estimates, gradients @ loadings)
            return self.limit_curves(estimates, request, covariates, weights)
        population_curve = PopulationCurve(row_curves, weights, matrices, request.averages_hazards)
        log_estimates, gradients = self._evaluate_request(request, population_curve, kink_times)
        estimates = CurveEstimates(log_estimates, gradients @ self.covariance_factor)
        return self.limit_curves(estimates, request, covariates, weights)

    def estimate_row_curves(
        self, request: PredictionRequest, covariates: Covariates, given: np.ndarray
    ) -> CurveEstimates:
        return self.estimate_curves(request, covariates, given, None)

    @np.errstate(all="ignore")
    def estimate_member_curves(
        self,
        request: PredictionRequest,
        covariates: Covariates,
        given: np.ndarray,
        members: ClusterMembers,
    ) -> CurveEstimates:
        fitted_indices, clusters = members.collect_records()
        fitted_covariates = members.dataset.covariates.select_rows(fitted_indices)
        fitted_curves, fitted_matrices = self.build_row_curves(fitted_covariates, np.zeros(0))
        row_curves, matrices = self.build_row_curves(covariates, given)
        all_predictors = np.hstack([fitted_curves.linear_predictors, row_curves.linear_predictors])
        all_matrices = [np.vstack(pair) for pair in zip(fitted_matrices, matrices, strict=True)]
        posteriors, effect_loadings = differentiate_posteriors(
            row_curves._replace(linear_predictors=all_predictors),
            self.compute_predictor_loadings(all_matrices),
            clusters,
        )
        family_loadings = self.compute_predictor_loadings(matrices)[: len(self._family_links)]
        kink_times = self.family.list_kink_times(row_curves.linear_predictors)
        return estimate_posterior_curves(
            partial(self._evaluate_request, request, kink_times=kink_times),
            PosteriorCurves(row_curves, posteriors, given, given),
            np.stack([*family_loadings, *effect_loadings], axis=1),
            request.critical_value,
        )

    def estimate_incidence(
        self,
        causes: Sequence[Self],
        request: PredictionRequest,
        covariates: Covariates,
        given: np.ndarray,
        weights: np.ndarray | None,
        robust: bool,
    ) -> tuple[np.ndarray, np.ndarray]:
        incidence, loadings = integrate_incidence(
            causes,
            cause_index=causes.index(self),
            breakpoints=[time for cause in causes for time in cause.family.breakpoints],
            loading_count=sum(cause.covariance_factor.shape[1] for cause in causes),
            times=request.points,
            covariates=covariates,
            start_times=given,
            weights=weights,
        )
        if robust:
            loadings = np.sum(np.split(loadings, len(causes), axis=-1), axis=0)
        return incidence, loadings

    @np.errstate(all="ignore")
    def sample_event_times(
        self,
        rng: np.random.Generator,
        covariates: Covariates,
        clusters: list[np.ndarray],
        given: np.ndarray,
        draws: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        curves, _ = self.to_conditional().build_row_curves(covariates, given)
        if self.cluster_sampler is None:
            times = sample_independent_times(rng, curves, draws)
        else:
            times = sample_clustered_times(rng, curves, self.cluster_sampler, clusters, draws)
        if self.eventless_groups is not None:
            indicators = self.eventless_groups.compute_indicators(covariates)
            times = np.where((indicators > 0).any(1, keepdims=True), np.inf, times)
        return times, np.full(len(given), np.inf)

    def _estimate_parameter(
        self, name: str, linear_predictors: np.ndarray, matrices: list[np.ndarray]
    ) -> CurveEstimates:
        """Return each row's distribution or dependence parameter `name`, on its link scale.

        `matrices` are the design matrices of `linear_predictors`.
        """
        family_parameter_names = list(self._family_links)
        predictor_loadings = self.compute_predictor_loadings(matrices)
        if name not in family_parameter_names and isinstance(
            self.cluster_sampler, PredictableDependence
        ):
            dependence_slice = slice(len(family_parameter_names), None)
            parameter_values, gradients = self.cluster_sampler.compute_parameter(
                name, linear_predictors[dependence_slice]
            )
            gradient_loading_pairs = zip(
                gradients.T, predictor_loadings[dependence_slice], strict=True
            )
            loadings = np.sum(
                [gradient[:, None] * matrix for gradient, matrix in gradient_loading_pairs], axis=0
            )
        else:
            index = family_parameter_names.index(name)
            parameter_values = linear_predictors[index]
            loadings = predictor_loadings[index]
        return CurveEstimates(parameter_values[:, None], loadings[:, None])

    def _evaluate_request(
        self, request: PredictionRequest, curves: SurvivalCurves, kink_times: Sequence[float]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the log of the quantity that `request` predicts from `curves`, and its gradient.

        The shapes are (curves, points) and (curves, points, parameters), where the points are the
        requested times or quantile probabilities. The hazards are not smooth at `kink_times`.
        """
        curve_count = len(curves.start_times)
        prediction_point_count = request.point_count
        curve_indices = np.arange(curve_count).repeat(prediction_point_count)
        times_or_probabilities = np.broadcast_to(
            request.points, (curve_count, prediction_point_count)
        ).flatten()
        if request.target == "rmst":
            log_estimates, gradients = compute_log_restricted_means(
                curves, curve_indices, times_or_probabilities, kink_times
            )
        elif request.target == "mean":
            if self.has_random_effect:
                raise ModelError(
                    "The mean over a random effect depends on a tail that cannot be computed "
                    'accurately. Give effect="conditional", or predict "rmst".'
                )
            log_estimates, gradients = compute_log_means(curves, kink_times)
        elif request.target == "quantile":
            log_estimates, gradients = compute_log_quantiles(
                curves, curve_indices, times_or_probabilities
            )
        else:
            log_estimates, gradients = curves.evaluate(
                curve_indices, times_or_probabilities, request.target == "hazard"
            )
            # Before an estimated threshold the hazard is 0, and the delta method does not apply.
            if isinstance(self.family, ThresholdWeibull):
                is_after_start = times_or_probabilities > curves.start_times[curve_indices]
                gradients[is_after_start & (log_estimates == -np.inf)] = np.nan
        if self.has_random_effect and np.isnan(log_estimates).any():
            raise ModelError(
                "The average over the random effect cannot be computed accurately this far into "
                "the tail. Predict nearer to the times in the data."
            )
        result_shape = curve_count, prediction_point_count
        return log_estimates.reshape(result_shape), gradients.reshape(*result_shape, -1)


def _multiply_by_coefficient_blocks(
    matrices: Sequence[np.ndarray], stacked_blocks: np.ndarray
) -> list[np.ndarray]:
    """Return each design matrix in `matrices` times its block of rows of `stacked_blocks`.

    `stacked_blocks` is the coefficient vector or its covariance factor: it has one row for each
    column of the matrices, in order.
    """
    coefficient_boundaries = np.cumsum([matrix.shape[1] for matrix in matrices])[:-1]
    coefficient_blocks = np.split(stacked_blocks, coefficient_boundaries)
    return [matrix @ block for matrix, block in zip(matrices, coefficient_blocks, strict=True)]
