"""Expressions with one value per row: the arguments of a response, an offset or a stratum."""

import ast
import copy
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from atrisk.errors import ModelError
from atrisk.formula import allowlist
from atrisk.formula.factors import apply_fitted_levels, get_factor_column_type, is_factor
from atrisk.formula.missing_values import MissingValueRules
from atrisk.formula.scope import Scope
from atrisk.formula.size_limits import validate_formula_length
from atrisk.formula.transform_state import TransformState
from atrisk.io.column_types import ColumnType
from atrisk.io.dates import DAYS_PER_UNIT
from atrisk.io.table import Table

# Rare or numerous labels may identify subjects, so a fitted expression does not store them.
MIN_ROWS_PER_STORED_LEVEL = 5
MAX_STORED_LEVELS = 20


class Expression:
    """A column, or a calculation on columns, parsed from `text`.

    Attributes:
        text: The expression as the user wrote it.
        name: The normalised text, which names the result.
        scope: The mapping from column names to their placeholder identifiers in `tree`.
        tree: The validated syntax tree.
        columns: The names of the columns used.
        missing_value_rules: The rows in which each column is required.
        is_stateful: Whether it calls a function of all training rows, such as `median` or `scale`.
        transform_state: The fitted medians, centres and other state of those calls.
        levels: The fitted levels of each factor column, against which new labels are checked. They
            are empty for a column whose labels may be identifiers. The attribute is None before
            fitting, and in a model saved in format 1.
    """

    def __init__(self, text: str) -> None:
        validate_formula_length(text)
        self.text = text
        self.scope = Scope()
        code = self.scope.translate_to_python(text)
        self.tree = self.scope.parse_code(code)
        allowlist.validate_syntax(self.tree, self.scope)
        self.name = self.scope.format_node(self.tree)
        self.columns = list(self.scope.column_names)
        self.missing_value_rules = MissingValueRules(self.scope, code)
        self.is_stateful = allowlist.is_stateful(self.tree)
        self.transform_state = TransformState()
        self.levels: dict[str, pd.Index] | None = None
        self._declared_types = dict.fromkeys(
            self.scope.find_factor_columns(code), ColumnType.CATEGORY
        )
        self._declared_types |= dict.fromkeys(self.scope.find_date_columns(code), ColumnType.DATE)

    @staticmethod
    def from_option(option_value: str) -> Expression:
        """Return the expression for `option_value`, the value of an option such as `entry=`.

        The value is a literal column name, unless it is a duration such as `days(start, end)`.
        """
        function_name = option_value.partition("(")[0]
        if function_name in DAYS_PER_UNIT and option_value.endswith(")") and "," in option_value:
            return Expression(option_value)
        expression = Expression("column")  # a placeholder, since the name may not parse
        expression.name = option_value
        expression.columns = [option_value]
        return expression

    def with_state(
        self, transform_state: TransformState, levels: dict[str, pd.Index] | None
    ) -> Expression:
        """Return a fitted copy of the expression, for evaluating new data.

        `transform_state` holds the medians, centres and knots of the training data, and `levels`
        its factor levels by column name.
        """
        fitted_expression = copy.copy(self)
        fitted_expression.transform_state = replace(transform_state, is_fitted=True)
        fitted_expression.levels = levels
        return fitted_expression

    def read_values(self, table: Table, column_type: ColumnType) -> pd.Series:
        """Evaluate the expression on each row of `table`, with NaN where an input is missing.

        If the expression is a bare column name, that column is read as `column_type`.
        """
        return self.read_and_fit(table, column_type)[0]

    def read_and_fit(self, table: Table, column_type: ColumnType) -> tuple[pd.Series, Expression]:
        """Return (the expression's value in each row of `table`, the fitted expression).

        Fitting stores the medians, centres and factor levels of `table`, for use on new data. A
        bare column name is read as `column_type`; it, or an already fitted expression, is not
        refitted.
        """
        if isinstance(self.tree, ast.Name):
            return table.read_column(self.name, column_type), self
        is_fitted = self.transform_state.is_fitted
        transform_state = self.transform_state if is_fitted else TransformState()
        columns = {name: self._read_column(table, name) for name in self.columns}
        columns_by_slot = {
            self.scope.get_or_assign_slot(name): column for name, column in columns.items()
        }
        evaluated_value = self.scope.evaluate_tree(self.tree, columns_by_slot, transform_state)
        if isinstance(evaluated_value, dict) or np.ndim(evaluated_value) > allowlist.is_column(
            self.tree
        ):
            raise ModelError(f"{self.name} must have one value for each row.")
        row_values = pd.Series(
            evaluated_value, index=pd.RangeIndex(len(table.row_labels)), name=self.name
        )
        for missing_mask in self.missing_value_rules.compute_missing_masks(
            columns, transform_state
        ).values():
            row_values = row_values.mask(missing_mask)
        if is_fitted:
            return row_values, self
        return row_values, self.with_state(transform_state, _select_storable_levels(columns))

    def _read_column(self, table: Table, name: str) -> pd.Series:
        """Return the column `name` of `table`, as a factor if it was one in the training data.

        Otherwise it has the type that the expression implies, such as a date inside `days()`.
        """
        if self.levels is not None and name in self.levels:
            levels = self.levels[name]
            column = table.read_column(name, get_factor_column_type(levels))
            return apply_fitted_levels(column, levels) if len(levels) else column
        default_column_type = ColumnType.INFERRED if self.levels is None else ColumnType.NUMBER
        return table.read_column(name, self._declared_types.get(name, default_column_type))


def _select_storable_levels(columns: Mapping[str, pd.Series]) -> dict[str, pd.Index]:
    """Return the levels to store for the factors in `columns`, by column name.

    A text factor whose labels may identify subjects gets an empty index, so that a saved model does
    not disclose them.
    """
    levels_by_column = {}
    for name, column in columns.items():
        if not is_factor(column):
            continue
        levels = column.cat.categories
        if _has_storable_levels(column):
            levels_by_column[name] = levels
        elif levels.dtype.kind == "O":
            levels_by_column[name] = levels[:0]
    return levels_by_column


def _has_storable_levels(factor: pd.Series) -> bool:
    """Return whether a saved model may list the levels of `factor` without identifying a subject.

    That requires few levels, none of which is rare.
    """
    row_counts = factor.value_counts(sort=False)
    has_rare_level = row_counts.between(1, MIN_ROWS_PER_STORED_LEVEL - 1).any()
    return len(row_counts) <= MAX_STORED_LEVELS and not has_rare_level
