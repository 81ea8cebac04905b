"""The likelihood of a cluster of censored, left-truncated event times under a copula."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from atrisk.core.records import Records
from atrisk.likelihood.frailty_integral import FrailtyRule, integrate_over_frailties
from atrisk.likelihood.hazard_intervals import HazardIntervals, VectorisedMargins
from atrisk.likelihood.interval_censoring import (
    compute_inclusion_exclusion,
    integrate_rows,
    scale_tolerance,
)
from atrisk.likelihood.nested_copula import NestedCopulaEvaluator
from atrisk.likelihood.univariate import apply_left_truncation
from atrisk.numerics.nan_masking import mask_invalid
from atrisk.numerics.special import sum_leading_axis

type _TimeBounds = tuple[Array, Array, Array]  # lower, upper, is_exact

DEFAULT_TOLERANCE = 3e-11
_MIN_CUSTOM_GENERATOR_TOLERANCE = 1e-8


class CopulaLikelihood(NamedTuple):
    """The log-likelihood of clusters under a copula, conditional on every member's entry.

    Attributes:
        evaluator: The copula tree at its current parameters.
        survival: Whether the copula applies to survival functions or to distribution functions.
        max_bounded_leaves: The largest number of leaves bounded on both sides in any row.
        tolerance: A result is NaN if its error may exceed this times max(1, |log-likelihood|).
        use_quadrature: If false, rows that need the radial integral, which is slow to compile,
            are NaN.
        frailty_rule: If given, bounded leaves are integrated over the copula's frailties by this
            rule, and not by the radial integral. The copula must satisfy `is_tree_integrable`.
        prefers_inclusion_exclusion: Whether `frailty_rule` applies only to the rows for which
            inclusion-exclusion is inaccurate, and not to all rows.
    """

    evaluator: NestedCopulaEvaluator
    survival: bool = True
    max_bounded_leaves: int = 0
    tolerance: float = DEFAULT_TOLERANCE
    use_quadrature: bool = True
    frailty_rule: FrailtyRule | None = None
    prefers_inclusion_exclusion: bool = False

    @property
    def rows_per_block(self) -> int:
        """The number of rows to evaluate at a time."""
        return self.evaluator.rows_per_block

    def mask_invalid_parameters(self, values: Array) -> Array:
        """Return `values`, or NaN if the copula parameters do not define a distribution."""
        return self.evaluator.mask_invalid_parameters(values)

    def log_likelihood(self, margins: VectorisedMargins, records: Records) -> Array:
        """Return each row's log-likelihood, or NaN where it cannot be computed accurately.

        `records` holds the event-time bounds and entry times, with shape (leaves, rows).
        """
        is_exact = records.is_exact
        lower, entry = apply_left_truncation(records)
        time_bounds = [(lower, records.upper, is_exact)]
        if entry is not None:
            time_bounds.append((entry, jnp.full_like(entry, jnp.inf), jnp.zeros_like(is_exact)))
        if self.max_bounded_leaves:
            log_probabilities = self._compute_two_sided_log_probabilities(margins, time_bounds)
        else:
            log_probabilities = self._compute_one_sided_log_probabilities(margins, time_bounds)
        log_joint_probability, *log_entry_probabilities = jnp.split(
            log_probabilities, len(time_bounds)
        )
        log_probability_given_entry = log_joint_probability - sum(log_entry_probabilities)
        return log_probability_given_entry + sum_leading_axis(
            margins.log_cumhaz_derivative(lower, is_exact, self.survival)
        )

    @property
    def _effective_tolerance(self) -> float:
        if self.evaluator.is_built_in:
            return self.tolerance
        return max(self.tolerance, _MIN_CUSTOM_GENERATOR_TOLERANCE)

    def _compute_one_sided_log_probabilities(
        self, margins: VectorisedMargins, time_bounds: list[_TimeBounds]
    ) -> Array:
        """Return each row's log probability under `margins`, if all censoring is one-sided.

        `time_bounds` lists (lower, upper, is_exact) arrays of shape (leaves, rows), whose results
        are concatenated. Exact times contribute derivatives in the cumulative hazard.
        """
        cumhaz, is_exact = _concatenate_rows(
            (margins.cumhaz(lower if self.survival else upper, self.survival), is_exact)
            for lower, upper, is_exact in time_bounds
        )
        log_probabilities, cancellation_error = self.evaluator.compute_log_partial_with_error(
            cumhaz, is_exact
        )
        if self.evaluator.perturbed is not None:
            log_probabilities = mask_invalid(
                cancellation_error <= scale_tolerance(self._effective_tolerance, log_probabilities),
                log_probabilities,
            )
        return mask_invalid(_is_in_support(cumhaz), log_probabilities)

    def _compute_two_sided_log_probabilities(
        self, margins: VectorisedMargins, time_bounds: list[_TimeBounds]
    ) -> Array:
        """Return each row's log probability under the copula and `margins`, for any censoring.

        `time_bounds` lists (lower, upper, is_exact) arrays of shape (leaves, rows), whose results
        are concatenated. Exact times contribute derivatives in the cumulative hazard.
        """
        tolerance = self._effective_tolerance
        may_be_narrow = self.frailty_rule is None or self.frailty_rule.supports_narrow_intervals
        intervals = _concatenate_rows(
            HazardIntervals.from_times(
                margins, lower, upper, is_exact, self.survival, may_be_narrow
            )
            for lower, upper, is_exact in time_bounds
        )
        if self.frailty_rule is not None and not self.prefers_inclusion_exclusion:
            log_integrals, is_accurate = self._integrate_frailties(intervals, self.frailty_rule)
            return mask_invalid(is_accurate & _is_in_support(intervals.start), log_integrals)
        log_probabilities, is_accurate = compute_inclusion_exclusion(
            self.evaluator, intervals, self.max_bounded_leaves, tolerance
        )
        needs_quadrature = ~is_accurate & jnp.isfinite(log_probabilities)
        if self.frailty_rule is not None:
            log_integrals, is_integral_accurate = self._integrate_frailties(
                _replace_unused_rows(intervals, needs_quadrature), self.frailty_rule
            )
            log_probabilities = jnp.where(needs_quadrature, log_integrals, log_probabilities)
            # An unused integral that is not finite would make the gradient NaN.
            is_accurate = jnp.where(
                needs_quadrature, is_integral_accurate, is_accurate & jnp.isfinite(log_integrals)
            )
        elif self.use_quadrature:
            quadrature_log_probabilities = integrate_rows(
                self.evaluator, intervals, needs_quadrature, tolerance
            )
            log_probabilities = jnp.where(
                needs_quadrature, quadrature_log_probabilities, log_probabilities
            )
            is_accurate = is_accurate | needs_quadrature
        return mask_invalid(is_accurate & _is_in_support(intervals.start), log_probabilities)

    def _integrate_frailties(
        self, intervals: HazardIntervals, rule: FrailtyRule
    ) -> tuple[Array, Array]:
        """Return the log probability of each row's `intervals` by `rule`, and if it is accurate."""
        log_integrals, errors = integrate_over_frailties(self.evaluator, intervals, rule)
        return log_integrals, errors <= scale_tolerance(self._effective_tolerance, log_integrals)


