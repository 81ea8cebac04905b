"""Export of a model tree to networkx, and its plot in matplotlib."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any, NamedTuple

from atrisk.copulas import Node
from atrisk.errors import ModelError
from atrisk.frailties import Cluster
from atrisk.likelihood.leaves import Leaf

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Vertex(NamedTuple):
    """A node or a leaf of a model tree. `kind` is "copula", "frailty" or "leaf"."""

    label: str
    kind: str
    parent_index: int | None
    depth: int


def list_vertices(root: Node | Cluster | Leaf, include_leaves: bool) -> list[Vertex]:
    """Return the vertices of the tree under `root`, in pre-order."""
    vertices: list[Vertex] = []

    def add_subtree(member: Node | Cluster | Leaf, parent_index: int | None, depth: int) -> None:
        if isinstance(member, Node):
            vertices.append(Vertex(type(member.copula).__name__, "copula", parent_index, depth))
        elif isinstance(member, Cluster):
            vertices.append(Vertex(type(member.frailty).__name__, "frailty", parent_index, depth))
        else:
            if include_leaves:
                vertices.append(Vertex(str(member.time_cell), "leaf", parent_index, depth))
            return
        index = len(vertices) - 1
        for child in member.children:
            add_subtree(child, index, depth + 1)

    add_subtree(root, None, 0)
    return vertices


def build_networkx_graph(vertices: list[Vertex]) -> Any:
    """Return a `networkx.DiGraph` whose nodes are the indices of `vertices`."""
    graph = _import_optional_module("networkx").DiGraph()
    for index, vertex in enumerate(vertices):
        graph.add_node(index, label=vertex.label, kind=vertex.kind)
        if vertex.parent_index is not None:
            graph.add_edge(vertex.parent_index, index)
    return graph


def plot_tree(
    vertices: list[Vertex], layout: str, with_labels: bool, axes: Axes | None
) -> tuple[Figure, Axes]:
    """Plot `vertices` on `axes`, or on a new figure, and return the figure and the axes."""
    if layout != "hierarchical":
        raise ModelError(
            f"layout must be 'hierarchical', not {layout!r}. For other layouts, plot the graph "
            "from as_networkx()."
        )
    ax: Any = _import_optional_module("matplotlib.pyplot").subplots()[1] if axes is None else axes
    # In reverse pre-order, a terminal vertex takes the next free column, and a parent is centred
    # above its children.
    x_positions_by_parent: dict[int | None, list[float]] = {}
    terminal_vertex_count = 0
    for index, vertex in reversed(list(enumerate(vertices))):
        child_x_positions = x_positions_by_parent.get(index, [])
        if child_x_positions:
            x_position = (child_x_positions[0] + child_x_positions[-1]) / 2
        else:
            terminal_vertex_count += 1
            x_position = -terminal_vertex_count
        x_positions_by_parent.setdefault(vertex.parent_index, []).append(x_position)
        for child_x_position in child_x_positions:
            ax.plot([x_position, child_x_position], [-vertex.depth, -vertex.depth - 1], color="0.6")
        label_box_style = {
            "boxstyle": "round",
            "facecolor": "white" if vertex.kind == "leaf" else "lightblue",
        }
        label = vertex.label if with_labels else " "
        ax.text(x_position, -vertex.depth, label, ha="center", va="center", bbox=label_box_style)
    ax.set_axis_off()
    return ax.figure, ax


def _import_optional_module(module_name: str) -> Any:
    """Import `module_name`, or raise an `ImportError` that gives the installation command."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        package = module_name.partition(".")[0]
        raise ImportError(f"This method requires {package}. Run: pip install {package}") from error
