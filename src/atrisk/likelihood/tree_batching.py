"""Index the leaves of a copula tree, and stack similar nodes for vectorised evaluation."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from atrisk.copulas import Copula, Node
from atrisk.errors import ModelError
from atrisk.numerics.stacking import StackedObjects, get_structure_key, group_indices_by_key

# Run time is quadratic in the leaf count. Compilation takes about a second for each level.
MAX_LEAVES = 20_000
MAX_DEPTH = 100


class IndexedNode(NamedTuple):
    """A node of a copula tree whose leaves are integer indices.

    `derivative_order` is an upper bound on the number of exactly observed leaves in the subtree,
    such as its leaf count.
    """

    copula: Copula
    leaf_indices: list[int]
    child_nodes: list[IndexedNode]
    derivative_order: int


def index_leaves(root: Node) -> tuple[IndexedNode, list[Any]]:
    """Number the leaves of the copula tree `root`.

    Return the tree with each leaf replaced by its index, and the leaves in index order.
    """
    leaves: list[Any] = []

    def index_subtree(node: Node, depth: int) -> IndexedNode:
        if depth > MAX_DEPTH:
            raise ModelError(f"The tree exceeds the depth limit of {MAX_DEPTH} levels.")
        if not node.children:
            raise ModelError(f"A {type(node.copula).__name__} node has no members.")
        first_leaf_index = len(leaves)
        leaf_indices = []
        child_nodes = []
        for child in _iterate_merged_children(node):
            if isinstance(child, Node):
                child_nodes.append(index_subtree(child, depth + 1))
            else:
                leaf_indices.append(len(leaves))
                leaves.append(child)
        if len(leaves) > MAX_LEAVES:
            raise ModelError(f"The tree exceeds the limit of {MAX_LEAVES:,} leaves.")
        child_nodes.sort(key=lambda child_node: -child_node.derivative_order)
        return IndexedNode(node.copula, leaf_indices, child_nodes, len(leaves) - first_leaf_index)

    unwrapped_root = _unwrap_single_child_nodes(root)
    if not isinstance(unwrapped_root, Node):
        unwrapped_root = Node(root.copula, (unwrapped_root,))
    return index_subtree(unwrapped_root, 1), leaves


def _iterate_merged_children(parent: Node) -> Iterator[Any]:
    """Yield the children of `parent`, replacing each that has the same copula by its own children.

    Such a child does not change the distribution, and it would add two huge derivatives of
    opposite sign, whose rounding error exceeds the true derivative.
    """
    pending_children = list(reversed(parent.children))
    while pending_children:
        child = _unwrap_single_child_nodes(pending_children.pop())
        if (
            isinstance(child, Node)
            and child.children
            and _is_same_copula(child.copula, parent.copula)
        ):
            pending_children += reversed(child.children)
        else:
            yield child


def _is_same_copula(first_copula: Copula, second_copula: Copula) -> bool:
    """Return whether two copulas have the same class and the same parameter objects."""
    parameter_pairs = zip(vars(first_copula).values(), vars(second_copula).values(), strict=False)
    return type(first_copula) is type(second_copula) and all(a is b for a, b in parameter_pairs)


def _unwrap_single_child_nodes(member: Any) -> Any:
    """Return `member`, or its first descendant that is not a copula node with a single child.

    Such nodes have no effect, because a univariate copula is the identity.
    """
    while isinstance(member, Node) and len(member.children) == 1:
        member = member.children[0]
    return member


@dataclass(frozen=True)
class PaddedSegments:
    """The assignment of members (leaves or child nodes) to a batch of `node_count` copula nodes.

    `parent_indices` is sorted, and holds the index of each member's node. A member's slot is its
    position among the members of that node.
    """

    parent_indices: np.ndarray
    node_count: int

    @property
    def slot_count(self) -> int:
        """The largest number of direct children (leaves or nodes) of any one copula node."""
        return int(np.bincount(self.parent_indices).max(initial=0))

    def compute_slot_maxima(self, member_values: Sequence[int]) -> np.ndarray:
        """Return, for each k, the maximum of `member_values` over every node's k-th child."""
        segment_starts = np.searchsorted(self.parent_indices, self.parent_indices)
        slot_indices = np.arange(len(self.parent_indices)) - segment_starts
        slot_maxima = np.zeros(self.slot_count, int)
        np.maximum.at(slot_maxima, slot_indices, member_values)
        return slot_maxima

    def to_padded(self, values: Array, fill_value: Any) -> Array:
        """Rearrange `values` from (..., members, rows) to (..., slots, nodes, rows).

        A slot is a member's position within its node. Unused slots hold `fill_value`.
        """
        member_counts = np.bincount(self.parent_indices, minlength=self.node_count)
        if (member_counts == self.slot_count).all():
            values_by_node = values.reshape(
                *values.shape[:-2], self.node_count, self.slot_count, -1
            )
            return values_by_node.swapaxes(-2, -3)
        slot_indices = np.arange(self.slot_count)[:, None]
        segment_starts = member_counts.cumsum() - member_counts
        member_indices = np.minimum(segment_starts + slot_indices, len(self.parent_indices) - 1)
        is_slot_used = slot_indices < member_counts
        return jnp.where(is_slot_used[..., None], values[..., member_indices, :], fill_value)


