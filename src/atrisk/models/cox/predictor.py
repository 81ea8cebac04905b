"""A fitted Cox model without its data, behind the `Predictor` interface."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from atrisk.core.lazy import LazyValue
from atrisk.core.links import IDENTITY_LINK, Link
from atrisk.core.prediction import CurveEstimates, PredictionRequest
from atrisk.data.covariates import MAIN_MATRIX_NAME, Covariates
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ModelError
from atrisk.models.cox.baseline import Baseline
from atrisk.models.cox.baseline_coarsening import (
    MIN_SUBJECTS,
    coarsen_baselines,
    find_public_strata,
)
from atrisk.models.cox.baseline_estimation import FollowUpSummary
from atrisk.models.cox.curve_estimation import CurveEstimator
from atrisk.models.cox.incidence import CauseHazard, estimate_step_incidence
from atrisk.models.cox.member_prediction import estimate_member_curves
from atrisk.models.cox.simulation import sample_event_times
from atrisk.nonparametric.follow_up import warn_of_empty_risk_sets
from atrisk.numerics.tied_times import TIE_TOLERANCE
from atrisk.prediction.cluster_members import ClusterMembers
from atrisk.prediction.eventless_groups import EventlessGroups
from atrisk.prediction.predictor import AnonymisedPredictors, Predictor

if TYPE_CHECKING:
    from atrisk.frailties import Frailty
    from atrisk.models.clustered.nested_copula import CopulaSampler

EXACT_TIES = "exact"
_MAX_START_TIME_LINES = 5  # in a summary


@dataclass(frozen=True, eq=False)
class CoxPredictor(Predictor):
    """The coefficients and baseline hazard of a Cox model, with any frailty or copula.

    Attributes:
        ties: The method for tied event times: "Efron", "Breslow" or "exact".
        coefficients: The log hazard ratios.
        covariance_factor: A factor F of the coefficients' covariance FF'.
        get_baseline: Returns the baseline hazard, which is computed on first use.
        get_frailty: Returns the frailty that predictions average over. None without one.
        copula: The sampler of a fitted copula and its parameters, or None.
        default_start_time: A minimum start time for all strata, used when averaging their curves.
        get_follow_up: Returns the part of the baseline that a summary shows, at less cost, or None.
        eventless_groups: The groups of rows whose hazard is 0, or None.
    """

    ties: str
    coefficients: np.ndarray
    covariance_factor: np.ndarray
    get_baseline: Callable[[], Baseline]
    get_frailty: Callable[[], Frailty] | None = None
    cluster_columns: Sequence[str] = ()
    copula: tuple[CopulaSampler, np.ndarray] | None = None
    default_start_time: float = 0.0
    get_follow_up: Callable[[], FollowUpSummary] | None = None
    eventless_groups: EventlessGroups | None = None

    saved_kind: ClassVar[str | None] = "cox"
    uses_partial_likelihood: ClassVar[bool] = True
    max_batch_cells: ClassVar[int] = 2**20  # large, since each call traverses the baseline

    @property
    def title(self) -> str:
        return "Cox"

    @property
    def scale(self) -> str:
        return "ph"

    @property
    def links(self) -> dict[str, Link]:
        return {"linear": IDENTITY_LINK}

    @property
    def has_random_effect(self) -> bool:
        return self.get_frailty is not None

    @property
    def frailty(self) -> Frailty | None:
        """The frailty distribution, or None. The first access imports JAX."""
        return None if self.get_frailty is None else self.get_frailty()

    @property
    def has_discrete_times(self) -> bool:
        return self.ties == EXACT_TIES

    @property
    def stratum_start_times(self) -> np.ndarray:
        """By stratum, the time on which predictions are conditioned by default, or 0."""
        start_times = np.maximum(
            self._summarise_follow_up().stable_start_times, self.default_start_time
        )
        # Start-stop rows under a frailty are not left-truncated, so they need no conditioning.
        return np.zeros_like(start_times) if self.cluster_columns else start_times

    def _summarise_follow_up(self) -> FollowUpSummary:
        if self.get_follow_up is not None:
            return self.get_follow_up()
        baseline = self.get_baseline()
        return FollowUpSummary(
            baseline.stratum_labels, baseline.follow_up, baseline.stable_start_times
        )

    def with_eventless_groups(self, groups: EventlessGroups) -> Self:
        return replace(self, eventless_groups=groups)

    def to_conditional(self) -> Self:
        return replace(self, get_frailty=None)

    def get_conditioning_times(self, covariates: Covariates, given: np.ndarray) -> np.ndarray:
        row_strata = covariates.get_stratum_indices()
        start_times = np.where(given > 0, given, self.stratum_start_times[row_strata])
        return np.maximum(start_times, self.get_baseline().follow_up.start_times[row_strata])

    def with_default_start(self, start: float) -> Self:
        return replace(self, default_start_time=start)

    def get_step_times(self, covariates: Covariates) -> np.ndarray:
        """Return the event times up to the earliest end of follow-up in `covariates`' strata."""
        event_times = self.get_baseline().increments.time
        return np.unique(event_times[event_times <= self._get_end_times(covariates).min()])

    def format_heading_lines(self) -> list[str]:
        stratum_labels, follow_up, _ = self._summarise_follow_up()
        start_time_lines = [
            f"Predictions{f' for {label}' if label else ''} start at {start_time:g}: earlier "
            "events had too few at risk"
            for label, start_time in zip(stratum_labels, self.stratum_start_times, strict=True)
            if start_time
        ]
        return [
            "Ties by the exact partial likelihood, whose odds ratios compare discrete hazards"
            if self.ties == EXACT_TIES
            else f"Ties by {self.ties}'s rule",
            *follow_up.format_summary_lines(),
            *start_time_lines[:_MAX_START_TIME_LINES],
        ]

    def describe_model(self, effects_description: str, has_dependence: bool) -> list[str]:
        return [
            f"The baseline hazard is nonparametric. {effects_description}",
            "Each event contributes its row's hazard divided by the total hazard of its risk set. "
            "The product of these ratios is the partial likelihood.",
        ]

    def tabulate_baseline(self) -> pd.DataFrame:
        return self._limit_baseline(self.get_baseline().to_frame(self.coefficients))

    def _limit_baseline(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the baseline `table`, with its limit if the reference level has no events."""
        if self.eventless_groups is None:
            return table
        reference_indicators = self.eventless_groups.indicator_coefficients[:, 0]
        if (reference_indicators < 0).any():
            return table.assign(cumhaz=np.nan, survival=np.nan)
        return table.assign(cumhaz=0.0, survival=1.0) if reference_indicators.any() else table

    def get_likelihood_key(self, dataset: SurvivalDataset) -> list[Any]:
        return [self.ties, pd.factorize(dataset.stratum_indices)[0]]

    @classmethod
    def anonymise(cls, predictors: Sequence[Self]) -> AnonymisedPredictors:
        """Return `predictors`, one per cause, in a form that reveals no individual subject.

        Baseline hazards are rounded, and strata with too few subjects are removed.
        """
        baselines = [predictor.get_baseline() for predictor in predictors]
        if baselines[0].subject_counts is None:  # a loaded model that is already coarsened
            return AnonymisedPredictors(predictors)
        is_stratum_saved = find_public_strata(baselines)
        notes = []
        if not is_stratum_saved.all():
            notes.append(
                "Saved without the baseline hazards and labels of "
                f"{(~is_stratum_saved).sum():,} of {len(is_stratum_saved):,} strata, which have "
                f"fewer than {MIN_SUBJECTS} subjects"
            )
        coarse_baselines = coarsen_baselines(baselines, is_stratum_saved)
        coarse_predictors = [
            replace(predictor, get_baseline=LazyValue.from_value(baseline), get_follow_up=None)
            for predictor, baseline in zip(predictors, coarse_baselines, strict=True)
        ]
        return AnonymisedPredictors(coarse_predictors, is_stratum_saved, notes)

    @np.errstate(all="ignore")
    def estimate_curves(
        self,
        request: PredictionRequest,
        covariates: Covariates,
        given: np.ndarray,
        weights: np.ndarray | None,
    ) -> CurveEstimates:
        """Estimate the quantity in `request` for each row of `covariates`.

        Each row is conditional on survival to its time in `given`. With `weights`, which sum to 1,
        estimate the rows' weighted mean instead.
        """
        if request.target == "hazard":
            raise ModelError(
                "The baseline of a Cox model is a step function, so it has no hazard rate. Use "
                'dist="spline".'
            )
        if request.target == "linear":
            design_matrix = covariates.matrices[MAIN_MATRIX_NAME].to_numpy()
            offset = 0 if covariates.offset is None else covariates.offset
            linear_predictor = design_matrix @ self.coefficients + offset
            loadings = design_matrix @ self.covariance_factor
            estimates = CurveEstimates(linear_predictor[:, None], loadings[:, None])
            if self.eventless_groups is None:
                return estimates
            return self.eventless_groups.limit_linear_predictor(
                estimates, covariates, self.scale, has_intercept=False
            )

        curve_estimator = self._build_curve_estimator(covariates, given)
        if request.target == "quantile":
            estimates = curve_estimator.estimate_quantiles(request)
            horizon = np.exp(np.where(np.isnan(estimates.value), np.inf, estimates.value)).max()
        else:
            end_times = self._get_end_times(covariates)[:, None]
            default_start_times = self.stratum_start_times[covariates.get_stratum_indices()]
            start_times = np.where(given > 0, 0, default_start_times)[:, None]
            if weights is None:
                estimates = curve_estimator.estimate_rows(request)
            else:
                estimates = curve_estimator.estimate_population(request, weights)
                start_times = start_times.max(keepdims=True)
                end_times = end_times.min(keepdims=True)
            is_before_start = request.points * (1 + TIE_TOLERANCE) < start_times
            is_after_end = request.points > end_times * (1 + TIE_TOLERANCE)
            estimates = estimates.mask_with_nan(is_before_start | is_after_end)
            horizon = request.points.max()
        self._warn_of_empty_risk_sets(covariates, given, horizon)
        return self.limit_curves(estimates, request, covariates, weights)

    def estimate_member_curves(
        self,
        request: PredictionRequest,
        covariates: Covariates,
        given: np.ndarray,
        members: ClusterMembers,
    ) -> CurveEstimates:
        from atrisk.frailties.grid_posterior import compute_grid_posteriors  # imports JAX

        if members.get_cluster_totals is None or self.frailty is None:
            raise ModelError(
                'With several random intercepts, a Cox model does not support effect="cluster". '
                'For nested clusters use dist="spline", or see effects() for the intercepts.'
            )
        (cluster_codes,) = members.codes_by_level
        event_counts, cumhaz = members.get_cluster_totals()
        posteriors = compute_grid_posteriors(
            self.frailty, event_counts[cluster_codes], cumhaz[cluster_codes]
        )
        return estimate_member_curves(
            self.to_conditional(), request, covariates, given, *posteriors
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
        if self.has_random_effect:
            raise ModelError(
                "A Cox model with a frailty has no cumulative incidence. Use a parametric family, "
                'such as dist="spline", or replace the frailty with cluster=.'
            )
        default_start_times = np.max([cause.stratum_start_times for cause in causes], axis=0)
        start_times = np.where(
            given > 0, given, default_start_times[covariates.get_stratum_indices()]
        )
        cause_hazards = [cause._build_cause_hazard() for cause in causes]
        estimates = estimate_step_incidence(
            cause_hazards, causes.index(self), request, covariates, start_times, weights
        )
        causes[0]._warn_of_empty_risk_sets(covariates, start_times, request.points.max())
        return estimates

    @np.errstate(over="ignore", divide="ignore")
    def sample_event_times(
        self,
        rng: np.random.Generator,
        covariates: Covariates,
        clusters: list[np.ndarray],
        given: np.ndarray,
        draws: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        batches = list(
            self._build_curve_estimator(covariates, given).iterate_batches(elements_per_row=1)
        )
        event_times = sample_event_times(rng, batches, clusters, draws, self.frailty, self.copula)
        return event_times, self._get_end_times(covariates)

    def _build_cause_hazard(self) -> CauseHazard:
        """Return the estimates that the cumulative incidence needs from this cause's model."""
        return CauseHazard(self.get_baseline(), self.coefficients, self.covariance_factor)

    def _build_curve_estimator(self, covariates: Covariates, given: np.ndarray) -> CurveEstimator:
        """Return the estimator for the rows of `covariates`, conditional on survival to `given`."""
        return CurveEstimator(
            baseline=self.get_baseline(),
            coefficients=self.coefficients,
            covariance_factor=self.covariance_factor,
            frailty=self.frailty,
            has_standard_errors=not self.cluster_columns or self.copula is not None,
            default_start_times=self.stratum_start_times,
            covariates=covariates,
            given=given,
        )

    def _get_end_times(self, covariates: Covariates) -> np.ndarray:
        """Return the end of follow-up in the stratum of each row of `covariates`."""
        return self.get_baseline().follow_up.end_times[covariates.get_stratum_indices()]

    def _warn_of_empty_risk_sets(
        self, covariates: Covariates, given: np.ndarray, horizon: float
    ) -> None:
        """Warn if the risk set of some row's stratum is empty between `given` and `horizon`."""
        baseline = self.get_baseline()
        empty_risk_intervals = baseline.follow_up.empty_risk_intervals
        stratum_labels = {
            baseline.stratum_labels[index] for index in set(covariates.get_stratum_indices())
        }
        start_time = self.get_conditioning_times(covariates, given).min()
        overlaps_prediction_period = (empty_risk_intervals["to"] > start_time) & (
            empty_risk_intervals["from"] < horizon
        )
        warn_of_empty_risk_sets(
            empty_risk_intervals[
                overlaps_prediction_period & empty_risk_intervals["strata"].isin(stratum_labels)
            ]
        )
