"""Simulation of event times from fitted parametric survival curves."""

import numpy as np

from atrisk.models.parametric.cluster_sampler import ClusterSampler
from atrisk.models.parametric.curve_summaries import solve_log_times
from atrisk.models.parametric.curves import RowCurves
from atrisk.prediction.rejection_sampling import sample_truncated_clusters


def sample_independent_times(
    rng: np.random.Generator, curves: RowCurves, draw_count: int
) -> np.ndarray:
    """Draw (rows, `draw_count`) event times, independently from each row's curve in `curves`."""
    row_indices = np.arange(len(curves.start_times)).repeat(draw_count)
    log_times = solve_log_times(curves, row_indices, rng.exponential(size=len(row_indices)))
    return np.exp(log_times).reshape(-1, draw_count)


def sample_clustered_times(
    rng: np.random.Generator,
    curves: RowCurves,
    sampler: ClusterSampler,
    cluster_codes: list[np.ndarray],
    draw_count: int,
) -> np.ndarray:
    """Draw event times of shape (rows, `draw_count`), with the dependence of `sampler`.

    `curves` holds each row's survival curve at a random effect of 0. `cluster_codes` holds each
    row's cluster index at each nesting level. The draws are conditional on every row of a cluster
    surviving to its start time.
    """
    family_parameter_count = 1 + len(curves.family.parameters)

    def build_conditional_curves(
        rows: np.ndarray, random_effects: np.ndarray, start_times: np.ndarray
    ) -> RowCurves:
        linear_predictors = curves.linear_predictors[:, rows]
        if sampler.shifted_predictor_index is not None:
            linear_predictors[sampler.shifted_predictor_index] += random_effects
        return RowCurves(curves.family, linear_predictors, start_times)

    def propose_draws(
        rows: np.ndarray, unit_codes: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return draws of (random effect, cumulative hazard from start time to event) for `rows`.

        `unit_codes` holds each row's cluster index at each nesting level.
        """
        dependence_parameters = curves.linear_predictors[family_parameter_count:, rows]
        random_effects, event_cumhaz = sampler.propose_draws(rng, dependence_parameters, unit_codes)
        if (
            sampler.shifted_predictor_index is None
        ):  # a shift of the log hazard rescales the cumulative hazard
            event_cumhaz = event_cumhaz * np.exp(-random_effects)
        curves_from_time_zero = build_conditional_curves(
            rows, random_effects, np.zeros_like(random_effects)
        )
        log_start_cumhaz, _ = curves_from_time_zero.evaluate(
            np.arange(len(rows)), curves.start_times[rows]
        )
        return random_effects, event_cumhaz - np.exp(log_start_cumhaz)

    accepted_draws = sample_truncated_clusters(propose_draws, cluster_codes, draw_count)
    random_effects, remaining_cumhaz = (values.ravel() for values in accepted_draws)
    row_indices = np.arange(len(curves.start_times)).repeat(draw_count)
    conditional_curves = build_conditional_curves(
        row_indices, random_effects, curves.start_times[row_indices]
    )
    log_times = solve_log_times(conditional_curves, np.arange(len(row_indices)), remaining_cumhaz)
    times = np.where(remaining_cumhaz < np.inf, np.exp(log_times), np.inf)
    return times.reshape(-1, draw_count)