@dataclass(frozen=True)
class NodeStack:
    """Copula nodes of equal depth and family and similar size, evaluated as one batch.

    `leaf_indices` lists the leaves directly under the nodes, and `children` the stacks of their
    child nodes, each with its assignment to these nodes.
    """

    nodes: Sequence[IndexedNode]
    copulas: StackedObjects[Copula]
    leaf_indices: np.ndarray
    leaf_segments: PaddedSegments
    children: list[tuple[NodeStack, PaddedSegments]]
    theta_gap: Array | None = None  # each node's theta minus its parent's

    @staticmethod
    def from_nodes(nodes: Sequence[IndexedNode]) -> NodeStack:
        """Return a `NodeStack` that batches the copula `nodes`, and recursively their children."""

        def build_segments(parent_indices: Sequence[int]) -> PaddedSegments:
            return PaddedSegments(np.array(parent_indices, int), len(nodes))

        copulas = StackedObjects.from_instances([node.copula for node in nodes])
        leaf_indices = [leaf for node in nodes for leaf in node.leaf_indices]
        leaf_parent_indices = [index for index, node in enumerate(nodes) for _ in node.leaf_indices]
        child_nodes = [child for node in nodes for child in node.child_nodes]
        child_parent_indices = [index for index, node in enumerate(nodes) for _ in node.child_nodes]
        child_stacks = [
            (
                NodeStack.from_nodes([child_nodes[index] for index in indices]),
                build_segments([child_parent_indices[index] for index in indices]),
            )
            for indices in group_indices_by_key(map(_compute_stacking_key, child_nodes))
        ]
        return NodeStack(
            nodes,
            copulas,
            np.array(leaf_indices, int),
            build_segments(leaf_parent_indices),
            child_stacks,
        )

    @property
    def derivative_order(self) -> int:
        """The highest derivative of the generator that any of the nodes can need."""
        return max(node.derivative_order for node in self.nodes)

    def map_parameters(self, transform: Callable[[Array, int], Array], depth: int = 1) -> NodeStack:
        """Return a copy with `transform(parameter, depth)` for each traced copula parameter.

        `depth` is the tree depth of these nodes, and increases by 1 at each level below them.
        """
        return replace(
            self,
            copulas=self.copulas.map_traced_parameters(
                lambda parameter: transform(parameter, depth)
            ),
            theta_gap=None,
            children=[
                (child.map_parameters(transform, depth + 1), segments)
                for child, segments in self.children
            ],
        )

    def detach_parameters(self, offset: Array | float = 0.0) -> NodeStack:
        """Return a copy whose traced copula parameters have no gradient.

        Each is also increased by `offset` times the depth of its node in the tree.
        """
        return self.map_parameters(
            lambda parameter, depth: lax.stop_gradient(parameter) + depth * offset
        )

    def compute_theta_gaps(self) -> list[Array]:
        """Return each descendant node's copula parameter theta minus that of its parent.

        The list has one array for each descendant `NodeStack`, in pre-order.
        """
        theta_gaps = []
        for child, segments in self.children:
            parent_copulas = self.copulas.take(segments.parent_indices)
            theta = vars(child.copulas.broadcast())["theta"]
            parent_theta = vars(parent_copulas.broadcast())["theta"]
            theta_gaps += [jnp.asarray(theta - parent_theta), *child.compute_theta_gaps()]
        return theta_gaps

    def attach_theta_gaps(self, gaps: Iterator[Array]) -> NodeStack:
        """Return a copy whose descendants store their copula parameter theta minus their parent's.

        `gaps` yields those differences, one array for each descendant `NodeStack`, in pre-order.
        """
        children = [
            (replace(child, theta_gap=next(gaps)).attach_theta_gaps(gaps), segments)
            for child, segments in self.children
        ]
        return replace(self, children=children)

    def list_descendants(self) -> list[NodeStack]:
        """Return the `NodeStack` objects of all descendant nodes, in pre-order."""
        return [stack for child, _ in self.children for stack in (child, *child.list_descendants())]


def _compute_stacking_key(node: IndexedNode) -> Hashable:
    """Return a key that is equal for nodes that can be in the same `NodeStack`.

    A stack is padded to its largest node, so sizes are bucketed by powers of four.
    """
    log2_derivative_order = (max(node.derivative_order, 16) - 1).bit_length()
    return get_structure_key(node.copula), (log2_derivative_order + 1) // 2
