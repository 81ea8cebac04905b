"""Sampling from a nested copula through its frailties, in NumPy and in time linear in its size.

Each node's frailty w is drawn given its parent's, and a leaf is psi(E / w) for a standard
exponential E (Marshall and Olkin 1988; McNeil 2008; Hofert 2011).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from atrisk.copulas import Family
from atrisk.copulas.decomposition import (
    Composition,
    apply_transitions,
    compute_cumhaz,
    decompose_generator,
    find_transitions,
    has_frailty,
)
from atrisk.copulas.subordinators import Transition
from atrisk.likelihood.tree_batching import IndexedNode
from atrisk.numerics.continuous_variates import sample_log_exponential
from atrisk.numerics.pytree import create_without_validation
from atrisk.numerics.stacking import group_indices_by_key

_ELEMENTS_PER_BLOCK = 2**16


class TreeTopology(NamedTuple):
    """The shape of a copula tree whose nodes are numbered breadth first, from 0 at the root."""

    parent_indices: list[int]  # by node; -1 for the root
    depths: list[int]  # by node
    leaf_node_indices: np.ndarray  # by leaf: the index of its node

    @staticmethod
    def from_tree(root: IndexedNode) -> TreeTopology:
        """Return the topology of the tree under `root`."""
        nodes = list_nodes(root)
        parent_indices, depths = [-1], [0]
        leaf_node_indices = np.empty(sum(len(node.leaf_indices) for node in nodes), int)
        for index, node in enumerate(nodes):
            parent_indices += [index] * len(node.child_nodes)
            depths += [depths[index] + 1] * len(node.child_nodes)
            leaf_node_indices[node.leaf_indices] = index
        return TreeTopology(parent_indices, depths, leaf_node_indices)


def list_nodes(root: IndexedNode) -> list[IndexedNode]:
    """Return the nodes of the tree under `root`, breadth first."""
    nodes = [root]
    for node in nodes:
        nodes += node.child_nodes
    return nodes


def sample_tree_cumhaz(
    rng: np.random.Generator, topology: TreeTopology, copulas: Sequence[Family], row_count: int
) -> np.ndarray | None:
    """Return -log u of shape (leaves, `row_count`), for u sampled from a nested copula.

    `copulas` holds the copula of each node of `topology`. The result is None if a copula or a
    nesting is invalid, or has no known frailty.
    """
    if not all(map(has_frailty, copulas)):
        return None
    compositions = [decompose_generator(copula) for copula in copulas]
    node_transitions = []
    for composition, parent_index in zip(compositions, topology.parent_indices, strict=True):
        parent_composition = compositions[parent_index] if parent_index >= 0 else []
        if (transitions := find_transitions(parent_composition, composition)) is None:
            return None
        node_transitions.append(transitions)
    transition_groups = _group_transitions(node_transitions, topology.depths)
    leaf_groups = _group_leaves(compositions, topology.leaf_node_indices)

    parent_indices = np.array(topology.parent_indices)
    cumhaz = np.empty((len(topology.leaf_node_indices), row_count))
    block_size = max(_ELEMENTS_PER_BLOCK // len(cumhaz), 1)
    for start in range(0, row_count, block_size):
        block_cumhaz = cumhaz[:, start : start + block_size]
        # The last entry is the root's parent, whose frailty is 1.
        log_frailties = np.zeros((len(copulas) + 1, block_cumhaz.shape[1]))
        for node_indices, transitions in transition_groups:
            parent_log_frailties = log_frailties[parent_indices[node_indices]]
            log_frailties[node_indices] = apply_transitions(rng, transitions, parent_log_frailties)
        log_t = sample_log_exponential(rng, block_cumhaz.shape)
        log_t -= log_frailties[topology.leaf_node_indices]
        for leaf_indices, composition in leaf_groups:
            block_cumhaz[leaf_indices] = compute_cumhaz(composition, log_t[leaf_indices])
    return cumhaz


def sample_level_cumhaz(
    rng: np.random.Generator, level_copulas: Sequence[Family], unit_indices: Sequence[np.ndarray]
) -> np.ndarray | None:
    """Return -log u for each row, for u sampled from a copula that is nested by cluster level.

    `unit_indices` holds each row's group index at each level, outermost first. `level_copulas`
    holds each level's copula, whose parameters have a value for each row if they vary. The result
    is None if a copula or a nesting is invalid, or has no known frailty.
    """
    if not all(map(has_frailty, level_copulas)):
        return None
    log_frailties = np.zeros(len(unit_indices[0]))  # by row
    for depth, row_unit_indices in enumerate(unit_indices):
        unit_row_indices = np.zeros(row_unit_indices.max() + 1, int)
        unit_row_indices[row_unit_indices] = np.arange(len(row_unit_indices))
        compositions = [
            decompose_generator(_select_rows(copula, unit_row_indices))
            for copula in level_copulas[max(depth - 1, 0) : depth + 1]
        ]
        transitions = find_transitions(compositions[0] if depth else [], compositions[-1])
        if transitions is None:
            return None
        unit_log_frailties = apply_transitions(rng, transitions, log_frailties[unit_row_indices])
        log_frailties = unit_log_frailties[row_unit_indices]
    log_t = sample_log_exponential(rng, log_frailties.shape) - log_frailties
    return compute_cumhaz(decompose_generator(level_copulas[-1]), log_t)


def _select_rows(copula: Family, row_indices: np.ndarray) -> Family:
    """Return `copula` with each parameter that varies by row taken at `row_indices`."""
    parameters = (
        values[row_indices] if name in copula.ranges and np.ndim(values) else values
        for name, values in vars(copula).items()
    )
    return create_without_validation(type(copula), parameters)


def _group_transitions(
    node_transitions: Sequence[list[Transition]], depths: Sequence[int]
) -> list[tuple[list[int], list[Transition]]]:
    """Batch the nodes of equal depth whose `node_transitions` differ only in parameter values.

    Return each batch's node indices and its transitions, in order of increasing `depths`.
    """
    keys = (
        (depth, *((function, *map(np.shape, parameters)) for function, parameters in transitions))
        for depth, transitions in zip(depths, node_transitions, strict=True)
    )
    groups = []
    for node_indices in group_indices_by_key(keys):
        stacked_transitions = [
            Transition(steps[0].function, _stack_parameters([step.parameters for step in steps]))
            for steps in zip(*(node_transitions[index] for index in node_indices), strict=True)
        ]
        groups.append((node_indices, stacked_transitions))
    return groups


def _group_leaves(
    compositions: Sequence[Composition], leaf_node_indices: np.ndarray
) -> list[tuple[np.ndarray, Composition]]:
    """Batch the leaves whose nodes' `compositions` differ only in parameter values.

    Return each batch's leaf indices, and a composition with parameters for each of those leaves.
    """
    keys = (
        tuple((type(step), *map(np.shape, vars(step).values())) for step in composition)
        for composition in compositions
    )
    groups = []
    for node_indices in group_indices_by_key(keys):
        leaf_indices = np.flatnonzero(np.isin(leaf_node_indices, node_indices))
        group_positions = np.searchsorted(node_indices, leaf_node_indices[leaf_indices])
        stacked_composition = []
        for steps in zip(*(compositions[index] for index in node_indices), strict=True):
            parameters = _stack_parameters([tuple(vars(step).values()) for step in steps])
            leaf_parameters = (values[group_positions] for values in parameters)
            stacked_composition.append(type(steps[0])(*leaf_parameters))
        groups.append((leaf_indices, stacked_composition))
    return groups


def _stack_parameters(parameters_by_node: Sequence[Sequence[Any]]) -> tuple[np.ndarray, ...]:
    """Stack each parameter of `parameters_by_node` into an array of shape (nodes, 1, ...)."""
    return tuple(np.array(values)[:, None] for values in zip(*parameters_by_node, strict=True))
