"""Weighted sums over all pairs of items that are ordered in time, in O(n log n) operations."""

from typing import NamedTuple

import numpy as np

_BLOCK_SIZE = 2**15  # the number of items whose work arrays fit in the processor's cache


class PairSums(NamedTuple):
    """Sums over the pairs of a case and a control with a strictly later step.

    A pair's sign is that of the case's score minus the control's. The arrays are in sorted order.

    Attributes:
        order: The index of each item among the unsorted arguments.
        case_weights: The weight of each item as a case.
        control_weights: The weight of each item as a control.
        case_signs: By item as the case, the sum of control weight times sign.
        case_totals: By item as the case, the sum of control weights.
        control_signs: By item as the control, the sum of case weight times sign.
        control_totals: By item as the control, the sum of case weights.
        tied_score: The total weight of the pairs with equal scores.
        tied_time: The total weight of the pairs of cases with equal steps and different scores.
        tied_both: The total weight of the pairs of cases with equal steps and equal scores.
    """

    order: np.ndarray
    case_weights: np.ndarray
    control_weights: np.ndarray
    case_signs: np.ndarray
    case_totals: np.ndarray
    control_signs: np.ndarray
    control_totals: np.ndarray
    tied_score: float
    tied_time: float
    tied_both: float

    def sum_residuals(self, mean_sign: float) -> tuple[np.ndarray, np.ndarray]:
        """Return by sorted item, as a case and a control, its sum of sign minus `mean_sign`."""
        case_terms = self.case_signs - mean_sign * self.case_totals
        control_terms = self.control_signs - mean_sign * self.control_totals
        return self.case_weights * case_terms, self.control_weights * control_terms


def rank_scores(scores: np.ndarray) -> np.ndarray:
    """Return the dense rank of each of `scores`, from 0 up, which is equal for equal scores."""
    return np.unique(scores, return_inverse=True)[1]


