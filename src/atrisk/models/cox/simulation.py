"""Simulation of event times from a fitted Cox model, by inverting its cumulative hazard."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from atrisk.models.cox.stratum_batch import StratumBatch
from atrisk.prediction.rejection_sampling import sample_truncated_clusters

if TYPE_CHECKING:
    from atrisk.frailties import Frailty
    from atrisk.models.clustered.nested_copula import CopulaSampler


def sample_event_times(
    rng: np.random.Generator,
    batches: Sequence[StratumBatch],
    clusters: list[np.ndarray],
    draw_count: int,
    frailty: Frailty | None,
    copula: tuple[CopulaSampler, np.ndarray] | None,
) -> np.ndarray:
    """Sample event times of shape (rows, `draw_count`) for the prediction rows in `batches`.

    `clusters` holds the rows' cluster codes at each nesting level, and requires a `frailty` or a
    `copula`. A time after the last increment of the baseline hazard is infinite.
    """
    row_count = sum(len(batch.row_indices) for batch in batches)
    entry_cumhaz = np.empty(row_count)
    for batch in batches:
        entry_cumhaz[batch.row_indices] = batch.relative_risks[:, 0] * batch.skipped_cumhaz

    def propose_clusters(
        row_indices: np.ndarray, cluster_codes: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Sample each row's random effect, and its cumulative hazard from entry to the event.

        The rows are `row_indices`, and `cluster_codes` holds their codes at each nesting level. A
        negative cumulative hazard means that the event precedes entry.
        """
        if copula is not None:
            sampler, parameters = copula
            random_effects, event_cumhaz = sampler.propose_draws(
                rng, parameters[:, None], cluster_codes
            )
        else:
            assert frailty is not None
            outer_cluster_codes = cluster_codes[0]
            random_effects = frailty.sample_log_frailties(rng, outer_cluster_codes.max() + 1)[
                outer_cluster_codes
            ]
            event_cumhaz = rng.exponential(size=len(row_indices)) * np.exp(-random_effects)
        return random_effects, event_cumhaz - entry_cumhaz[row_indices]

    if clusters:
        remaining_cumhaz = sample_truncated_clusters(propose_clusters, clusters, draw_count)[1]
    else:
        remaining_cumhaz = rng.exponential(size=(row_count, draw_count))
    return invert_cumhaz(batches, remaining_cumhaz)


def invert_cumhaz(batches: Iterable[StratumBatch], remaining_cumhaz: np.ndarray) -> np.ndarray:
    """Return the times at which the rows in `batches` have accumulated `remaining_cumhaz`.

    Both have shape (rows, draws). The hazard is that at a frailty of 1, since each row's entry.
    """
    event_times = np.empty_like(remaining_cumhaz)
    for batch in batches:
        baseline_cumhaz = remaining_cumhaz[batch.row_indices] / batch.relative_risks
        step_indices = np.searchsorted(batch.increments.hazard.cumsum(), baseline_cumhaz)
        event_times[batch.row_indices] = np.append(batch.increments.time, np.inf)[step_indices]
    return event_times
