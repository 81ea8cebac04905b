"""Diagrams of nested clusters, with Kendall's tau at each node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type LabelTree = str | tuple[str, Sequence[LabelTree]]  # a leaf's label, or a label and children


def format_tau(tau: float) -> str:
    """Format Kendall's `tau` as the label of a node."""
    return f"tau {tau:.2f}"


def draw_tree(ax: Axes, tree: LabelTree) -> float:
    """Draw `tree` with its root on the left, and return the figure height in inches."""
    leaf_count = 0
    max_depth = 0

    def draw_subtree(node: LabelTree, depth: int) -> float:
        """Draw `node` and its descendants, and return the y coordinate of `node`."""
        nonlocal leaf_count, max_depth
        node_label, children = (node, []) if isinstance(node, str) else node
        child_y_positions = [draw_subtree(child, depth + 1) for child in children]
        if child_y_positions:
            y = (child_y_positions[0] + child_y_positions[-1]) / 2
        else:
            y = leaf_count
            leaf_count += 1
        connector_x_coordinates = [depth, depth + 0.5, depth + 0.5, depth + 1]
        for child_y in child_y_positions:
            ax.plot(connector_x_coordinates, [y, y, child_y, child_y], color="0.7")
        box_style = {
            "boxstyle": "round",
            "facecolor": "#e0eef7" if children else "white",
            "edgecolor": "0.7",
        }
        ax.text(depth, y, node_label, ha="center", va="center", fontsize="small", bbox=box_style)
        max_depth = max(max_depth, depth)
        return y

    draw_subtree(tree, 0)
    ax.set(xlim=(-0.5, max_depth + 0.5), ylim=(leaf_count - 0.5, -0.5))
    ax.set_axis_off()
    return max(1.4, 0.3 + 0.33 * leaf_count)
