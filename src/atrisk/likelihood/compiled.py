"""`compile_model` and `CompiledModel`: a model function as a differentiable log-likelihood."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from atrisk.compilation.runtime import apply_jax_scope_to_methods, jax_scope
from atrisk.copulas import Node
from atrisk.errors import DataError, ModelError, get_choice
from atrisk.frailties import Cluster
from atrisk.likelihood.flat_parameters import FlatParameters, is_layout_ambiguous
from atrisk.likelihood.leaves import CellReference, Leaf
from atrisk.likelihood.model_structure import count_elements
from atrisk.likelihood.probability_queries import (
    ProbabilityQuery,
    condition_on_previous_leaves,
    left_censor_all_leaves,
    right_censor_all_leaves,
    right_censor_leaf,
)
from atrisk.likelihood.program import ModelProgram
from atrisk.likelihood.row_covariates import CovariateProgram
from atrisk.likelihood.tree_graph import Vertex, build_networkx_graph, list_vertices, plot_tree
from atrisk.numerics.nan_masking import mask_invalid
from atrisk.numerics.stacking import as_array, get_concrete_value

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_RESULT_SIZE = 50_000_000  # elements in one sample, prediction or Rosenblatt transform


def compile_model(
    model: Callable[..., Node | Cluster | Leaf],
    *,
    template: Any,
    survival: bool = False,
    covariate_template: Any = None,
    method: str = "auto",
    with_censored_mask: bool = False,
    log_jet: bool | None = None,
    ils_method: str | None = None,
    ils_params: dict[str, Any] | None = None,
) -> CompiledModel:
    """Compile a model function to a log-likelihood that JAX can differentiate.

    Args:
        model: A function `model(params, obs)` that returns a tree of copulas, or a frailty, over
            `marginal` leaves.
        template: An array or pytree with the structure and shapes of `params`. Its values are
            not used.
        survival: Whether the copulas apply to survival functions, and not to distribution
            functions. A frailty always applies to survival functions.
        covariate_template: An array, or a dictionary of arrays, with the shape of one row's
            covariates. If it is given, the function is `model(params, obs, covariates)`.
        method: Ignored; accepted for compatibility with acopula.
        with_censored_mask: Ignored; accepted for compatibility with acopula.
        log_jet: A numerical option of acopula, which raises an error that says to delete it.
        ils_method: As `log_jet`.
        ils_params: As `log_jet`.

    Returns:
        The compiled model, with methods for likelihoods, predictions and samples.

    Raises:
        ModelError: If `model` does not return a valid tree, or the tree exceeds a size limit.
    """
    _reject_acopula_options(log_jet=log_jet, ils_method=ils_method, ils_params=ils_params)
    return CompiledModel(model, template, survival, covariate_template)


@apply_jax_scope_to_methods
class CompiledModel:
    """A multivariate distribution of event times, as returned by `compile_model`.

    In every method, `obs` is one row, or a batch of rows along its leading axes, and `params` has
    the structure of the template. Under `jax.jit` or `jax.vmap`, a value that is invalid or cannot
    be computed accurately does not raise: it is NaN, and so are its derivatives. `covariates`
    is required if the model has a `covariate_template`. It has the batch shape of `obs` followed by
    the shape of that template, or only the latter if all rows share it.

    Attributes:
        model: The model function.
        survival: Whether the dependence structure applies to survival functions.
    """

    @jax_scope
    def __init__(
        self,
        model: Callable[..., Node | Cluster | Leaf],
        template: Any,
        survival: bool,
        covariate_template: Any = None,
    ) -> None:
        self._covariate_program = None
        if covariate_template is None:
            self._program = ModelProgram(model, template, survival)
            self._template, self._covariate_template = self._program.structure.template, None
        else:
            self._covariate_program = CovariateProgram(
                model, template, covariate_template, survival
            )
            self._program = self._covariate_program.row_program
            self._template, self._covariate_template = self._program.structure.template
        self.model = model
        self.survival = self._program.structure.survival
        self._reader = self._program.structure.reader
        cell_count = math.prod(map(int, self._reader.row_shape))
        self._row_size = max(cell_count, self._reader.leaf_count)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the model function and its template. Unpickling traces the function again."""
        return CompiledModel, (self.model, self._template, self.survival, self._covariate_template)

    def eval(
        self,
        obs: ArrayLike,
        params: Any,
        *,
        censored_mask: ArrayLike | None = None,
        covariates: Any = None,
    ) -> Array:
        """Return the log-likelihood of each row of `obs`.

        Args:
            obs: One row, or a batch of rows along the leading axes.
            params: The model parameters.
            censored_mask: True for right-censored times. It has the shape of `obs`, or of one row.
            covariates: Each row's covariates, if the model has them.

        Returns:
            An array with the batch shape of `obs`.

        Raises:
            DataError: If `obs` or `censored_mask` has a wrong shape or an invalid value.
            ModelError: If `params` is invalid, or a value cannot be computed accurately.
        """
        rows, flat_censored_mask, batch_shape = self._reader.flatten_batch(obs, censored_mask)
        max_bounded_leaves = self._program.count_max_bounded_leaves(rows, flat_censored_mask)
        log_likelihoods = self._evaluate(
            params,
            self._read_covariates(covariates, batch_shape),
            rows,
            flat_censored_mask,
            max_bounded_leaves,
        )
        return log_likelihoods.reshape(batch_shape)

    def log_survival(self, obs: ArrayLike, params: Any, *, covariates: Any = None) -> Array:
        """Return the log joint survival function, log P(T > t for every leaf).

        Args:
            obs: The times t: one row, or a batch of rows along the leading axes.
            params: The model parameters.
            covariates: Each row's covariates, if the model has them.

        Returns:
            An array with the batch shape of `obs`.

        Raises:
            DataError: If `obs` has a wrong shape or an invalid value.
            ModelError: If `params` is invalid, or a value cannot be computed accurately.
        """
        return self._compute_log_orthant_probability(obs, params, covariates, is_upper_orthant=True)

    def log_cdf(self, obs: ArrayLike, params: Any, *, covariates: Any = None) -> Array:
        """Return the log joint distribution function, log P(T <= t for every leaf).

        Args:
            obs: The times t: one row, or a batch of rows along the leading axes.
            params: The model parameters.
            covariates: Each row's covariates, if the model has them.

        Returns:
            An array with the batch shape of `obs`.

        Raises:
            DataError: If `obs` has a wrong shape or an invalid value.
            ModelError: If `params` is invalid, or a value cannot be computed accurately.
        """
        return self._compute_log_orthant_probability(
            obs, params, covariates, is_upper_orthant=False
        )

    def predict(
        self,
        obs: ArrayLike,
        params: Any,
        *,
        member: int | tuple[int, ...],
        times: ArrayLike,
        given: ArrayLike = -np.inf,
        censored_mask: ArrayLike | None = None,
        covariates: Any = None,
    ) -> Array:
        """Return one leaf's conditional survival, P(T > time | T > `given`, other leaves' data).

        Args:
            obs: One row, or a batch of rows along the leading axes.
            params: The model parameters.
            member: The index in a row of `obs` of the leaf T. Its observed time is not used.
            times: The times at which to predict.
            given: A scalar time to which T is known to have survived.
            censored_mask: True for right-censored times. It has the shape of `obs`, or of one row.
            covariates: Each row's covariates, if the model has them.

        Returns:
            Probabilities, with the batch shape of `obs` followed by the shape of `times`.

        Raises:
            DataError: If `obs`, `censored_mask`, `times` or `given` is invalid.
            ModelError: If `params` or `member` is invalid, the result exceeds the size limit, or
                a value cannot be computed accurately.
        """
        rows, flat_censored_mask, batch_shape = self._reader.flatten_batch(obs, censored_mask)
        time_count = count_elements(times)
        _validate_result_size(max(len(rows), 1), time_count, "predict", "pass fewer rows or times")
        times = as_array(times).astype(float)
        given = as_array(given).astype(float)
        if given.ndim or any(
            values is not None and not (values < np.inf).all()
            for values in (get_concrete_value(times), get_concrete_value(given))
        ):
            raise DataError("times must be finite, and given must be a finite scalar.")
        censoring_times = jnp.append(given, jnp.maximum(times, given))
        leaf_index = self._reader.get_leaf_index(CellReference()[member])
        leaf_indices = np.full(len(censoring_times), leaf_index)
        query = ProbabilityQuery(right_censor_leaf, leaf_indices, censoring_times)
        max_bounded_leaves = self._program.count_max_bounded_leaves(rows, flat_censored_mask)
        if not self.survival:
            max_bounded_leaves += 1  # the right-censored leaf is bounded on both sides
        log_probabilities = self._evaluate(
            params,
            self._read_covariates(covariates, batch_shape),
            rows,
            flat_censored_mask,
            max_bounded_leaves,
            query,
        )
        log_conditional_survival = log_probabilities[:, 1:] - log_probabilities[:, :1]
        return jnp.exp(log_conditional_survival).reshape(batch_shape + times.shape)

    def rosenblatt(self, obs: ArrayLike, params: Any, *, covariates: Any = None) -> Array:
        """Return each leaf's distribution function at its time, given the leaves before it.

        This is the Rosenblatt transform. Under the model, its values are independent and uniform.

        Args:
            obs: Exact times: one row, or a batch of rows along the leading axes.
            params: The model parameters.
            covariates: Each row's covariates, if the model has them.

        Returns:
            The transformed values, in the cells of `obs` that hold the times.

        Raises:
            DataError: If a record is censored, left-truncated or invalid.
            ModelError: If `params` is invalid, the result exceeds the size limit, or a value
                cannot be computed accurately.
        """
        rows, _, batch_shape = self._reader.flatten_batch(obs, None)
        _validate_result_size(len(rows), self._row_size, "rosenblatt", "pass fewer rows")
        records = self._reader.read_records(jnp.moveaxis(rows, 0, -1), None)
        is_censored_or_truncated = records.lower < records.upper
        if records.entry is not None:
            is_censored_or_truncated = is_censored_or_truncated | (records.entry != 0)
        is_row_censored_or_truncated = is_censored_or_truncated.any(0)
        if np.any(get_concrete_value(is_row_censored_or_truncated)):
            raise DataError("The Rosenblatt transform needs exact times, and no delayed entry.")

        # The first leaf_count pairs of the query give the numerators, the rest the denominators.
        leaf_count = self._reader.leaf_count
        leaf_indices = np.tile(np.arange(leaf_count), 2)
        censoring_directions = np.repeat([1.0 if self.survival else -1.0, 0.0], leaf_count)
        query = ProbabilityQuery(condition_on_previous_leaves, leaf_indices, censoring_directions)
        log_probabilities = self._evaluate(
            params, self._read_covariates(covariates, batch_shape), rows, None, 0, query
        )
        log_conditional_probabilities = (
            log_probabilities[:, :leaf_count] - log_probabilities[:, leaf_count:]
        )
        log_conditional_probabilities = mask_invalid(
            ~is_row_censored_or_truncated[:, None], jnp.minimum(log_conditional_probabilities, 0.0)
        )
        probabilities = (
            -jnp.expm1(log_conditional_probabilities)
            if self.survival
            else jnp.exp(log_conditional_probabilities)
        )
        transformed_rows = self._reader.to_observations(probabilities)
        return transformed_rows.reshape(batch_shape + transformed_rows.shape[1:])

    def sample(
        self,
        key: Array,
        n: int,
        params: Any,
        *,
        method: str = "rosenblatt",
        covariates: Any = None,
        post_widder_k: int | None = None,
        max_cdf_x: float | None = None,
    ) -> Array:
        """Draw `n` rows of exact event times, with no censoring and no delayed entry.

        Args:
            key: A JAX PRNG key.
            n: The number of rows.
            params: The model parameters.
            method: "rosenblatt" or "marshall_olkin", for compatibility with acopula. Both give
                the same sample.
            covariates: Each row's covariates, if the model has them.
            post_widder_k: A numerical option of acopula, which raises an error that says to
                delete it.
            max_cdf_x: As `post_widder_k`.

        Returns:
            `n` rows in the layout of `obs`. Cells for entry times and censoring flags hold 0.

        Raises:
            ModelError: If `key`, `n`, `params` or `method` is invalid, the result exceeds the
                size limit, or the model cannot be sampled accurately.
        """
        _reject_acopula_options(post_widder_k=post_widder_k, max_cdf_x=max_cdf_x)
        get_choice("method", method, dict.fromkeys(["marshall_olkin", "rosenblatt"]))
        if not isinstance(key, Array | np.ndarray):
            raise ModelError(
                f"key must be a JAX PRNG key, such as jax.random.key(0), not {key!r}. Call "
                "sample(key, n, params)."
            )
        if not isinstance(n, int | np.integer) or n < 0:
            raise ModelError(
                f"n must be a nonnegative integer, not {n!r}. Call sample(key, n, params)."
            )
        _validate_result_size(max(int(n), 1), self._row_size, "sample", "use a smaller n")
        row_covariates = self._read_covariates(covariates, (int(n),))
        if self._covariate_program is None:
            times = self._program.sample_times(key, int(n), params)
        else:
            times = self._covariate_program.sample_times(key, int(n), params, row_covariates)
        return self._reader.to_observations(times.T)

    def flatten(self, params: Any) -> Array | FlatParameters:
        """Concatenate the parameters into the vector that `ll_fn` takes.

        Args:
            params: The model parameters.

        Returns:
            A float vector, in the order of the pytree leaves of `params`. If acopula would read
            that vector differently, it is wrapped in an object that records its origin, and
            supports arithmetic, indexing and JAX transformations.
        """
        flat = ravel_pytree(params)[0].astype(float)
        return FlatParameters(flat) if self._is_layout_ambiguous else flat

    def unflatten(self, flat: ArrayLike | FlatParameters) -> Any:
        """Convert a parameter vector to the structure of the template.

        Args:
            flat: A vector in the order of `flatten`.

        Returns:
            The model parameters.

        Raises:
            ModelError: If `flat` has the wrong shape.
        """
        vector = flat.values if isinstance(flat, FlatParameters) else flat
        flat_template, unflatten = ravel_pytree(self._template)
        if np.shape(vector) != flat_template.shape:
            raise ModelError(
                f"flat must have shape {flat_template.shape}, as flatten(params) does, not "
                f"{np.shape(vector)}."
            )
        return unflatten(jnp.asarray(vector, float))

    def ll_fn(
        self,
        obs: ArrayLike,
        flat: ArrayLike | FlatParameters,
        censored_mask: ArrayLike | None = None,
        *,
        covariates: Any = None,
    ) -> Array:
        """Return the log-likelihood of each row of `obs`, at a flattened parameter vector.

        Args:
            obs: One row, or a batch of rows along the leading axes.
            flat: The parameter vector, as returned by `flatten`. Another vector is accepted only
                if acopula's layout cannot be confused with that of `flatten`.
            censored_mask: True for right-censored times. It has the shape of `obs`, or of one row.
            covariates: Each row's covariates, if the model has them.

        Returns:
            An array with the batch shape of `obs`.

        Raises:
            DataError: If `obs` or `censored_mask` has a wrong shape or an invalid value.
            ModelError: If `flat` is invalid, or a value cannot be computed accurately.
        """
        params = self.unflatten(flat)
        if self._is_layout_ambiguous and not isinstance(flat, FlatParameters):
            raise ModelError(
                "flat did not come from flatten(params), and its layout is ambiguous. acopula "
                "reads it as the arguments of each copula, in the order in which the model creates "
                "them. atrisk reads it as params in pytree order, with dictionary keys sorted. "
                "Call eval(obs, params), or eval(obs, unflatten(flat)) for the pytree order."
            )
        return self.eval(obs, params, censored_mask=censored_mask, covariates=covariates)

    def as_networkx(self, include_leaves: bool = True) -> Any:
        """Return the model tree as a directed graph, with edges from parents to children.

        Args:
            include_leaves: Whether the leaves are nodes of the graph.

        Returns:
            A `networkx.DiGraph`. Each node has a `label`, and a `kind` of "copula", "frailty" or
            "leaf".

        Raises:
            ImportError: If networkx is not installed.
        """
        return build_networkx_graph(self._list_vertices(include_leaves))

    def visualize(
        self,
        *,
        include_leaves: bool = True,
        layout: str = "hierarchical",
        with_labels: bool = True,
        ax: Axes | None = None,
    ) -> tuple[Figure, Axes]:
        """Plot the model tree with matplotlib.

        Args:
            include_leaves: Whether to plot the leaves.
            layout: Must be "hierarchical".
            with_labels: Whether to label nodes with their family, and leaves with their cell.
            ax: The axes to plot on. By default a new figure is created.

        Returns:
            The figure and the axes.

        Raises:
            ImportError: If matplotlib is not installed.
            ModelError: If `layout` is not "hierarchical".
        """
        return plot_tree(self._list_vertices(include_leaves), layout, with_labels, ax)

    @cached_property
    def _is_layout_ambiguous(self) -> bool:
        """Whether acopula would give the vector of `flatten` a different meaning."""
        return self._covariate_program is None and is_layout_ambiguous(
            self._program.structure.call_model, self._template
        )

    def _read_covariates(self, covariates: Any, batch_shape: tuple[int, ...]) -> Any:
        """Return the `covariates` of a batch of `batch_shape` with one batch axis, or None."""
        if self._covariate_program is not None:
            return self._covariate_program.flatten_batch(covariates, batch_shape)
        if covariates is not None:
            raise ModelError("covariates= requires compile_model(..., covariate_template=...).")
        return None

    def _evaluate(
        self,
        params: Any,
        covariates: Any,
        rows: Any,
        censored_mask: Any,
        max_bounded_leaves: int,
        query: ProbabilityQuery | None = None,
    ) -> Array:
        """Return `ModelProgram.compute_log_likelihood`, with each of `rows` at its `covariates`.

        Inside a NumPyro model, the result is NaN where `params` would raise a `ModelError`.
        """
        arguments = rows, censored_mask, max_bounded_leaves, query
        try:
            if self._covariate_program is None:
                return self._program.compute_log_likelihood(params, *arguments)
            return self._covariate_program.compute_log_likelihood(params, covariates, *arguments)
        except ModelError:
            # NumPyro tries random initial values outside jit, and redraws those that give NaN.
            is_sampling = getattr(sys.modules.get("numpyro.primitives"), "_PYRO_STACK", None)
            if not is_sampling or count_elements(params) != count_elements(self._template):
                raise
        shape = (len(rows),) if query is None else (len(rows), len(query.leaf_indices))
        return mask_invalid(False, jnp.full(shape, ravel_pytree(params)[0].sum()))

    def _compute_log_orthant_probability(
        self, obs: ArrayLike, params: Any, covariates: Any, is_upper_orthant: bool
    ) -> Array:
        """Return the joint log probability that all events occur after, or by, the times in `obs`.

        This is `log_survival` at `params` if `is_upper_orthant`, and otherwise `log_cdf`.
        """
        rows, _, batch_shape = self._reader.flatten_batch(obs, None)
        censor_all_leaves = right_censor_all_leaves if is_upper_orthant else left_censor_all_leaves
        query = ProbabilityQuery(censor_all_leaves, np.zeros(1), np.zeros(1))
        max_bounded_leaves = 0 if is_upper_orthant == self.survival else self._reader.leaf_count
        log_probabilities = self._evaluate(
            params,
            self._read_covariates(covariates, batch_shape),
            rows,
            None,
            max_bounded_leaves,
            query,
        )
        return log_probabilities.reshape(batch_shape)

    def _list_vertices(self, include_leaves: bool) -> list[Vertex]:
        structure = self._program.structure
        return list_vertices(structure.call_model(structure.template), include_leaves)


def _validate_result_size(row_count: int, row_size: int, method_name: str, hint: str) -> None:
    """Raise if `row_count` rows of `row_size` elements exceed `MAX_RESULT_SIZE` in total.

    The error message names the calling method, `method_name`, and includes `hint`.
    """
    if row_count * row_size > MAX_RESULT_SIZE:
        raise ModelError(
            f"{method_name} would return {row_count:,} rows of {row_size:,} elements, and the "
            f"limit is {MAX_RESULT_SIZE:,} elements. In each call, {hint}."
        )


def _reject_acopula_options(**options: Any) -> None:
    """Raise `ModelError` if any of `options`, which are numerical options of acopula, is set."""
    if names := [f"{name}=" for name, value in options.items() if value is not None]:
        raise ModelError(
            f"Delete {' and '.join(names)} from this call. atrisk has none of acopula's numerical "
            "options: it chooses the method for each row, and checks the result's accuracy."
        )
