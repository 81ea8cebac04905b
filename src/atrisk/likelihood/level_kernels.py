"""The traced log-likelihood of a model at each refinement level."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from atrisk.compilation.runtime import jit
from atrisk.frailties import Frailty
from atrisk.likelihood.copula_likelihood import CopulaLikelihood
from atrisk.likelihood.frailty_integral import FrailtyRule
from atrisk.likelihood.interval_censoring import MAX_INCLUSION_EXCLUSION_LEAVES
from atrisk.likelihood.leaf_margins import LeafMargins
from atrisk.likelihood.model_structure import ModelStructure
from atrisk.likelihood.nested_copula import NestedCopulaEvaluator
from atrisk.likelihood.probability_queries import ProbabilityQuery
from atrisk.likelihood.refinement import EvaluationStatus, RefinementLevel
from atrisk.likelihood.shared_frailty import SharedFrailtyLikelihood
from atrisk.likelihood.univariate import combine_violation_masks
from atrisk.numerics.fallback import call_with_fallback
from atrisk.numerics.loops import map_row_blocks
from atrisk.numerics.nan_masking import mask_invalid

_FRAILTY_RULE = FrailtyRule(256, 384, 512, min_variance=1e-3)


class LevelKernels:
    """The log-likelihood kernels of the model `structure`, in which a failed row is NaN.

    Attributes:
        evaluate_level: `_trace_log_likelihood` as a kernel.
        evaluate_with_fallback: `_trace_with_fallback` as a kernel.
    """

    def __init__(self, structure: ModelStructure) -> None:
        self.structure = structure
        self.evaluate_level = jit(
            self._trace_log_likelihood, static_argnames=("max_bounded_leaves", "level")
        )
        self.evaluate_with_fallback = jit(
            self._trace_with_fallback, static_argnames=("max_bounded_leaves", "levels")
        )

    def list_levels(
        self, max_bounded_leaves: int, are_rows_traced: bool
    ) -> tuple[RefinementLevel, ...]:
        """Return the levels that give different programs for this model, in increasing order.

        `max_bounded_leaves` is the largest number of times in a row that are censored on both
        sides. It is only an upper bound if `are_rows_traced`.
        """
        if max_bounded_leaves > MAX_INCLUSION_EXCLUSION_LEAVES and not are_rows_traced:
            if self.structure.has_frailty_integral:
                return RefinementLevel.FRAILTY, RefinementLevel.QUADRATURE
            if not self.structure.has_continuous_frailty:
                return (RefinementLevel.QUADRATURE,)
        is_level_distinct = {
            RefinementLevel.PLAIN: True,
            RefinementLevel.EXTENDED: self.structure.has_custom_generator
            or self.structure.has_library_margin,
            RefinementLevel.FRAILTY: self.structure.has_frailty_integral and max_bounded_leaves > 0,
            RefinementLevel.QUADRATURE: self.structure.has_continuous_frailty
            or max_bounded_leaves > 0,
        }
        return tuple(level for level, is_distinct in is_level_distinct.items() if is_distinct)

    def _build_likelihood(
        self, params: Any, max_bounded_leaves: int, level: RefinementLevel
    ) -> tuple[LeafMargins, SharedFrailtyLikelihood | CopulaLikelihood]:
        """Return the model's margins and likelihood at `params`, with the methods of `level`.

        `max_bounded_leaves` bounds the number of times in a row that are censored on both sides.
        """
        is_extended = level >= RefinementLevel.EXTENDED
        use_quadrature = level == RefinementLevel.QUADRATURE
        dependence, leaves = self.structure.build_tree(params)
        margins = LeafMargins(leaves, use_tail_integral=is_extended)
        likelihood: SharedFrailtyLikelihood | CopulaLikelihood
        if isinstance(dependence, Frailty):
            likelihood = SharedFrailtyLikelihood(
                dependence, len(leaves), max_bounded_leaves, use_quadrature=use_quadrature
            )
        else:
            evaluator = NestedCopulaEvaluator.from_function(
                dependence,
                lambda new_params: self.structure.build_tree(new_params)[0],
                params,
                is_extended,
            )
            likelihood = CopulaLikelihood(
                evaluator,
                self.structure.survival,
                max_bounded_leaves,
                use_quadrature=use_quadrature,
                frailty_rule=_FRAILTY_RULE if level == RefinementLevel.FRAILTY else None,
                prefers_inclusion_exclusion=max_bounded_leaves <= MAX_INCLUSION_EXCLUSION_LEAVES,
            )
        return margins, likelihood

    def compute_block_size(self, max_bounded_leaves: int, level: RefinementLevel) -> int:
        """Return the `rows_per_block` of `_build_likelihood`, which takes the same arguments."""

        def build_block_template(params: Any) -> Array:
            _, likelihood = self._build_likelihood(params, max_bounded_leaves, level)
            return jnp.zeros(likelihood.rows_per_block)

        return int(jax.eval_shape(build_block_template, self.structure.template).size)

    def _trace_with_fallback(
        self,
        params: Any,
        rows_and_mask: Any,
        indexed_queries: tuple[Array, ProbabilityQuery] | None,
        max_bounded_leaves: int,
        levels: tuple[RefinementLevel, ...],
    ) -> Array:
        """Return the log-likelihoods of `_trace_log_likelihood`, which takes the same arguments.

        The program holds only the first of `levels`, and calls back for the others if a row fails.
        """

        def evaluate_first_level(inputs: Any) -> tuple[Array, Array]:
            log_likelihoods, status = self.evaluate_level(
                *inputs, None, max_bounded_leaves, levels[0]
            )
            is_check_inconclusive = (
                self.structure.has_custom_generator and levels[0] == RefinementLevel.PLAIN
            )
            needs_refinement = jnp.where(
                status.is_dependence_valid, status.has_inaccurate_row, is_check_inconclusive
            )
            return log_likelihoods, needs_refinement & status.are_margins_valid

        def evaluate_higher_levels(inputs: Any) -> Array:
            return self.evaluate_with_fallback(*inputs, max_bounded_leaves, levels[1:])

        inputs = params, rows_and_mask, indexed_queries
        if len(levels) == 1:
            return self.evaluate_level(*inputs, None, max_bounded_leaves, levels[0])[0]
        return call_with_fallback(evaluate_first_level, evaluate_higher_levels, inputs)

    def _trace_log_likelihood(
        self,
        params: Any,
        rows_and_mask: Any,
        indexed_queries: tuple[Array, ProbabilityQuery] | None,
        unpadded_count: Array | None,
        max_bounded_leaves: int,
        level: RefinementLevel,
    ) -> tuple[Array, EvaluationStatus]:
        """Return the log-likelihood at `params` of each row or probability query, and a status.

        `rows_and_mask` holds the observations and their censoring mask. `indexed_queries`, if
        given, pairs row indices with a probability query. Entries after the first `unpadded_count`
        are padding. `max_bounded_leaves` bounds the number of times in a row that are censored on
        both sides. A row is NaN if it is invalid, or if `level` cannot compute it accurately.
        """
        margins, likelihood = self._build_likelihood(params, max_bounded_leaves, level)

        def evaluate_row_block(row_block: Any) -> tuple[Array, Array]:
            if indexed_queries is None:
                records = self.structure.reader.read_records(*row_block)
            else:
                row_indices, query = row_block
                rows = jax.tree.map(lambda x: jnp.moveaxis(x[row_indices], 0, -1), rows_and_mask)
                records = query.transform_records(
                    self.structure.reader.read_records(*rows), margins
                )
            is_point_mass = margins.has_point_mass(records.lower) & records.is_exact
            is_invalid = combine_violation_masks(margins.find_violations(records)) | is_point_mass
            return likelihood.log_likelihood(margins, records), is_invalid.any(0)

        log_likelihoods, is_invalid = map_row_blocks(
            evaluate_row_block,
            rows_and_mask if indexed_queries is None else indexed_queries,
            likelihood.rows_per_block,
            unpadded_count,
        )
        is_finite = jnp.isfinite(log_likelihoods)  # -inf may be underflow, and not zero probability
        # The appended element shows whether the parameters are valid.
        checked_values = likelihood.mask_invalid_parameters(jnp.append(log_likelihoods, 0.0))
        status = EvaluationStatus(
            are_margins_valid=margins.is_valid(),
            is_dependence_valid=checked_values[-1] == 0,
            has_invalid_row=is_invalid.any(),
            has_inaccurate_row=(~is_finite & ~is_invalid).any(),
        )
        is_valid = status.are_margins_valid & is_finite & ~is_invalid
        return mask_invalid(is_valid, checked_values[:-1]), status
