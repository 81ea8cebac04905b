"""The baseline hazard of an interval-censored Cox model, with errors that hold their coverage.

The inverse information treats the steps as fixed in advance. Under continuous inspection times
they are chosen by the data, and the estimate is constant over periods of order n^(-1/3) in which
the true cumulative hazard increases by about a standard error. The variance of that increase over
the period is added. It vanishes where the estimate converges at the usual rate.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg, sparse
from scipy.special import expit

from atrisk.data.sampling_units import SamplingUnits
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.inference.covariance import compute_matrix_factor
from atrisk.inference.design_matrix import WhitenedDesignMatrix
from atrisk.models.cox.interval.profile_likelihood import ProfileLikelihood
from atrisk.models.cox.interval.step_baseline import StepBaseline, StratumSteps
from atrisk.models.cox.interval.stratum_likelihood import StratumMaximum
from atrisk.nonparametric.follow_up import FollowUpPeriods
from atrisk.nonparametric.start_time import find_stable_start_time
from atrisk.nonparametric.turnbull import Turnbull
from atrisk.nonparametric.weighted_records import WeightedRecords
from atrisk.numerics.tied_times import TIE_TOLERANCE
from atrisk.optimize.newton import OptimizeResult

_MAX_NODES_PER_STRATUM = 64
_MIN_NODES_PER_STRATUM = 12
_TOTAL_NODE_COUNT = 512  # divided among the strata
_UNITS_PER_CHUNK = 4096


def estimate_step_baseline(
    dataset: SurvivalDataset,
    likelihood: ProfileLikelihood,
    solution: OptimizeResult,
    design: WhitenedDesignMatrix,
    units: SamplingUnits | None,
) -> StepBaseline:
    """Return the baseline hazard of `dataset` at `solution`, the maximum of `likelihood`.

    `design` is the whitened design matrix. With sampling `units`, the errors are robust.
    """
    maxima = likelihood.maximise_baselines(solution.x)
    stable_start_times = _find_stable_start_times(dataset)
    follow_up = FollowUpPeriods.from_dataset(dataset)
    finite_periods = [
        _find_finite_period(maximum, start_time)
        for maximum, start_time in zip(maxima, stable_start_times, strict=True)
    ]
    start_times, end_times = np.transpose(finite_periods)
    follow_up = replace(
        follow_up,
        start_times=np.maximum(follow_up.start_times, start_times),
        end_times=np.minimum(follow_up.end_times, end_times),
    )

    max_node_count = int(
        np.clip(_TOTAL_NODE_COUNT // len(maxima), _MIN_NODES_PER_STRATUM, _MAX_NODES_PER_STRATUM)
    )
    step_ranges = []
    for maximum, period in zip(maxima, finite_periods, strict=True):
        upper_bounds = maximum.stratum.intervals.upper[maximum.last_interval_indices]
        step_ranges.append(range(*np.searchsorted(upper_bounds, period, "right")))
    node_indices = [_select_nodes(len(step_range), max_node_count) for step_range in step_ranges]
    node_contrasts = list(
        map(_build_node_contrasts, maxima, step_ranges, node_indices, strict=True)
    )
    loadings = _compute_joint_loadings(likelihood, solution, maxima, node_contrasts, units)
    split_indices = np.cumsum([len(solution.x), *map(len, node_indices)])[:-1]
    whitened_loadings, *node_loadings = np.split(loadings, split_indices)

    frequency_weights = dataset.row_weights if dataset.weight_type == "frequency" else None
    return StepBaseline(
        strata=list(
            map(_build_steps, maxima, step_ranges, node_indices, node_loadings, strict=True)
        ),
        coefficient_loadings=design.unwhitening_matrix[1:, 1:] @ whitened_loadings,
        covariate_means=design.means,
        mean_offset=likelihood.mean_offset,
        stratum_labels=dataset.stratum_labels,
        follow_up=follow_up,
        stable_start_times=stable_start_times,
        min_stratum_size=float(np.bincount(dataset.stratum_indices, frequency_weights).min()),
    )


def _find_stable_start_times(dataset: SurvivalDataset) -> np.ndarray:
    """Return by stratum of `dataset` the default start time of its Turnbull curve, or 0."""
    start_times = np.zeros(len(dataset.stratum_labels))
    if dataset.records.entry is not None:
        all_rows = WeightedRecords.from_dataset(dataset, robust=False)
        for stratum_index in range(len(start_times)):
            stratum_rows = all_rows.select_rows(dataset.stratum_indices == stratum_index)
            start_times[stratum_index] = find_stable_start_time(
                stratum_rows, Turnbull.from_rows(stratum_rows)
            )
    return start_times


def _find_finite_period(maximum: StratumMaximum, start_time: float) -> tuple[float, float]:
    """Return the widest period around `start_time` in which the hazard of `maximum` is finite.

    The period begins at -1 if no earlier interval has an infinite hazard.
    """
    intervals = maximum.stratum.intervals
    is_infinite = ~maximum.stratum.is_finite
    is_earlier = (intervals.upper <= start_time) & (start_time > 0)
    # The interval of an exact time includes its lower bound, and the others do not.
    is_point = intervals.lower == intervals.upper
    times_before_interval = intervals.lower * (1 - 3 * TIE_TOLERANCE * is_point)
    return (
        intervals.upper[is_infinite & is_earlier].max(initial=-1.0),
        times_before_interval[is_infinite & ~is_earlier].min(initial=np.inf),
    )


def _select_nodes(step_count: int, max_node_count: int) -> np.ndarray:
    """Return up to `max_node_count` of `step_count` indices, denser towards the first and last."""
    if step_count <= max_node_count:
        return np.arange(step_count)
    max_logit = np.log(step_count)
    proportions = expit(np.linspace(-max_logit, max_logit, max_node_count))
    return np.unique(np.rint(proportions * (step_count + 1)).astype(int) - 1)


def _build_node_contrasts(
    maximum: StratumMaximum, step_range: range, node_indices: np.ndarray
) -> np.ndarray:
    """Return the matrix that maps the cumulative hazards of `maximum` to those at the nodes.

    The latter accumulate from the first step in `step_range`, to which `node_indices` refer.
    """
    contrasts = np.zeros((len(node_indices), len(maximum.hazard) + 1))
    contrasts[np.arange(len(node_indices)), step_range.start + node_indices + 1] = 1
    contrasts[:, step_range.start] = -1
    return contrasts[:, 1:]


def _compute_joint_loadings(
    likelihood: ProfileLikelihood,
    solution: OptimizeResult,
    maxima: Sequence[StratumMaximum],
    node_contrasts: Sequence[np.ndarray],
    units: SamplingUnits | None,
) -> np.ndarray:
    """Return a factor F of the covariance FF' of the coefficients and the nodes' estimates.

    `solution` maximises `likelihood`. `maxima` and `node_contrasts` have an entry per stratum. With
    sampling `units`, the covariance is a sandwich estimate.
    """
    node_solutions = [
        maximum.solve_information(contrasts)
        for maximum, contrasts in zip(maxima, node_contrasts, strict=True)
    ]
    # The covariance of the coefficients, and of the nodes' estimates at the true coefficients.
    if units is None:
        covariance = linalg.block_diag(
            solution.covariance,
            *(
                solutions @ contrasts.T
                for solutions, contrasts in zip(node_solutions, node_contrasts, strict=True)
            ),
        )
    else:
        unit_scores = units.sum_by_unit(likelihood.compute_row_scores(solution.x))
        covariance = _sum_influence_products(
            solution.covariance @ unit_scores, maxima, node_solutions, units
        )
    scales = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))[:, None]
    loadings = scales * compute_matrix_factor(covariance / scales / scales.T)
    negative_node_gradients = [
        solutions
        @ maximum.compute_cross_information(
            likelihood.design_matrix[:, maximum.stratum.row_indices]
        ).T
        for maximum, solutions in zip(maxima, node_solutions, strict=True)
    ]
    coefficient_count = len(solution.x)
    loadings[coefficient_count:] -= (
        np.vstack(negative_node_gradients) @ loadings[:coefficient_count]
    )
    return loadings


def _sum_influence_products(
    coefficient_influence: np.ndarray,
    maxima: Sequence[StratumMaximum],
    node_solutions: Sequence[np.ndarray],
    units: SamplingUnits,
) -> np.ndarray:
    """Return the sum over `units` of the outer product of each one's influence.

    It is the influence on the coefficients, `coefficient_influence`, followed by that on each
    stratum's nodes. `node_solutions` maps the gradients of `maxima` to the latter.
    """
    unit_gradients = []
    for maximum in maxima:
        row_indices = maximum.stratum.row_indices
        row_factors = maximum.stratum.weights * units.row_multipliers[row_indices]
        coordinates = units.unit_indices[row_indices], np.arange(len(row_indices))
        membership = sparse.csr_array(
            (row_factors, coordinates), (units.unit_count, len(row_indices))
        )
        unit_gradients.append(membership @ maximum.build_row_gradients())
    estimate_count = len(coefficient_influence) + sum(map(len, node_solutions))
    covariance = np.zeros((estimate_count, estimate_count))
    for start in range(0, units.unit_count, _UNITS_PER_CHUNK):
        chunk = slice(start, start + _UNITS_PER_CHUNK)
        node_influences = [
            gradients[chunk] @ solutions.T
            for gradients, solutions in zip(unit_gradients, node_solutions, strict=True)
        ]
        influence = np.hstack([coefficient_influence[:, chunk].T, *node_influences])
        covariance += influence.T @ influence
    return covariance


def _build_steps(
    maximum: StratumMaximum, step_range: range, node_indices: np.ndarray, node_loadings: np.ndarray
) -> StratumSteps:
    """Return the steps of `maximum` in `step_range`, whose nodes have errors `node_loadings`."""
    step_slice = slice(step_range.start, step_range.stop)
    first_indices = maximum.first_interval_indices[step_slice]
    last_indices = maximum.last_interval_indices[step_slice]
    lower = maximum.stratum.intervals.lower[first_indices]
    upper = maximum.stratum.intervals.upper[last_indices]
    hazard = maximum.hazard[step_slice]
    if not len(hazard):
        return StratumSteps(lower, upper, hazard, hazard, node_indices, node_loadings)

    # Between two nodes, the error is a Brownian bridge.
    step_indices = np.arange(len(hazard))
    node_positions = np.interp(step_indices, node_indices, np.arange(len(node_indices)))
    fractions, previous_nodes = np.modf(node_positions)
    segment_variances = np.square(np.diff(node_loadings, axis=0)).sum(1)
    padded_segment_variances = np.append(segment_variances, 0)
    bridge_variances = (
        fractions * (1 - fractions) * padded_segment_variances[previous_nodes.astype(int)]
    )

    # The increase of the true cumulative hazard while the estimate is constant after each step.
    plateau_widths = lower[1:] - upper[:-1]
    midpoint_distances = np.diff(lower + upper) / 2
    pooled_interval_counts = first_indices[1:] - last_indices[:-1] - 1
    plateau_increases = (hazard[:-1] + hazard[1:]) / 2 * plateau_widths / midpoint_distances
    plateau_increases = np.append(plateau_increases * (pooled_interval_counts > 0), hazard[-1])
    interval_count = len(maximum.stratum.is_finite)
    plateau_increases[-1] *= last_indices[-1] < interval_count - 2
    sampling_variances = np.interp(step_indices, node_indices, np.square(node_loadings).sum(1))
    plateau_variances = np.minimum(plateau_increases**2 / 12, sampling_variances)
    local_variances = bridge_variances + plateau_variances
    return StratumSteps(lower, upper, hazard.cumsum(), local_variances, node_indices, node_loadings)
