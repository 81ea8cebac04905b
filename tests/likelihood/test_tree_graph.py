"""`CompiledModel.as_networkx` and `CompiledModel.visualize`."""

import pytest
from matplotlib.figure import Figure

import atrisk as ar
from tests.support.copula_trees import build_node, compile_tree


@pytest.fixture(scope="module")
def nested_model():
    return compile_tree(build_node("clayton", 1.0, 2, build_node("clayton", 3.0, 0, 1)))


def test_networkx_graph_lists_vertices_in_pre_order(nested_model):
    pytest.importorskip("networkx")
    graph = nested_model.as_networkx()
    expected_labels = ["Clayton", "obs[2]", "Clayton", "obs[0]", "obs[1]"]
    assert [label for _, label in graph.nodes(data="label")] == expected_labels
    assert list(graph.edges) == [(0, 1), (0, 2), (2, 3), (2, 4)]
    assert list(nested_model.as_networkx(include_leaves=False).edges) == [(0, 1)]


def test_plot_positions_leaves_by_order_and_depth(nested_model):
    axes = Figure().subplots()
    assert nested_model.visualize(ax=axes) == (axes.figure, axes)
    positions = {text.get_text(): text.get_position() for text in axes.texts}
    assert [positions[f"obs[{index}]"] for index in (2, 0, 1)] == [(-3, -1), (-2, -2), (-1, -2)]
    assert len(axes.lines) == 4


def test_plot_rejects_unknown_layout(nested_model):
    with pytest.raises(ar.ModelError, match="layout must be 'hierarchical'"):
        nested_model.visualize(layout="spring")
