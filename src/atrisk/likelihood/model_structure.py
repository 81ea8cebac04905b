"""The tree that a model function builds, and the properties that no parameter value changes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from atrisk.copulas import Clayton, Node
from atrisk.errors import ModelError
from atrisk.frailties import Cluster, Frailty
from atrisk.frailties.base import ContinuousFrailty
from atrisk.likelihood.frailty_integral import is_tree_integrable
from atrisk.likelihood.leaves import CellReference, Leaf
from atrisk.likelihood.nested_copula import has_custom_generator
from atrisk.likelihood.observation_reader import ObservationReader
from atrisk.likelihood.tree_batching import MAX_LEAVES, IndexedNode, NodeStack, index_leaves
from atrisk.margins import Margin
from atrisk.numerics.stacking import as_array, get_concrete_value

type ModelFunction = Callable[[Any, Any], Node | Cluster | Leaf]


class ModelStructure:
    """The trees of the function `model`, for parameters with the shapes of `template`.

    Attributes:
        template: The template, as float arrays.
        survival: Whether the dependence structure applies to survival functions.
        reader: The mapping from the cells of a row to the leaves' records.
        has_continuous_frailty: Whether the root is a continuous frailty distribution.
        has_custom_generator: Whether a copula has a user-defined generator.
        has_library_margin: Whether a margin is another library's distribution.
        has_frailty_integral: Whether bounded leaves can be integrated over the copula's frailties.
    """

    reader: ObservationReader
    has_continuous_frailty: bool
    has_custom_generator: bool
    has_library_margin: bool
    has_frailty_integral: bool

    def __init__(self, model: ModelFunction, template: Any, survival: bool) -> None:
        self._model = model
        self.survival = bool(survival)
        self.template = _convert_to_float_arrays(template)

        def store_model_structure(params: Any) -> None:
            dependence, leaves = self.build_tree(params)
            self.reader = ObservationReader(leaves)
            # A frailty multiplies hazards, so it always applies to survival functions.
            self.survival |= isinstance(dependence, Frailty)
            self.has_continuous_frailty = isinstance(dependence, ContinuousFrailty)
            self.has_custom_generator = isinstance(
                dependence, IndexedNode
            ) and has_custom_generator(dependence)
            self.has_frailty_integral = isinstance(dependence, IndexedNode) and is_tree_integrable(
                NodeStack.from_nodes([dependence])
            )
            self.has_library_margin = not all(isinstance(leaf.margin, Margin) for leaf in leaves)

        jax.eval_shape(store_model_structure, self.template)

    def call_model(self, params: Any) -> Node | Cluster | Leaf:
        """Return the tree that the model function builds from `params`."""
        try:
            with _enable_static_index_checks():
                return self._model(params, CellReference())
        except IndexError as error:
            raise ModelError(f"The model function indexes out of range: {error}") from error

    def convert_parameters(self, params: Any) -> Any:
        """Return `params` as float arrays, after checking their size against the template's."""
        return convert_parameters(params, self.template)

    def build_tree(self, params: Any) -> tuple[IndexedNode | Frailty, list[Leaf]]:
        """Call the model function at `params`, and return its dependence structure and leaves.

        The dependence structure is a copula tree or a frailty distribution.
        """
        dependence: IndexedNode | Frailty
        root = self.call_model(params)
        if isinstance(root, Cluster):
            dependence = root.frailty
            leaves = list(root.children)
            if not 0 < len(leaves) <= MAX_LEAVES:
                raise ModelError(f"A frailty takes from 1 to {MAX_LEAVES:,} leaves.")
        else:
            copula_root = root if isinstance(root, Node) else Clayton(0.0)([root])
            dependence, leaves = index_leaves(copula_root)
        for leaf in leaves:
            if isinstance(leaf, Cluster | Node):
                raise ModelError(
                    "A frailty is the root of its tree, and its members must be leaves. For a "
                    "multilevel model, nest copulas, or use fit() with (1 | centre/patient)."
                )
            if not isinstance(leaf, Leaf):
                raise ModelError(
                    f"The tree contains a {type(leaf).__name__}. A model function must return a "
                    "copula called on a list of marginal(...) leaves or other such calls."
                )
        return dependence, leaves

    def build_concrete_tree(self, params: Any) -> tuple[IndexedNode | Frailty, list[Leaf]]:
        """Return the copula tree or frailty and the leaves, at the concrete values of `params`."""
        return self.build_tree(jax.tree.map(lambda x: jnp.asarray(get_concrete_value(x)), params))


@contextmanager
def _enable_static_index_checks() -> Iterator[None]:
    """Make JAX raise `IndexError` for an out-of-range static index, which by default it clamps."""
    previous_setting = jax.config.jax_check_static_indices
    jax.config.update("jax_check_static_indices", True)
    try:
        yield
    finally:
        jax.config.update("jax_check_static_indices", previous_setting)


def count_elements(tree: Any) -> int:
    """Return the total size of the pytree `tree`, without converting it to an array."""
    return sum(len(x) if isinstance(x, range) else np.size(x) for x in jax.tree.leaves(tree))


def convert_parameters(params: Any, template: Any) -> Any:
    """Return `params` as float arrays, or raise if it differs from `template` in size."""
    element_count, expected_element_count = count_elements(params), count_elements(template)
    if element_count != expected_element_count:
        raise ModelError(
            f"params has {element_count} elements, but template has {expected_element_count}."
        )
    return _convert_to_float_arrays(params)


def _convert_to_float_arrays(params: Any) -> Any:
    return jax.tree.map(lambda x: as_array(x).astype(float), params)
