"""Each row's log-likelihood given its Gaussian effects, which shift one linear predictor.

This is all that JAX computes when these effects are fitted. One kernel therefore serves any number
of effects, nodes and levels. The sums over clusters use SciPy's sparse and NumPy's dense matrix
products, at which XLA is slow.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse import csr_array

from atrisk.compilation.runtime import jit
from atrisk.core.records import Records
from atrisk.models.parametric.batches import BatchParameters, IndependentLikelihood
from atrisk.models.parametric.families import RegressionFamily

# The nodes of a row are evaluated in tiles, which share the work that depends only on the row.
_NODES_PER_TILE = 8


class GaussianKernelSignature(NamedTuple):
    """The static (compile-time) arguments of the JIT-compiled row log-likelihood function."""

    row_likelihood: IndependentLikelihood
    predictor_index: int | None  # of the predictor that the effects shift; None for the log hazard
    is_selection: bool = False


def _compute_log_likelihoods(
    signature: GaussianKernelSignature, family: RegressionFamily, inputs: Any, records: Records
) -> Array:
    """Return the log probability of each row's event time interval in `records`, under `family`.

    `inputs` lists the family's linear predictors, and then a log hazard offset if
    `signature.predictor_index` is None.
    """
    log_hazard_shift = inputs[-1] if signature.predictor_index is None else None
    predictors = inputs[: 1 + len(family.parameters)]
    margin = BatchParameters(family, predictors, ()).build_margin(None, log_hazard_shift)
    return signature.row_likelihood.compute_row_log_probabilities(
        margin, records, signature.is_selection
    )


def _compute_loglik_derivatives(
    signature: GaussianKernelSignature, family: RegressionFamily, inputs: Any, records: Records
) -> tuple[Array, Array, Array]:
    """Return each row's log-likelihood, and its gradient and Hessian in the predictors `inputs`.

    `records` holds the rows' event time intervals, `family` their distribution, and `signature` the
    static options. The derivative axes come first. Both passes use forward mode, as XLA's reverse
    pass is five times slower for some families.
    """

    def differentiate(function: Callable[[Any], Any], inputs: Any) -> Any:
        def differentiate_along(direction: Array) -> Any:
            tangents = [jnp.full_like(x, step) for x, step in zip(inputs, direction, strict=True)]
            return jax.jvp(function, (inputs,), (tangents,))

        return jax.vmap(differentiate_along, out_axes=(None, 0))(jnp.eye(len(inputs)))

    compute_logliks = partial(_compute_log_likelihoods, signature, family, records=records)
    (logliks, gradients), (_, hessians) = differentiate(
        partial(differentiate, compute_logliks), inputs
    )
    return logliks, gradients, hessians


_loglik_kernel = jit(_compute_log_likelihoods, static_argnums=0)
_derivative_kernel = jit(_compute_loglik_derivatives, static_argnums=0)


class ConditionalLikelihood(NamedTuple):
    """The likelihood of a batch of data rows, given their standard normal random effects.

    Rows are sorted by unit (innermost group), and units by cluster. With one cluster level, a unit
    is a cluster. With two, the last random effect belongs to the unit and the first to its cluster.
    """

    signature: GaussianKernelSignature
    family: RegressionFamily
    inputs: np.ndarray  # (inputs, rows): the family's predictors, then any log hazard shift
    loadings: np.ndarray  # (effects, rows): the shift that a standardised effect of 1 causes
    records: Records
    row_unit_indices: np.ndarray  # the unit index of each row
    unit_cluster_indices: np.ndarray  # the cluster index of each unit
    is_nested: bool

    @property
    def shifted_input_index(self) -> int:
        """The index in `inputs` of the linear predictor to which the random effects are added."""
        predictor_index = self.signature.predictor_index
        return len(self.inputs) - 1 if predictor_index is None else predictor_index

    def select_clusters(self, clusters: np.ndarray) -> tuple[ConditionalLikelihood, np.ndarray]:
        """Return this likelihood restricted to `clusters`, and the indices of the rows it keeps.

        `clusters` holds sorted cluster indices.
        """
        is_cluster_in_subset = np.zeros(self.unit_cluster_indices[-1] + 1, bool)
        is_cluster_in_subset[clusters] = True
        is_group_in_subset = is_cluster_in_subset[self.unit_cluster_indices]
        rows = np.flatnonzero(is_group_in_subset[self.row_unit_indices])
        subset_likelihood = self._replace(
            inputs=self.inputs[:, rows],
            loadings=self.loadings[:, rows],
            records=_take_records(self.records, rows),
            row_unit_indices=(is_group_in_subset.cumsum() - 1)[self.row_unit_indices[rows]],
            unit_cluster_indices=(is_cluster_in_subset.cumsum() - 1)[
                self.unit_cluster_indices[is_group_in_subset]
            ],
        )
        return subset_likelihood, rows

    def evaluate_nodes(
        self, shift_coefficients: np.ndarray, nodes: np.ndarray, with_derivatives: bool
    ) -> Iterator[tuple[slice, Any]]:
        """Yield slices of rows, with their log-likelihoods at each quadrature node in `nodes`.

        The random effects add `shift_coefficients @ nodes` to a linear predictor. The
        log-likelihoods have shape (rows, nodes). If `with_derivatives`, they are in a tuple with
        the gradients and Hessians in `inputs`, which have one and two more leading axes.
        """
        kernel = _derivative_kernel if with_derivatives else _loglik_kernel
        effect_predictor_index = self.shifted_input_index
        node_count = nodes.shape[1]
        tile_size = _NODES_PER_TILE if len(nodes) > 1 else 1
        tiles_per_row = -(-node_count // tile_size)
        tiles_per_call = self._kernel_size // _NODES_PER_TILE
        rows_per_call = tiles_per_call // tiles_per_row
        padded_nodes = nodes[:, np.minimum(np.arange(tiles_per_row * tile_size), node_count - 1)]
        tile_row_offsets = np.arange(tiles_per_call)[:, None] // tiles_per_row
        for first_row in range(0, len(shift_coefficients), rows_per_call):
            rows = slice(first_row, first_row + rows_per_call)
            predictor_shifts = shift_coefficients[rows] @ padded_nodes
            tile_rows = first_row + np.minimum(tile_row_offsets, len(predictor_shifts) - 1)
            inputs = [input_values.take(tile_rows) for input_values in self.inputs]
            inputs[effect_predictor_index] = inputs[effect_predictor_index].repeat(tile_size, 1)
            inputs[effect_predictor_index][: len(predictor_shifts) * tiles_per_row] += (
                predictor_shifts.reshape(-1, tile_size)
            )
            records = _take_records(self.records, tile_rows)
            outputs = kernel(self.signature, self.family, inputs, records)
            untile_output = partial(
                _untile_output, padded_shape=predictor_shifts.shape, node_count=node_count
            )
            yield rows, jax.tree.map(untile_output, outputs)

    @property
    def _kernel_size(self) -> int:
        """The (row, quadrature node) pairs per compiled call, chosen to fit in the CPU cache."""
        return max(2**17 // max(len(self.inputs), 2) ** 2, 2**11)

    @property
    def node_batch_size(self) -> int:
        """The number of quadrature nodes to pass to `evaluate_nodes` at once."""
        tile_count = max(2**18 // self.inputs.size // _NODES_PER_TILE, 3)
        return min(tile_count * _NODES_PER_TILE, self._kernel_size // 8)


def _take_records(records: Records, rows: np.ndarray) -> Records:
    return Records(*(times if times is None else times.take(rows) for times in records))


def _untile_output(output: Array, padded_shape: tuple[int, ...], node_count: int) -> np.ndarray:
    """Reshape `output` from (..., tiles, tile size) to (..., rows, `node_count`).

    A tile is a fixed-size block of one row's quadrature nodes. `padded_shape` is (rows, nodes
    including padding), and the padding is dropped.
    """
    leading_shape = output.shape[:-2]
    flat_output = np.asarray(output).reshape(*leading_shape, -1)
    unpadded_output = flat_output[..., : padded_shape[0] * padded_shape[1]]
    return unpadded_output.reshape(*leading_shape, *padded_shape)[..., :node_count]


def find_run_starts(codes: np.ndarray) -> np.ndarray:
    """Return the index at which each run of equal, non-negative `codes` begins."""
    return np.flatnonzero(np.diff(codes, prepend=-1))


def build_summation_matrix(codes: np.ndarray) -> csr_array:
    """Return the sparse matrix M such that M @ x sums x by group, for sorted group `codes`."""
    group_start_offsets = np.append(find_run_starts(codes), len(codes))
    return csr_array((np.ones(len(codes)), np.arange(len(codes)), group_start_offsets))
