"""The sampler of a compiled model, which uses frailties where they are known.

Frailties are drawn in NumPy, through a callback under `jit` or `vmap`, so a key gives the same
sample with or without a transformation. Derivatives use implicit reparameterisation (Figurnov,
Mohamed and Mnih 2018): they hold each draw's conditional distribution function fixed.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from atrisk.compilation.runtime import jit
from atrisk.copulas import Family
from atrisk.copulas.decomposition import is_decomposable
from atrisk.errors import ModelError
from atrisk.frailties import Frailty
from atrisk.likelihood.error_reporting import validate_model_parameters
from atrisk.likelihood.frailty_sampling import TreeTopology, list_nodes, sample_tree_cumhaz
from atrisk.likelihood.leaves import Leaf
from atrisk.likelihood.nested_copula import NestedCopulaEvaluator
from atrisk.likelihood.sampling import (
    compute_conditional_cumhaz,
    invert_margins,
    sample_cumulative_hazards_in_blocks,
)
from atrisk.likelihood.tree_batching import IndexedNode
from atrisk.numerics.continuous_variates import sample_log_exponential
from atrisk.numerics.nan_masking import is_any_in_batch
from atrisk.numerics.stacking import get_concrete_value

type TreeBuilder = Callable[[Any], tuple[Any, list[Leaf]]]


class ModelSampler:
    """A sampler of the model whose dependence structure and leaves are `build_tree(params)`.

    `template` has the structure of `params`. `survival` is whether the dependence structure
    applies to survival functions.

    Attributes:
        invert_margins: Maps `params` and a result of `sample_cumhaz` to event times.
    """

    _leaf_count: int
    _topology: TreeTopology | None  # None for a shared frailty
    _has_known_families: bool
    _may_need_inversion: bool  # whether some valid parameters have no known frailties

    def __init__(self, build_tree: TreeBuilder, template: Any, survival: bool) -> None:
        self._build_tree = build_tree
        self._survival = survival
        self._read_dependence = jit(self._trace_dependence, returns_numpy=True)
        self._sample_by_inversion = jit(self._trace_inversion)
        self.invert_margins = jit(self._trace_margin_inversion)
        self._reparameterise = jit(self._trace_reparameterisation)

        def store_model_structure(params: Any) -> None:
            dependence, leaves = build_tree(params)
            self._leaf_count = len(leaves)
            self._topology, self._has_known_families, self._may_need_inversion = None, True, False
            if isinstance(dependence, IndexedNode):
                copulas = [node.copula for node in list_nodes(dependence)]
                self._topology = TreeTopology.from_tree(dependence)
                self._has_known_families = all(map(is_decomposable, copulas))
                self._may_need_inversion = not _always_has_frailties(copulas, len(leaves))

        jax.eval_shape(store_model_structure, template)

    def sample_times(self, key: Array, row_count: int, params: Any) -> Array:
        """Return event times of shape (leaves, `row_count`), drawn with the PRNG `key`.

        Outside `jit` and `vmap`, invalid `params` or an inaccurate sample raise `ModelError`.
        """
        if row_count == 0:
            return jnp.zeros((self._leaf_count, 0))
        times = self.invert_margins(params, self.sample_cumhaz(key, row_count, params))
        concrete_times = get_concrete_value(times)
        if concrete_times is not None and np.isnan(concrete_times).any():
            self._validate_parameters(params)
            raise ModelError(
                "The model cannot be sampled accurately. Its generator loses precision at these "
                "parameters, or a margin's distribution function cannot be inverted."
            )
        return times

    def sample_cumhaz(self, key: Array, row_count: int, params: Any) -> Array:
        """Return each leaf's cumulative hazard at its event, of shape (leaves, `row_count`).

        They are drawn with the PRNG `key` at `params`, and are NaN if those are invalid.
        """
        if not self._has_known_families:
            return self._invert_copula(key, row_count, params)

        @jax.custom_jvp
        def draw(params: Any, key: Array) -> Array:
            return self._draw_through_frailties(key, row_count, params)

        @draw.defjvp
        def differentiate_draws(primals: Any, tangents: Any) -> tuple[Array, Array]:
            draws = draw(*primals)
            reparameterise = partial(self._reparameterise, draws=lax.stop_gradient(draws))
            return draws, jax.jvp(reparameterise, primals[:1], tangents[:1])[1]

        if _is_traced(params):
            draws = draw(params, key)
        else:
            draws = self._draw_through_frailties(key, row_count, params)
        return draws if self._topology else _divide_by_frailties(draws)

    def is_dependence_constant(self, params: Any, varying_axes: Any) -> bool:
        """Return whether the dependence is built in, and ignores the varying parts of `params`.

        `varying_axes` is a prefix of the pytree `params`, with 0 for those parts, or else None.
        """
        if not self._has_known_families:
            return False
        batched_params = jax.tree.map(
            lambda axis, part: part if axis is None else jax.tree.map(lambda x: x[None], part),
            varying_axes,
            params,
            is_leaf=lambda axis: axis is None,
        )
        try:
            jax.eval_shape(jax.vmap(self._trace_dependence, (varying_axes,), None), batched_params)
        except ValueError:  # an output is batched
            return False
        return True

    def _draw_through_frailties(self, key: Array, row_count: int, params: Any) -> Array:
        """Return the result of `_draw_in_numpy` for `key`, `row_count` and `params`.

        A copula whose frailties are unknown at `params` is sampled by inversion.
        """
        inputs = jax.random.key_data(key), self._read_dependence(params)
        draw_in_numpy = partial(self._draw_in_numpy, row_count)
        if not _is_traced(inputs):
            draws = draw_in_numpy(*inputs)
            if self._may_need_inversion and np.isnan(draws[0, 0]):
                return self._invert_copula(key, row_count, params)
            return jax.device_put(draws)

        shape = self._leaf_count + (self._topology is None), row_count
        traced_draws = _call_on_host(draw_in_numpy, shape, inputs)
        if not self._may_need_inversion:
            return traced_draws
        is_unknown = jnp.isnan(traced_draws[0, 0])
        return lax.cond(
            is_any_in_batch(is_unknown),
            lambda: jnp.where(
                is_unknown, self._invert_copula(key, row_count, params), traced_draws
            ),
            lambda: traced_draws,
        )

    def _draw_in_numpy(self, row_count: int, key_data: Any, dependence: Any) -> np.ndarray:
        """Return `row_count` columns of draws seeded by `key_data`, or NaN if that is impossible.

        `dependence` is the result of `_trace_dependence`. A copula gives each leaf's cumulative
        hazard. A shared frailty gives each leaf's log exponential, and then the log frailty.
        """
        rng = np.random.default_rng(np.asarray(key_data))
        if self._topology is not None:
            cumhaz = sample_tree_cumhaz(rng, self._topology, dependence, row_count)
            return np.full((self._leaf_count, row_count), np.nan) if cumhaz is None else cumhaz
        frailty, is_valid = dependence
        draws = sample_log_exponential(rng, (self._leaf_count + 1, row_count))
        draws[-1] = frailty.sample_log_frailties(rng, row_count) if is_valid else np.nan
        return draws

    def _invert_copula(self, key: Array, row_count: int, params: Any) -> Array:
        """Return cumulative hazards of shape (leaves, `row_count`), by conditional inversion.

        They are drawn with `key`. Invalid concrete `params` raise before the slow inversion starts.
        """
        if not _is_traced((params, key)):
            self._validate_parameters(params)
        exponentials = jax.random.exponential(key, (self._leaf_count, row_count))
        return self._sample_by_inversion(params, exponentials)

    def _validate_parameters(self, params: Any) -> None:
        """Raise `ModelError` if `params`, whose values must be available, are invalid."""
        concrete_params = jax.tree.map(lambda x: jnp.asarray(get_concrete_value(x)), params)
        validate_model_parameters(*self._build_tree(concrete_params))

    def _trace_dependence(self, params: Any) -> Any:
        """Return each node's copula at `params`, or the shared frailty and whether it is valid."""
        dependence, _ = self._build_tree(params)
        if isinstance(dependence, Frailty):
            return dependence, dependence.is_valid()
        return [node.copula for node in list_nodes(dependence)]

    def _trace_inversion(self, params: Any, exponentials: Array) -> Array:
        """Transform `exponentials` to cumulative hazards under the copula at `params`."""
        evaluator = NestedCopulaEvaluator.from_tree(self._build_tree(params)[0])
        return sample_cumulative_hazards_in_blocks(evaluator, exponentials)

    def _trace_margin_inversion(self, params: Any, cumhaz: Array) -> Array:
        """Return the times at which the margins at `params` reach `cumhaz`, which may be inf."""
        leaves = self._build_tree(params)[1]
        if self._topology is not None:
            return invert_margins(leaves, self._survival, cumhaz)
        has_no_event = cumhaz == jnp.inf
        times = invert_margins(leaves, True, jnp.where(has_no_event, 1.0, cumhaz))
        return jnp.where(has_no_event & ~jnp.isnan(times), jnp.inf, times)

    def _trace_reparameterisation(self, params: Any, draws: Array) -> Array:
        """Return a function of `params` that has the derivatives of `draws`, which are constant."""
        dependence, _ = self._build_tree(params)
        if isinstance(dependence, Frailty):
            grid, log_probs = lax.stop_gradient(dependence.discretize())
            midpoint_cdf = jnp.exp(log_probs).cumsum() - jnp.exp(log_probs) / 2
            return draws.at[-1].set(
                dependence.log_quantile(jnp.interp(draws[-1], grid, midpoint_cdf))
            )
        evaluator = NestedCopulaEvaluator.from_tree(dependence)
        exponentials = lax.stop_gradient(compute_conditional_cumhaz(evaluator, draws))
        return sample_cumulative_hazards_in_blocks(evaluator, exponentials)


