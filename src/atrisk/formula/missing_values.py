"""Detection of the missing values that prevent a row from being evaluated.

As in R, a value may be missing if it is used only in a branch of `ifelse` that the row does not
select.
"""

import ast
import operator
from collections.abc import Iterator, Mapping
from functools import reduce

import numpy as np
import pandas as pd

from atrisk.formula.scope import Scope
from atrisk.formula.transform_state import TransformState

# The `ifelse` conditions that enclose a node, each with its truth value in the node's branch.
type _BranchPath = tuple[tuple[ast.expr, bool], ...]


class MissingValueRules:
    """Finds the rows where a missing value prevents a formula expression from being evaluated.

    A column used only inside an `ifelse` branch may be missing in rows that take the other branch.

    Args:
        scope: The scope that holds the expression's columns.
        code: The expression, as Python code.

    Attributes:
        conditional_columns: The columns that are used only inside branches of `ifelse`, by name,
            each with the (condition, truth value) pairs that enclose every use.
    """

    def __init__(self, scope: Scope, code: str) -> None:
        self._scope = scope
        self._column_names = list(scope.column_names)
        branch_paths_by_column: dict[str, list[_BranchPath]] = {}
        if "ifelse" in code:
            for identifier, branch_path in _find_identifier_uses(scope.parse_code(code), ()):
                for name in scope.find_columns(identifier):
                    branch_paths_by_column.setdefault(name, []).append(branch_path)
        self.conditional_columns = {
            name: branch_paths
            for name, branch_paths in branch_paths_by_column.items()
            if all(branch_paths)
        }

    def compute_missing_masks(
        self, columns: Mapping[str, pd.Series], transform_state: TransformState
    ) -> dict[str, np.ndarray]:
        """Return, by column name, a mask of the rows where `columns` lacks a required value.

        A value is not required if it is used only in an `ifelse` branch that the row does not take.
        `transform_state` holds statistics, such as medians, that the `ifelse` conditions use; if it
        is not fitted, they are computed and added to it.
        """
        missing_masks = {name: pd.isna(columns[name].values) for name in self._column_names}
        for name, branch_paths in self.conditional_columns.items():
            if missing_masks[name].any():
                branch_masks = (
                    self._compute_path_mask(branch_path, columns, transform_state)
                    for branch_path in branch_paths
                )
                is_required = reduce(operator.or_, branch_masks)
                missing_masks[name] = missing_masks[name] & is_required
        return missing_masks

    def _compute_path_mask(
        self,
        branch_path: _BranchPath,
        columns: Mapping[str, pd.Series],
        transform_state: TransformState,
    ) -> np.ndarray:
        """Return a mask of the rows of `columns` that take one branch of nested `ifelse` calls.

        `branch_path` identifies the branch by (condition, truth value) pairs, all of which must
        hold. `transform_state` holds the fitted values, such as medians, that the conditions use.
        """
        columns_by_slot = {
            self._scope.get_or_assign_slot(name): columns[name] for name in self._column_names
        }
        branch_masks = []
        for condition, required_truth_value in branch_path:
            condition_values = self._scope.evaluate_tree(
                condition, columns_by_slot, transform_state
            )
            branch_masks.append(np.asarray(condition_values, bool) == required_truth_value)
        return reduce(operator.and_, branch_masks)


def _find_identifier_uses(
    node: ast.AST, branch_path: _BranchPath
) -> Iterator[tuple[str, _BranchPath]]:
    """Yield (identifier, branch path) for each name in the syntax tree `node`.

    A branch path has a (condition, truth value) pair for each enclosing `ifelse`: True in its "yes"
    argument and False in its "no" argument. `branch_path` is the path of `node` itself.
    """
    match node:
        case ast.Name(identifier):
            yield identifier, branch_path
        case ast.Call(ast.Name("ifelse"), [condition, true_branch, false_branch]):
            yield from _find_identifier_uses(condition, branch_path)
            yield from _find_identifier_uses(true_branch, (*branch_path, (condition, True)))
            yield from _find_identifier_uses(false_branch, (*branch_path, (condition, False)))
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _find_identifier_uses(child, branch_path)
