"""A minimum variance for a regime whose followers show no variation in the outcome."""

import numpy as np

from atrisk.causal.data.regimes import Regime
from atrisk.causal.data.study import Study
from atrisk.causal.nuisance.fits import NuisanceFits


def compute_variance_floor(
    fits: NuisanceFits,
    regime: Regime,
    horizon: int,
    estimate: float,
    effective_size: float,
    uses_weights: bool,
) -> float | None:
    """Return a minimum variance for `estimate`, or None if the followers' outcomes vary.

    `estimate` is the mean outcome under `regime` at step `horizon`, scaled from 0 to 1. If all
    followers have one outcome, the sample variance is 0. The confidence interval then extends to
    the exact 97.5% binomial bound, for `effective_size` subjects, on the proportion whose outcome
    could be at the opposite end of the range. G-computation (`uses_weights` false) needs this only
    at an end of that range, because its models estimate the variance from the other subjects.
    """
    study = fits.study
    interval_half_width = 1 - 0.025 ** (1 / effective_size)
    is_at_boundary = abs(estimate - 0.5) > 0.5 - 1e-7
    has_constant_outcome = _is_outcome_constant(study, regime, horizon) and (
        is_at_boundary or uses_weights
    )
    if has_constant_outcome or (is_at_boundary and study.has_binary_outcome):
        interval_half_width *= (
            1 if study.has_binary_outcome else min(max(estimate, 1 - estimate), 1)
        )
    elif (
        uses_weights
        and fits.options.variance != "ic"
        and _has_no_late_events(study, regime, horizon)
    ):
        interval_half_width *= 1 - estimate  # the bound applies to the risk of the survivors
    else:
        return None
    return float((interval_half_width / 1.96) ** 2)


def _is_outcome_constant(study: Study, regime: Regime, horizon: int) -> bool:
    """Return whether all outcomes of the followers of `regime` up to step `horizon` are equal."""
    follower_outcomes = np.concatenate(
        [
            study.outcomes[step][regime.follower_indices[step]]
            for step in range(horizon + 1)
            if study.layout.visits[step].outcome
        ]
    )
    return bool((follower_outcomes == follower_outcomes[:1]).all())


def _has_no_late_events(study: Study, regime: Regime, horizon: int) -> bool:
    """Return whether no follower of `regime` has an event late in follow-up, up to `horizon`.

    A step is late if it has at most twice as many followers as step `horizon`.
    """
    if not study.layout.is_survival:
        return False
    final_follower_count = len(regime.follower_indices[horizon])
    return not any(
        study.outcomes[step][follower_indices].any()
        for step, follower_indices in enumerate(regime.follower_indices[: horizon + 1])
        if study.layout.visits[step].outcome and len(follower_indices) <= 2 * final_follower_count
    )
