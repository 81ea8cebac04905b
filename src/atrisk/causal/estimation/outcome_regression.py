"""One step of the iterated outcome regression that TMLE, g-computation and SDR share."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from atrisk.causal.data.regimes import Regime
from atrisk.causal.data.study import Study
from atrisk.causal.estimation.weights import CumulativeWeights
from atrisk.causal.nuisance.fits import FittedModel, NuisanceFits
from atrisk.causal.nuisance.screening import MAX_SHORT_STUDY_VISITS
from atrisk.causal.numerics.arrays import Array, expit
from atrisk.causal.numerics.design_matrix import DesignMatrix
from atrisk.causal.numerics.families import LINEAR, LOGISTIC, Family


@dataclass(eq=False)
class RegressionStep:
    """One visit's regression in the backward recursion of TMLE or g-computation.

    `weights` and `follower_logits` are set only by TMLE's targeting.

    Attributes:
        fit: The regression of `response`.
        regime_design: The design matrix with the regime's treatments.
        response: The outcome, or the next step's prediction.
        logits: The prediction at `regime_design`, for all subjects at risk.
        weights: The followers and their cumulative weights.
        observed_design: The design matrix of `follower_logits`, if that is not `regime_design`.
        follower_logits: The prediction for the followers under their observed treatments.
    """

    fit: FittedModel
    regime_design: DesignMatrix
    response: Array
    logits: Array
    weights: CumulativeWeights | None = None
    observed_design: DesignMatrix | None = None
    follower_logits: Array = field(init=False)

    @cached_property
    def predictions(self) -> Array:
        """The predicted mean under the regime. Read it only after targeting, as it is cached."""
        return expit(self.logits)

    def compute_follower_residuals(self) -> Array:
        """Return response minus TMLE-updated prediction for the subjects who follow the regime."""
        assert self.weights
        return self.response[self.weights.follower_indices] - expit(self.follower_logits)


def build_step_response(study: Study, step: int, next_predictions: Array | None) -> Array:
    """Return the response of the iterated outcome regression at `step`.

    It is `next_predictions`, from the following step, for subjects who remain at risk, and the
    observed outcome for the others.
    """
    outcomes = study.outcomes[step]
    if next_predictions is None:
        return outcomes
    return np.concatenate([next_predictions, outcomes[len(next_predictions) :]])


def fit_outcome_step(
    fits: NuisanceFits,
    regime: Regime,
    step: int,
    y: Array,
    response_key: Hashable,
    *,
    is_sdr: bool = False,
    warm_start: FittedModel | None = None,
) -> tuple[Family, FittedModel, DesignMatrix]:
    """Regress `y` on the history at visit index `step`, as one step of the iterated regression.

    Return the GLM family, the fitted model and the design matrix under the treatments of `regime`.
    `response_key` identifies `y` in the cache, and is None for the observed outcome. `is_sdr` marks
    `y` as an unbounded SDR pseudo-outcome. `warm_start` gives initial values.
    """
    options = fits.options
    regression = fits.plan.get_outcome_regression(step)
    # SDR's pseudo-outcomes are unbounded. lmtp has a logistic model only for a binary response.
    if response_key is None:
        is_linear = options.uses_lmtp_algorithm and not fits.study.has_binary_outcome
    else:
        is_linear = is_sdr or options.uses_lmtp_algorithm
    family = LINEAR if is_linear else LOGISTIC
    fit = fits.fit_regression(
        (response_key, regime) if options.stratify else response_key,
        regression,
        family,
        y,
        subject_mask=regime.adherence_masks[step] if options.stratify else None,
        warm_start=warm_start,
        # The number of fits in a risk curve is quadratic in the number of visits.
        caches_glm=fits.study.layout.visit_count <= MAX_SHORT_STUDY_VISITS,
    )
    replaces_only_current_treatment = (
        is_sdr or options.uses_lmtp_algorithm or regime.is_modified_policy
    )
    return family, fit, regression.get_regime_design(regime, step, replaces_only_current_treatment)
