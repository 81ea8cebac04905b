"""The nesting structure of a copula, as a tree whose leaves are columns."""

from collections.abc import Iterator, Sequence

from atrisk.errors import ModelError
from atrisk.likelihood.tree_batching import MAX_DEPTH

type NamedTree = Sequence[str | NamedTree]  # nested lists of column names
type IndexTree = tuple[int | IndexTree, ...]  # nested tuples of column indices


def parse_tree(tree: NamedTree, column_names: list[str]) -> IndexTree:
    """Return `tree` with each name replaced by its index in `column_names`.

    Raises:
        ModelError: If `tree` is malformed, or does not contain each column exactly once.
    """

    def parse_node(node: object, depth: int) -> int | IndexTree:
        if isinstance(node, str) and node in column_names:
            return column_names.index(node)
        if not isinstance(node, list | tuple) or len(node) < 2 or depth > MAX_DEPTH:
            raise ModelError(
                f'In tree, {node!r} is not one of columns or a list of two or more. Pass "learn", '
                'or nested lists such as [["a", "b"], "c"].'
            )
        return tuple(parse_node(child, depth + 1) for child in node)

    root = parse_node(tree, 0)
    if not isinstance(root, tuple) or sorted(list_leaves(root)) != list(range(len(column_names))):
        raise ModelError("tree must contain each of columns once.")
    return root


def list_leaves(node: int | IndexTree) -> list[int]:
    """Return the column indices under `node`, from left to right."""
    if not isinstance(node, tuple):
        return [node]
    return [leaf for child in node for leaf in list_leaves(child)]


def iterate_nodes(tree: IndexTree) -> Iterator[IndexTree]:
    """Yield the internal nodes of `tree` in pre-order."""
    yield tree
    for child in tree:
        if isinstance(child, tuple):
            yield from iterate_nodes(child)


def to_named_tree(tree: IndexTree, column_names: list[str]) -> NamedTree:
    """Return `tree` as nested lists, with each index replaced by its entry in `column_names`."""
    return [
        to_named_tree(child, column_names) if isinstance(child, tuple) else column_names[child]
        for child in tree
    ]