def sum_signs_by_rank(score_ranks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return by item the sum of `weights` at lower `score_ranks`, minus that at higher ones."""
    rank_weights = np.bincount(score_ranks, weights)
    cumulative_weights = rank_weights.cumsum()
    signed_sums: np.ndarray = 2 * cumulative_weights - rank_weights - cumulative_weights[-1]
    return signed_sums[score_ranks]


def sum_ordered_pairs(
    steps: np.ndarray,
    score_ranks: np.ndarray,
    case_weights: np.ndarray,
    control_weights: np.ndarray,
) -> PairSums:
    """Sum over the pairs in which the case's entry in `steps` is below the control's.

    Each argument has one value for each item. `steps` and `score_ranks` are non-negative integers.
    """
    rank_bits = int(score_ranks.max()).bit_length()
    rank_mask = 2**rank_bits - 1
    # The order is by step, and then by decreasing score.
    order, sorted_keys = _sort_integers((steps << rank_bits) + rank_mask - score_ranks)
    ranks = rank_mask - (sorted_keys & rank_mask)
    # One complex array carries both weights through each gather and cumulative sum.
    is_single_precision = all(map(_has_exact_float32_sums, (case_weights, control_weights)))
    weights = np.empty(len(steps), np.complex64 if is_single_precision else complex)
    weights.real, weights.imag = control_weights, case_weights
    weights = weights.take(order)
    lower_sums, equal_sums = _sum_earlier_by_rank(ranks, weights)
    control_weights, case_weights = weights.real.astype(float), weights.imag.astype(float)
    control_sums, case_sums = _accumulate(control_weights), _accumulate(case_weights)
    step_starts, step_stops = _find_runs(sorted_keys >> rank_bits)
    run_starts, run_stops = _find_runs(sorted_keys)

    # Within a step, earlier items have higher or equal scores, and must not be counted.
    control_totals = case_sums[step_starts]
    case_run_sums = case_sums[run_starts]
    equal_cases_in_step = case_sums[:-1] - case_run_sums
    equal_cases = equal_sums.imag - equal_cases_in_step
    control_signs = control_totals - 2 * lower_sums.imag - equal_cases

    control_step_sums = control_sums[step_stops]
    earlier_signs = 2 * lower_sums.real - control_sums[:-1] + equal_sums.real
    lower_controls_in_step = control_step_sums - control_sums[run_stops]
    case_signs = sum_signs_by_rank(ranks, control_weights) - earlier_signs - lower_controls_in_step
    return PairSums(
        order,
        case_weights,
        control_weights,
        case_signs,
        control_sums[-1] - control_step_sums,
        control_signs,
        control_totals,
        tied_score=float(control_weights @ equal_cases),
        tied_time=float(case_weights @ (case_run_sums - control_totals)),
        tied_both=float(case_weights @ equal_cases_in_step),
    )


def _has_exact_float32_sums(weights: np.ndarray) -> bool:
    """Return whether `weights` are integers so small that their sums are exact in float32."""
    return bool(np.abs(weights).sum() < 2**23 and (weights == weights.round()).all())


def _sort_integers(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices that sort the non-negative `keys` stably, and the sorted `keys`."""
    index_bits = len(keys).bit_length()
    if int(keys.max()).bit_length() + index_bits > 63:
        order = np.argsort(keys, kind="stable")
        return order, keys[order]
    packed_keys = (keys << index_bits) + np.arange(len(keys))
    packed_keys.sort()  # several times faster than argsort
    return packed_keys & (2**index_bits - 1), packed_keys >> index_bits


def _accumulate(values: np.ndarray) -> np.ndarray:
    """Return the sums of the first 0, 1, ..., `len(values)` of `values`."""
    return np.cumulative_sum(values, include_initial=True)


def _find_runs(sorted_keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return by item the start and stop indices of its run of equal `sorted_keys`."""
    inner_bounds = np.flatnonzero(sorted_keys[1:] != sorted_keys[:-1]) + 1
    bounds = np.concatenate([[0], inner_bounds, [len(sorted_keys)]])
    if len(bounds) > len(sorted_keys):
        return bounds[:-1], bounds[1:]
    run_lengths = np.diff(bounds)
    return bounds[:-1].repeat(run_lengths), bounds[1:].repeat(run_lengths)


def _sum_earlier_by_rank(ranks: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return by item the sums of earlier `weights` with lower `ranks`, and with equal `ranks`."""
    item_count = len(ranks)
    keys = ranks
    equal_sums = np.zeros_like(weights)
    if ranks.max() + 1 < item_count:
        # Among equal ranks, later items get lower keys, so that no tie counts as lower.
        reversed_order, sorted_ranks = _sort_integers(ranks[::-1])
        order = item_count - 1 - reversed_order
        keys = np.empty_like(order)
        keys[order] = np.arange(item_count)
        cumulative_weights = _accumulate(weights.take(order))
        _, run_stops = _find_runs(sorted_ranks)
        equal_sums[order] = cumulative_weights[run_stops] - cumulative_weights[1:]
    return _sum_earlier_lower(keys.astype(np.int32), weights), equal_sums


def _sum_earlier_lower(keys: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return by item the sum of earlier `weights` with lower `keys`, which permute 0, 1, 2, ...

    The items are split by the leading bit of their keys, until the parts fit in the cache.
    """
    if len(keys) <= _BLOCK_SIZE:
        return _sum_earlier_lower_in_block(keys, weights)
    threshold = 1 << ((len(keys) - 1).bit_length() - 1)
    low_indices, high_indices = np.flatnonzero(keys < threshold), np.flatnonzero(keys >= threshold)
    low_weights = weights.take(low_indices)
    sums = np.empty_like(weights)
    sums[low_indices] = _sum_earlier_lower(keys.take(low_indices), low_weights)
    high_sums = _sum_earlier_lower(keys.take(high_indices) - threshold, weights.take(high_indices))
    earlier_low_counts = high_indices - np.arange(len(high_indices))
    high_sums += _accumulate(low_weights).take(earlier_low_counts)
    sums[high_indices] = high_sums
    return sums


def _sum_earlier_lower_in_block(keys: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return `_sum_earlier_lower(keys, weights)`, with one stable partition for each bit.

    After padding to a power of two, the items that share their leading bits form runs of equal
    length, so that all runs are processed together.
    """
    bit_count = (len(keys) - 1).bit_length()
    size = 1 << bit_count
    half_size = size // 2
    current_keys = np.append(keys, np.arange(len(keys), size)).astype(np.int16)
    weights = np.append(weights, np.zeros(size - len(keys), weights.dtype))
    sums = np.zeros_like(weights)
    half_indices = np.arange(half_size)
    low_sums = np.zeros(half_size + 1, weights.dtype)
    for bit in reversed(range(bit_count)):
        is_high = (current_keys & (1 << bit)) != 0
        order = np.concatenate([*(~is_high).nonzero(), *is_high.nonzero()])
        current_keys, weights, sums = (
            values.take(order, mode="clip") for values in (current_keys, weights, sums)
        )
        weights[:half_size].cumsum(out=low_sums[1:])
        sums[half_size:] += low_sums.take(order[half_size:] - half_indices)
        sums[half_size:] -= low_sums[: half_size : 1 << bit].repeat(1 << bit)
    sums_by_key = np.empty_like(sums)
    sums_by_key[current_keys] = sums
    return sums_by_key.take(keys)
