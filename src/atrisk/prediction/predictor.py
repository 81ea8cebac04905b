"""The interface between a kind of regression model and everything that uses its fits."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from atrisk.compilation.batching import MAX_BATCH_CELLS
from atrisk.core.links import Link
from atrisk.core.prediction import CurveEstimates, PredictionRequest
from atrisk.data.covariates import Covariates
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ModelError
from atrisk.prediction.cluster_members import ClusterMembers
from atrisk.prediction.eventless_groups import EventlessGroups
from atrisk.prediction.row_times import estimate_at_row_times


class AnonymisedPredictors(NamedTuple):
    """Predictors from which no subject's data can be recovered, so that they are safe to save."""

    predictors: Sequence[Predictor]
    is_stratum_kept: np.ndarray | None = None  # None if every stratum is kept
    notes: Sequence[str] = ()  # descriptions of what was removed


class Predictor(ABC):
    """A fitted model without its data: arrays and names only, so that it can be saved.

    A new kind of model defines `title`, `scale` and `estimate_curves`, and overrides the other
    members where the defaults do not hold for it.
    """

    saved_kind: ClassVar[str | None] = None  # its key in `atrisk.registry.CODECS`
    # Whether the likelihood has a factor for each event, from its risk set, and not for each row.
    uses_partial_likelihood: ClassVar[bool] = False
    # Whether the hazard is that of one cause's cumulative incidence under competing risks.
    models_subdistribution: ClassVar[bool] = False
    max_batch_cells: ClassVar[int] = MAX_BATCH_CELLS  # rows times points in one `estimate_curves`
    cluster_columns: Sequence[str] = ()  # the cluster columns of a copula or a random effect
    eventless_groups: EventlessGroups | None = None  # the groups of rows whose hazard is 0

    @property
    @abstractmethod
    def title(self) -> str:
        """The name of the model, as in "Weibull"."""

    @property
    @abstractmethod
    def scale(self) -> str:
        """The coefficients' scale: "aft", "ph" or "po", for log time, hazard or odds ratios."""

    @abstractmethod
    def estimate_curves(
        self,
        request: PredictionRequest,
        covariates: Covariates,
        given: np.ndarray,
        weights: np.ndarray | None,
    ) -> CurveEstimates:
        """Return the log of the quantity `request.target` at the times or probabilities requested.

        Each row of `covariates` is conditional on survival to its time in `given`. The values have
        shape (rows, points). With row `weights` that sum to 1, they have shape (1, points) and
        describe the weighted population. A model parameter is returned on the scale of its link.
        """

    def estimate_row_curves(
        self, request: PredictionRequest, covariates: Covariates, given: np.ndarray
    ) -> CurveEstimates:
        """Return `estimate_curves` without weights, where `request` may have a time per row."""
        if request.points.ndim == 1:
            return self.estimate_curves(request, covariates, given, None)

        def estimate_rows(block_request: PredictionRequest, rows: np.ndarray) -> CurveEstimates:
            row_covariates = covariates.select_rows(rows)
            return self.estimate_curves(block_request, row_covariates, given[rows], None)

        return estimate_at_row_times(estimate_rows, request, self.max_batch_cells)

    def estimate_member_curves(
        self,
        request: PredictionRequest,
        covariates: Covariates,
        given: np.ndarray,
        members: ClusterMembers,
    ) -> CurveEstimates:
        """Return `estimate_row_curves` given the fitted records of the clusters in `members`."""
        raise ModelError(f'The {self.title} model does not support effect="cluster".')

    @property
    def links(self) -> Mapping[str, Link]:
        """The link function of each distribution parameter that `predict` accepts, by name."""
        return {}

    @property
    def has_random_effect(self) -> bool:
        """Whether predictions are averaged over a frailty or another random effect."""
        return False

    @property
    def has_discrete_times(self) -> bool:
        """Whether ties are part of the model, so that its coefficients are log odds ratios."""
        return False

    @property
    def has_cure_fraction(self) -> bool:
        """Whether the coefficients apply only among the uncured."""
        return False

    @property
    def probability_paper(self) -> str:
        """The name of the default paper of a probability plot."""
        return "weibull"

    @property
    def is_net_survival(self) -> bool:
        """Whether the model's hazard is an excess over a background hazard."""
        return False

    @property
    def time_varying_columns(self) -> Sequence[str]:
        """The columns of the design matrix whose effects are functions of time."""
        return ()

    def get_cut_times(self, column_name: str) -> Sequence[float]:
        """Return the times at which the effect of the matrix column `column_name` jumps, if any."""
        return ()

    def get_baseline_times(self) -> np.ndarray:
        """Return the baseline's event times or knots, for a model with `time_varying_columns`."""
        return np.empty(0)

    def to_conditional(self) -> Self:
        """Return the predictor at a frailty of 1, or at Gaussian random effects of 0."""
        return self

    def with_eventless_groups(self, groups: EventlessGroups) -> Self:
        """Return the predictor whose hazard is 0 in `groups`, where it is already negligible."""
        raise ModelError(f"The {self.title} model cannot have infinite coefficients.")

    def limit_curves(
        self,
        estimates: CurveEstimates,
        request: PredictionRequest,
        covariates: Covariates,
        weights: np.ndarray | None,
    ) -> CurveEstimates:
        """Return `estimates` with the limits for the rows in any `eventless_groups`.

        The other arguments are those of the call to `estimate_curves` that computed `estimates`.
        """
        if self.eventless_groups is None:
            return estimates
        return self.eventless_groups.limit_curves(estimates, request, covariates, weights)

    def estimate_log_hazard_ratios(
        self, request: PredictionRequest, compared: Covariates, reference: Covariates
    ) -> CurveEstimates:
        """Return the log hazard ratio of the row `compared` to the row `reference`.

        `request` asks for the hazard at some times. The values have shape (1, times).
        """
        compared_hazards, reference_hazards = (
            self.estimate_curves(request, row, np.zeros(1), None) for row in (compared, reference)
        )
        return CurveEstimates(
            compared_hazards.value - reference_hazards.value,
            compared_hazards.loadings - reference_hazards.loadings,
        )

    def get_conditioning_times(self, covariates: Covariates, given: np.ndarray) -> np.ndarray:
        """Return the time to which each row of `covariates` is assumed to have survived.

        It is `given`, or the start of the row's baseline hazard if that is later.
        """
        return given

    def with_default_start(self, start: float) -> Self:
        """Return the predictor whose curves are conditional on survival to at least `start`."""
        return self

    def get_step_times(self, covariates: Covariates) -> np.ndarray | None:
        """Return the times at which the survival curves for `covariates` jump, or None.

        None means that the curves are continuous.
        """
        return None

    def sample_event_times(
        self,
        rng: np.random.Generator,
        covariates: Covariates,
        clusters: list[np.ndarray],
        given: np.ndarray,
        draws: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return simulated event times of shape (rows, `draws`), and each row's end of follow-up.

        The rows are those of `covariates`. `clusters` holds an array of their cluster indices for
        each nesting level, and `given` holds their entry times.
        """
        raise ModelError(f"The {self.title} model cannot simulate event times.")

    def estimate_incidence(
        self,
        causes: Sequence[Self],
        request: PredictionRequest,
        covariates: Covariates,
        given: np.ndarray,
        weights: np.ndarray | None,
        robust: bool,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return this cause's cumulative incidence, and a factor F of its covariance `F @ F.T`.

        `causes` holds the predictors of all competing causes, whose errors are correlated if
        `robust`. The other arguments are those of `estimate_curves`.
        """
        raise ModelError(f"The {self.title} model has no cumulative incidence.")

    def with_rotated_covariance_factor(self, rotation: np.ndarray) -> Self:
        """Return a copy whose factor F of the covariance `F @ F.T` is `F @ rotation`."""
        raise ModelError(
            f"The {self.title} model has no joint robust covariance of several causes. Fit "
            "competing() without robust standard errors."
        )

    def tabulate_baseline(self) -> pd.DataFrame | None:
        """Return a nonparametric baseline hazard, or None if parameters describe the baseline."""
        return None

    def format_heading_lines(self) -> list[str]:
        """Return any model-specific text lines for the heading of the fit's summary."""
        return []

    def describe_model(self, effects_description: str, has_dependence: bool) -> list[str]:
        """Return report paragraphs that describe the model.

        They include `effects_description`, the text on what the coefficients mean. `has_dependence`
        is whether the fit also has a copula or a random effect.
        """
        return [f"Times to the event follow the {self.title} model. {effects_description}"]

    def describe_clusters(self) -> str:
        """Return the cluster columns as text, such as "patient within centre"."""
        return " within ".join(self.cluster_columns[::-1])

    def explain_varying_effects(self, ancillary_names: Sequence[str]) -> str | None:
        """Return text on why the hazard or time ratios vary with time, or None if they do not.

        `ancillary_names` names the coefficients on other parameters, such as the shape.
        """
        return None

    def get_likelihood_key(self, dataset: SurvivalDataset) -> list[Any]:
        """Return the settings that two fits to `dataset` must share to compare likelihoods.

        For a Cox model, these include the strata and the method for ties.
        """
        return []

    def contains_baseline(self, other: Predictor, varying_parameters: Collection[str]) -> bool:
        """Return whether the baseline distribution of `other` is a special case of this model's.

        `varying_parameters` names the parameters of `other` that depend on covariates.
        """
        return type(self) is type(other)

    def map_parameter_names(self, other: Predictor) -> dict[str, list[str]]:
        """Map the parameter names of the nested model `other` to this one's, where they differ."""
        return {}

    @classmethod
    def anonymise(cls, predictors: Sequence[Self]) -> AnonymisedPredictors:
        """Return `predictors`, one for each cause, without data that could identify a subject."""
        return AnonymisedPredictors(predictors)
