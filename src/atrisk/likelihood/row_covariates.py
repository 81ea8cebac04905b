"""Compiled models whose margins or copulas depend on covariates that differ by row."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from atrisk.compilation.runtime import jit
from atrisk.errors import DataError, ModelError
from atrisk.likelihood.model_structure import convert_parameters
from atrisk.likelihood.probability_queries import ProbabilityQuery
from atrisk.likelihood.program import ModelProgram
from atrisk.numerics.stacking import as_array, get_concrete_value

_ELEMENTS_PER_BLOCK = 2**14


class CovariateProgram:
    """The log-likelihood and sampler of `model(params, obs, covariates)`, mapped over rows.

    `template` has the structure of `params`, and `covariate_template` that of one row's
    covariates. `survival` is as for `ModelProgram`.

    Attributes:
        row_program: The program of one row, whose parameters are the pair (params, covariates).
    """

    def __init__(
        self, model: Callable[..., Any], template: Any, covariate_template: Any, survival: bool
    ) -> None:
        self._parameter_template = template
        self._template = _convert_to_arrays(covariate_template)
        self.row_program = ModelProgram(
            lambda inputs, obs: model(inputs[0], obs, inputs[1]),
            (template, self._template),
            survival,
        )
        self._evaluate_rows = jit(self._trace_log_likelihood, static_argnames="max_bounded_leaves")
        self._invert_margins = jit(self._trace_margin_inversion)
        self._sample_rows = jit(self._trace_row_sampler)

    def flatten_batch(self, covariates: Any, batch_shape: tuple[int, ...]) -> Any:
        """Return `covariates`, broadcast to `batch_shape` rows, with one leading batch axis."""
        if covariates is None:
            raise DataError("The model has a covariate_template, so covariates= is required.")
        arrays = _convert_to_arrays(covariates)
        structure: object = jax.tree.structure(arrays)
        if structure != jax.tree.structure(self._template):
            raise DataError("covariates must have the same structure as covariate_template.")

        def flatten_array(array: Any, template: Any) -> Any:
            shape = (*batch_shape, *template.shape)
            if array.shape not in (shape, template.shape):
                hint = (
                    f"Give one entry for each row, of shape {shape} in all, or one of shape "
                    f"{template.shape} for all rows."
                    if batch_shape
                    else f"obs is a single row, so give one entry, of shape {shape}."
                )
                raise DataError(f"covariates has shape {array.shape}. {hint}")
            xp = array.__array_namespace__()
            rows = xp.broadcast_to(array, shape).reshape(int(np.prod(batch_shape)), *template.shape)
            concrete_rows = get_concrete_value(rows)
            if concrete_rows is not None and not np.isfinite(concrete_rows).all():
                row_index = np.argwhere(~np.isfinite(concrete_rows))[0, 0]
                raise DataError(
                    f"covariates has a missing or infinite value in row {row_index}. Remove or "
                    "impute it."
                )
            return rows

        return jax.tree.map(flatten_array, arrays, self._template)

    def compute_log_likelihood(
        self,
        params: Any,
        covariates: Any,
        rows: Any,
        censored_mask: Any,
        max_bounded_leaves: int,
        query: ProbabilityQuery | None,
    ) -> Array:
        """Return `ModelProgram.compute_log_likelihood`, with each of `rows` at its `covariates`."""
        params = convert_parameters(params, self._parameter_template)
        log_likelihoods = self._evaluate_rows(
            params, (covariates, rows, censored_mask), query, max_bounded_leaves=max_bounded_leaves
        )
        concrete_values = get_concrete_value(log_likelihoods)
        if concrete_values is None or not np.isnan(concrete_values).any():
            return log_likelihoods
        row_index = _find_first_nan_row(concrete_values)
        row_params = params, jax.tree.map(lambda x: x[row_index], covariates)
        try:
            accuracy_error = self.row_program.diagnose_failure(
                row_params, rows, censored_mask, query, concrete_values, has_covariates=True
            )
        except ModelError as error:
            raise ModelError(f"At the covariates of row {row_index}: {error}") from None
        raise accuracy_error

    def sample_times(self, key: Array, row_count: int, params: Any, covariates: Any) -> Array:
        """Return event times of shape (leaves, `row_count`), each row at its `covariates`.

        They are drawn with the PRNG `key`, from the model at `params`.
        """
        program = self.row_program
        if row_count == 0:
            return jnp.zeros((program.structure.reader.leaf_count, 0))
        params = convert_parameters(params, self._parameter_template)

        def select_inputs(index: int) -> tuple[Any, Any]:
            return params, jax.tree.map(lambda x: x[index], covariates)

        if program.sampler.is_dependence_constant(select_inputs(0), (None, 0)):
            cumhaz = program.sampler.sample_cumhaz(key, row_count, select_inputs(0))
            times = self._invert_margins(params, covariates, cumhaz)
        else:
            times = self._sample_rows(params, covariates, jax.random.split(key, row_count))
        concrete_times = get_concrete_value(times)
        if concrete_times is None or not np.isnan(concrete_times).any():
            return times.T
        row_index = _find_first_nan_row(concrete_times)
        try:
            program.sample_times(key, 1, select_inputs(row_index))
        except ModelError as error:
            raise ModelError(f"At the covariates of row {row_index}: {error}") from None
        raise ModelError(f"Row {row_index} cannot be sampled accurately at its covariates.")

    def _evaluate_row(
        self, params: Any, row_inputs: Any, query: ProbabilityQuery | None, max_bounded_leaves: int
    ) -> Array:
        """Return the result at `params` for one row's (covariates, observations, censored mask)."""
        covariates, *row_and_mask = row_inputs
        rows, censored_mask = jax.tree.map(lambda x: x[None], row_and_mask)
        return self.row_program.compute_log_likelihood(
            (params, covariates), rows, censored_mask, max_bounded_leaves, query
        )[0]

    def _trace_log_likelihood(
        self, params: Any, row_inputs: Any, query: ProbabilityQuery | None, max_bounded_leaves: int
    ) -> Array:
        """Return `_evaluate_row` for each row of `row_inputs`, evaluated in blocks."""
        query_count = 1 if query is None else len(query.leaf_indices)
        elements_per_row = self.row_program.structure.reader.leaf_count * max(query_count, 1)
        return lax.map(
            lambda inputs: self._evaluate_row(params, inputs, query, max_bounded_leaves),
            row_inputs,
            batch_size=max(_ELEMENTS_PER_BLOCK // elements_per_row, 1),
        )

    def _trace_margin_inversion(self, params: Any, covariates: Any, cumhaz: Array) -> Array:
        """Return times of shape (rows, leaves), from `cumhaz` of shape (leaves, rows)."""
        invert_rows = jax.vmap(self.row_program.sampler.invert_margins, ((None, 0), 1))
        return invert_rows((params, covariates), cumhaz[..., None])[..., 0]

    def _trace_row_sampler(self, params: Any, covariates: Any, keys: Array) -> Array:
        """Return times of shape (rows, leaves), each row drawn with its own one of `keys`."""
        return jax.vmap(lambda key, x: self.row_program.sample_times(key, 1, (params, x))[:, 0])(
            keys, covariates
        )


def _find_first_nan_row(results: np.ndarray) -> int:
    """Return the index along the first axis of the first NaN in `results`."""
    return int(np.argwhere(np.isnan(results))[0, 0])


def _convert_to_arrays(covariates: Any) -> Any:
    """Return `covariates`, an array-like or a dictionary of them, as float arrays."""
    if isinstance(covariates, dict):
        return {name: _convert_to_arrays(values) for name, values in covariates.items()}
    try:
        return as_array(covariates).astype(float)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"covariates must be numeric. Code factors as indicators. {error}"
        ) from None