def _replace_unused_rows(intervals: HazardIntervals, is_used: Array) -> HazardIntervals:
    """Return `intervals`, with constants that cannot overflow in the rows where not `is_used`."""
    constants = HazardIntervals(*map(jnp.asarray, (0.01, 0.02, False, 0.01, 0.0)))
    return jax.tree.map(partial(jnp.where, is_used), intervals, constants)


def count_bounded_leaves(records: Records, survival: bool) -> int:
    """Return the largest number of leaves in a row whose cumulative hazard has two finite bounds.

    `records` holds the event-time bounds and entry times, as NumPy arrays of shape (leaves, rows).
    If the copula applies to survival functions (`survival`), the left- and interval-censored leaves
    count, and otherwise the right-censored, interval-censored and left-truncated ones.
    """
    lower, upper, entry = records
    if survival:
        is_bounded = (lower < upper) & (upper < jnp.inf)
    else:
        is_left_censored = (lower == -jnp.inf) | ((lower == 0) & (upper < jnp.inf))
        is_bounded = (lower < upper) & ~is_left_censored
        if entry is not None:
            is_bounded = is_bounded | (entry != 0)
    return int(is_bounded.sum(0).max(initial=0))


def _concatenate_rows[Tree](trees: Iterable[Tree]) -> Tree:
    """Concatenate the corresponding arrays of the pytrees `trees` along their last (row) axis."""
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays, axis=-1), *trees)


def _is_in_support(cumhaz: Array) -> Array:
    """Return whether all of a row's `cumhaz`, of shape (leaves, rows), lie in [0, inf)."""
    return ((cumhaz >= 0) & (cumhaz < jnp.inf)).all(0)