@jit
def _divide_by_frailties(draws: Array) -> Array:
    """Return E / z, where `draws` holds log E for each leaf, and then the log frailty z."""
    log_cumhaz = draws[:-1] - draws[-1]
    is_infinite = log_cumhaz > 700
    return jnp.where(is_infinite, jnp.inf, jnp.exp(jnp.where(is_infinite, 0.0, log_cumhaz)))


def _call_on_host(
    function: Callable[..., np.ndarray], shape: tuple[int, ...], inputs: Any
) -> Array:
    """Return `function(*inputs)`, a float array of `shape` that NumPy computes at run time."""

    # A callback can run in a thread where float64 is disabled, so floats cross as 32-bit words.
    def encode(array: Any) -> Array:
        return lax.bitcast_convert_type(jnp.asarray(array, float), np.uint32)

    def call_function(*encoded_inputs: Any) -> np.ndarray:
        key_data, *arguments = jax.tree.map(
            lambda words: np.array(words).view(float)[..., 0], encoded_inputs
        )
        return function(key_data.astype(np.uint32), *arguments)[..., None].view(np.uint32)

    result_type = jax.ShapeDtypeStruct((*shape, 2), np.uint32)
    words = jax.pure_callback(
        call_function, result_type, *jax.tree.map(encode, inputs), vmap_method="sequential"
    )
    return lax.bitcast_convert_type(words, np.float64)


def _always_has_frailties(copulas: list[Any], leaf_count: int) -> bool:
    """Return whether `copulas`, over `leaf_count` leaves, have frailties whenever valid."""
    root = copulas[0]
    if not isinstance(root, Family) or (leaf_count <= 2 and root.min_bivariate_theta is not None):
        return False
    is_one_family = all(type(copula) is type(root) for copula in copulas)
    return len(copulas) == 1 or (is_one_family and [*vars(root)] == ["theta"])


def _is_traced(tree: Any) -> bool:
    return any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(tree))
