"""The evaluation of a model: level by level when eager, and with a fallback when traced."""

import math
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from atrisk.compilation.batching import round_up_to_power_of_two
from atrisk.errors import ModelError
from atrisk.likelihood.copula_likelihood import count_bounded_leaves
from atrisk.likelihood.error_reporting import FailedEvaluation, validate_model_parameters
from atrisk.likelihood.interval_censoring import MAX_INCLUSION_EXCLUSION_LEAVES
from atrisk.likelihood.level_kernels import LevelKernels
from atrisk.likelihood.model_sampler import ModelSampler
from atrisk.likelihood.model_structure import ModelFunction, ModelStructure
from atrisk.likelihood.probability_queries import ProbabilityQuery
from atrisk.likelihood.refinement import RefinementLevel
from atrisk.numerics.rowwise import apply_rowwise
from atrisk.numerics.stacking import get_concrete_value
from atrisk.numerics.summed_gradient import apply_with_summed_gradient, is_compiling_gradient

# A one-pass gradient rebuilds the Stirling tables for each block, which needs large blocks to pay.
_MIN_ONE_PASS_BLOCK_SIZE = 256


class ModelProgram:
    """The log-likelihood and sampler of `model`, for parameters with the shapes of `template`."""

    def __init__(self, model: ModelFunction, template: Any, survival: bool) -> None:
        self.structure = ModelStructure(model, template, survival)
        self._kernels = LevelKernels(self.structure)
        self._used_levels: set[RefinementLevel] = set()

    def count_max_bounded_leaves(self, rows: Any, censored_mask: Any) -> int:
        """Return the largest number of event times in any of `rows` censored on both sides.

        `censored_mask` holds optional right-censoring indicators. If it or `rows` is a JAX tracer,
        return an upper bound.
        """
        max_possible_bounded_leaves = self.structure.reader.count_possibly_bounded_leaves(
            self.structure.survival, censored_mask is not None
        )
        if max_possible_bounded_leaves and not _is_traced((rows, censored_mask)):
            records = self.structure.reader.read_numpy_records(rows, censored_mask)
            return count_bounded_leaves(records, self.structure.survival)
        return max_possible_bounded_leaves

    def compute_log_likelihood(
        self,
        params: Any,
        rows: Any,
        censored_mask: Any,
        max_bounded_leaves: int,
        query: ProbabilityQuery | None = None,
    ) -> Array:
        """Return the log-likelihood of each of `rows` at `params`.

        `censored_mask` holds optional right-censoring indicators. `max_bounded_leaves` is the
        largest number of times in a row that are censored on both sides. With `query`, the result
        has one column for each of its probabilities. Outside `jit` and `vmap`, a NaN raises an
        error that states its cause.
        """
        params = self.structure.convert_parameters(params)
        result_shape = (len(rows),) if query is None else (len(rows), len(query.leaf_indices))
        result_size = math.prod(result_shape)
        if result_size == 0:
            return jnp.zeros(result_shape)
        inputs = params, rows, censored_mask, query
        concrete_inputs = jax.tree.map(get_concrete_value, inputs)
        is_eager = len(jax.tree.leaves(concrete_inputs)) == len(jax.tree.leaves(inputs))

        rows_and_mask: Any = rows, censored_mask
        indexed_queries = None
        if query is not None:
            # Each block gathers its rows by index, so that rows are not copied for each pair.
            row_indices, query_indices = np.indices(result_shape).reshape(2, -1)
            indexed_queries = row_indices, _index_tree(query, query_indices)
        unpadded_count = None
        if is_eager and not _is_traced((rows_and_mask, indexed_queries)):
            # With padding, data of a different length seldom causes recompilation.
            unpadded_count = result_size
            rows_and_mask, indexed_queries = jax.tree.map(
                _pad_to_power_of_two, (rows_and_mask, indexed_queries)
            )
        # All counts above the limit compile to the same program.
        max_bounded_leaves = min(max_bounded_leaves, MAX_INCLUSION_EXCLUSION_LEAVES + 1)

        levels = self._kernels.list_levels(max_bounded_leaves, _is_traced((rows, censored_mask)))

        evaluate_with_fallback = partial(
            self._kernels.evaluate_with_fallback,
            indexed_queries=indexed_queries,
            max_bounded_leaves=max_bounded_leaves,
            levels=levels,
        )
        if not is_eager:
            if (
                query is None
                and len(rows) > _MIN_ONE_PASS_BLOCK_SIZE
                and is_compiling_gradient(params)
            ):
                block_size = self._kernels.compute_block_size(max_bounded_leaves, levels[0])
                if _MIN_ONE_PASS_BLOCK_SIZE <= block_size < len(rows):
                    return apply_with_summed_gradient(
                        evaluate_with_fallback, params, rows_and_mask, block_size
                    )
            if result_size == 1 and query is None and _is_traced(rows_and_mask):
                # One traced row may be under vmap, whose rows are faster to evaluate as one batch.
                return apply_rowwise(evaluate_with_fallback, params, rows_and_mask)
            return evaluate_with_fallback(params, rows_and_mask).reshape(result_shape)

        for level in levels:
            self._used_levels.add(level)
            log_likelihoods, status = self._kernels.evaluate_level(
                params, rows_and_mask, indexed_queries, unpadded_count, max_bounded_leaves, level
            )
            log_likelihoods = log_likelihoods[:result_size]
            concrete_log_likelihoods = get_concrete_value(log_likelihoods)
            if concrete_log_likelihoods is None:  # the inputs are constants of a traced function
                log_likelihoods = evaluate_with_fallback(params, rows_and_mask)
                return log_likelihoods[:result_size].reshape(result_shape)
            if not np.isnan(concrete_log_likelihoods).any():
                return log_likelihoods.reshape(result_shape)
            if status.has_invalid_row or not status.are_margins_valid:
                break
            if not status.is_dependence_valid and max(self._used_levels) == level < levels[-1]:
                # The checks alone are much quicker to trace than the next level.
                validate_model_parameters(*self.structure.build_concrete_tree(params))

        assert concrete_log_likelihoods is not None
        raise self.diagnose_failure(params, rows, censored_mask, query, concrete_log_likelihoods)

    def diagnose_failure(
        self,
        params: Any,
        rows: Any,
        censored_mask: Any,
        query: ProbabilityQuery | None,
        log_likelihoods: np.ndarray,
        has_covariates: bool = False,
    ) -> ModelError:
        """Return the accuracy error for the NaNs in `log_likelihoods`, or raise for invalid input.

        `params`, `rows`, `censored_mask` and `query` are as for `compute_log_likelihood`, and have
        concrete values. With `has_covariates`, `params` applies only to the first row with a NaN.
        """
        rows, censored_mask, query = jax.tree.map(get_concrete_value, (rows, censored_mask, query))
        is_nan = np.isnan(log_likelihoods).reshape(len(rows), -1)
        failed_evaluation = FailedEvaluation(
            *self.structure.build_concrete_tree(params),
            self.structure.survival,
            rows,
            censored_mask,
            query=_index_tree(query, is_nan.argmax(1)),
            is_failed=is_nan.any(1),
            has_covariates=has_covariates,
        )
        failed_evaluation.raise_for_invalid_input()
        return failed_evaluation.build_accuracy_error()

    @cached_property
    def sampler(self) -> ModelSampler:
        """The object that draws event times from the model."""
        return ModelSampler(
            self.structure.build_tree, self.structure.template, self.structure.survival
        )

    def sample_times(self, key: Array, row_count: int, params: Any) -> Array:
        """Return exact event times of shape (leaves, `row_count`), drawn with the PRNG `key`."""
        return self.sampler.sample_times(key, row_count, self.structure.convert_parameters(params))


def _pad_to_power_of_two(rows: np.ndarray) -> np.ndarray:
    """Append copies of the first of `rows` until their number is a power of two.

    Rows of zeros could be invalid, and their NaN would propagate to the gradient.
    """
    padding_count = round_up_to_power_of_two(len(rows)) - len(rows)
    return np.concatenate([rows, np.broadcast_to(rows[:1], (padding_count, *rows.shape[1:]))])


def _is_traced(tree: Any) -> bool:
    return any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(tree))


def _index_tree(tree: Any, indices: np.ndarray) -> Any:
    """Select `indices` along the first axis of every array in the pytree `tree`."""
    return jax.tree.map(lambda x: x[indices], tree)
