"""An interpreter for the syntax trees that `allowlist` accepts. Nothing is passed to `eval`."""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from atrisk.errors import AtriskError, DataError, ModelError, format_items
from atrisk.formula import functions
from atrisk.formula.allowlist import is_column
from atrisk.formula.factors import apply_fitted_levels, as_factor, is_factor, strip_contrasts
from atrisk.formula.transform_state import TransformState
from atrisk.formula.transforms import SCALING_NAMES, TRANSFORM_NAMES, apply_transform


class Evaluator:
    """Evaluates validated syntax trees on a set of columns.

    Conditions evaluate to 0.0 or 1.0, so that they can be added, as in R.

    Args:
        format_node: Returns the text of a node with the user's column names.
        columns_by_slot: The columns, keyed by the identifier that represents each in the tree.
        transform_state: The medians, knots and other values that calls compute from the training
            data. It is extended during fitting, and is read-only afterwards.
    """

    def __init__(
        self,
        format_node: Callable[[ast.AST], str],
        columns_by_slot: Mapping[str, Any],
        transform_state: TransformState,
    ) -> None:
        self._format_node = format_node
        self._columns_by_slot = columns_by_slot
        self._transform_state = transform_state

    def evaluate_tree(self, tree: ast.expr) -> Any:
        """Return the value of `tree`: a constant, a column, a basis matrix or a `CodedFactor`."""
        try:
            with np.errstate(all="ignore"):
                return self._evaluate_node(tree)
        except AtriskError:
            raise
        except Exception as error:  # any function may reject the user's arguments
            raise ModelError(f"Cannot evaluate {self._format_node(tree)}: {error}") from None

    def _evaluate_node(self, node: ast.expr) -> Any:
        """Return the value of the syntax tree `node`, such as a column, literal or call."""
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(column_slot):
                return self._columns_by_slot[column_slot]
            case ast.Attribute():
                name = ast.unparse(node)
                return functions.CONSTANTS.get(name) or _get_contrast_class(name)
            case ast.List(items) | ast.Tuple(items):
                return [self._evaluate_node(item) for item in items]
            case ast.Dict(keys, values):
                return {
                    self._evaluate_node(key_node): self._evaluate_node(value_node)
                    for key_node, value_node in zip(filter(None, keys), values, strict=True)
                }
            case ast.UnaryOp(ast.Not(), operand):
                return 1.0 * np.logical_not(self._evaluate_condition(operand, node))
            case ast.BoolOp(boolean_operator, operands):
                logical_operator = (
                    operator.and_ if isinstance(boolean_operator, ast.And) else operator.or_
                )
                conditions = (self._evaluate_condition(operand, node) for operand in operands)
                return 1.0 * reduce(logical_operator, conditions)
            case ast.UnaryOp(unary_operator, operand):
                return functions.OPERATORS[type(unary_operator)](
                    self._evaluate_number(operand, node)
                )
            case ast.BinOp(left, binary_operator, right):
                left_value = self._evaluate_number(left, node)
                right_value = self._evaluate_number(right, node)
                return functions.OPERATORS[type(binary_operator)](left_value, right_value)
            case ast.Compare():
                return 1.0 * self._evaluate_comparison(node)
        assert isinstance(node, ast.Call)
        return self._evaluate_call(node)

    def _evaluate_operand(self, node: ast.expr, parent: ast.expr) -> Any:
        """Return the value of `node`, an operand of `parent`, as one column or a constant.

        Raise ModelError for a basis matrix, or for a vector that would broadcast across rows.
        """
        value = strip_contrasts(self._evaluate_node(node))
        if isinstance(value, dict) or (is_column(parent) and np.ndim(value) > is_column(node)):
            raise ModelError(
                f"In {self._format_node(parent)}, {self._format_node(node)} must be a single "
                "column or a single value."
            )
        return value

    def _evaluate_number(self, node: ast.expr, parent: ast.expr) -> Any:
        """Return the value of `node`, an operand of `parent` that must be numeric.

        Constants are converted to floats, since Python's integers and strings have no size limit.
        """
        value = self._evaluate_operand(node, parent)
        if isinstance(value, str) or getattr(value, "dtype", np.dtype(float)).kind in "OU":
            raise TypeError(f"{self._format_node(node)} is text or a factor, not a number")
        return value if value is None or is_column(node) else np.asarray(value, float)[()]

    def _evaluate_condition(self, node: ast.expr, parent: ast.expr) -> Any:
        """Evaluate `node`, an operand of the logical operation `parent`, and return booleans.

        Its values must be 0, 1 or missing.
        """
        value = self._evaluate_operand(node, parent)
        if not np.isin(pd.Series(value).dropna(), [0, 1]).all():
            raise ModelError(f"{self._format_node(node)} is not true or false. Compare it with ==.")
        return value == 1

    def _evaluate_comparison(self, node: ast.Compare) -> Any:
        """Return the boolean value of `node`, a comparison of two operands."""
        comparison_operator = node.ops[0]
        comparison_text = self._format_node(node)
        left_value = self._evaluate_operand(node.left, node)
        if isinstance(comparison_operator, ast.In):
            right_value = self._evaluate_node(node.comparators[0])
        else:
            right_value = self._evaluate_operand(node.comparators[0], node)
        _validate_operand_types(
            comparison_text, left_value, right_value, self._transform_state.is_fitted
        )
        _validate_operand_types(
            comparison_text, right_value, left_value, self._transform_state.is_fitted
        )

        operands = [left_value, right_value]
        if isinstance(comparison_operator, ast.Eq | ast.NotEq):
            if all(map(is_factor, operands)):  # their sets of levels may differ
                operands = [operand.astype(object) for operand in operands]
        elif not isinstance(comparison_operator, ast.In) and any(map(is_factor, operands)):
            operands = self._apply_level_order(comparison_text, operands)
        return functions.COMPARISONS[type(comparison_operator)](*operands)

    def _apply_level_order(self, comparison_text: str, operands: list[Any]) -> list[Any]:
        """Return the `operands` of an inequality, with each factor's levels in training order.

        During fitting, that order is saved in the transform state under `comparison_text`, the
        inequality's source text, such as `stage > "II"`.
        """
        stored_level_order = self._transform_state.get_call_state(comparison_text)
        if stored_level_order is None:
            factor_operands = list(filter(is_factor, operands))
            levels = factor_operands[0].cat.categories
            self._transform_state.transforms[comparison_text] = {"levels": levels.tolist()}
            if all(factor.cat.ordered for factor in factor_operands):
                return operands
            raise TypeError("the factor's labels have no order; list them with %in%")
        levels = pd.Index(stored_level_order["levels"])
        return [
            apply_fitted_levels(operand, levels).cat.as_ordered() if is_factor(operand) else operand
            for operand in operands
        ]

    def _evaluate_call(self, call: ast.Call) -> Any:
        """Return the value of the function `call`, such as `log(x)`, `C(x)` or `median(x)`."""
        function_name = ast.unparse(call.func)
        if function_name in functions.ELEMENTWISE_FUNCTIONS:
            return self._evaluate_elementwise_call(call, function_name)

        keywords = {
            str(keyword.arg): self._evaluate_node(keyword.value) for keyword in call.keywords
        }
        if function_name in functions.VECTOR_CONSTRUCTORS:
            build_vector = functions.VECTOR_CONSTRUCTORS[function_name]
            return build_vector(*map(self._evaluate_node, call.args), **keywords)
        if function_name in functions.CONTRAST_NAMES:
            contrast_class = _get_contrast_class(function_name)
            return contrast_class(*map(self._evaluate_node, call.args), **keywords)

        constant_arguments = [self._evaluate_node(argument) for argument in call.args[1:]]
        if function_name in functions.REDUCTIONS:
            return self._evaluate_reduction(call, constant_arguments, keywords)
        if function_name == "I" or function_name in SCALING_NAMES:  # these accept a basis matrix
            column = self._evaluate_node(call.args[0])
        else:
            column = self._evaluate_operand(call.args[0], call)
        if function_name in TRANSFORM_NAMES:
            return self._evaluate_transform(call, [column, *constant_arguments], keywords)
        if function_name == "relevel" and self._transform_state.is_fitted:
            return as_factor(column)  # the fitted levels determine the order
        return functions.COLUMN_FUNCTIONS[function_name](column, *constant_arguments, **keywords)

    def _evaluate_elementwise_call(self, call: ast.Call, function_name: str) -> Any:
        """Return the value of `call`, each of whose arguments may be a column or a scalar."""
        is_numeric = function_name in functions.NUMERIC_FUNCTIONS
        evaluate_argument = self._evaluate_number if is_numeric else self._evaluate_operand
        keywords = {
            str(keyword.arg): evaluate_argument(keyword.value, call) for keyword in call.keywords
        }
        arguments = [evaluate_argument(argument, call) for argument in call.args]
        value = functions.ELEMENTWISE_FUNCTIONS[function_name](*arguments, **keywords)
        return 1.0 * value if getattr(value, "dtype", None) == np.dtype(bool) else value

    def _evaluate_transform(
        self, call: ast.Call, arguments: list[Any], keywords: dict[str, Any]
    ) -> Any:
        """Return the value of `call`, a stateful transform such as `scale(x)` or `bs(x)`.

        `arguments` and `keywords` are its evaluated arguments. Its centre or knots are computed on
        first use, and stored for new data.
        """
        function_name = ast.unparse(call.func)
        if is_factor(strip_contrasts(arguments[0])):
            raise TypeError(f"{function_name}() takes numbers, not a factor")
        call_text = self._format_node(call)
        stored_state = self._transform_state.get_call_state(call_text)
        transformed_value, call_state = apply_transform(
            function_name, arguments, keywords, stored_state
        )
        if stored_state is None:
            self._transform_state.transforms[call_text] = call_state
        return transformed_value

    def _evaluate_reduction(
        self, call: ast.Call, constant_arguments: list[Any], keywords: dict[str, Any]
    ) -> Any:
        """Return the value of `call`, a column summary such as `median(x)`, from the training data.

        It is computed without missing values on first use, and stored for new data.
        `constant_arguments` and `keywords` are the arguments after the column.
        """
        call_text = self._format_node(call)
        stored_statistic = self._transform_state.get_call_state(call_text)
        if stored_statistic is None:
            function_name = ast.unparse(call.func)
            column_values = np.ravel(self._evaluate_number(call.args[0], call))
            if column_values.dtype.kind in "mM":
                raise TypeError(f"{function_name}() takes numbers, not dates or durations")
            observed_values = column_values[~np.isnan(column_values)]
            column_statistic = functions.REDUCTIONS[function_name](
                observed_values, *constant_arguments, **keywords
            )
            stored_statistic = {"value": column_statistic.tolist()}
            self._transform_state.transforms[call_text] = stored_statistic
        return np.array(stored_statistic["value"], float)[()]


def _get_contrast_class(name: str) -> Any:
    """Return formulaic's class for the contrasts called `name`, such as "contr.sum" or "Sum"."""
    from formulaic.transforms import TRANSFORMS

    prefix, _, attribute = name.partition(".")
    return getattr(TRANSFORMS[prefix], attribute) if attribute else TRANSFORMS[prefix]


def _validate_operand_types(
    comparison_text: str, operand: Any, other_operand: Any, is_fitted: bool
) -> None:
    """Raise DataError if the column `operand` is compared with an incompatible constant.

    `other_operand` is incompatible if it is text and the column is numeric or, during fitting
    (`is_fitted` is false), if it is not a level of the factor. The error quotes `comparison_text`.
    """
    if not isinstance(operand, pd.Series) or isinstance(other_operand, pd.Series | np.ndarray):
        return
    constants = other_operand if isinstance(other_operand, list) else [other_operand]
    for constant in constants:
        if is_factor(operand):
            if not is_fitted and constant not in (levels := operand.cat.categories.tolist()):
                raise DataError(
                    f"In {comparison_text}, no row has {constant!r}, only {format_items(levels)}."
                )
        elif isinstance(constant, str) and operand.dtype.kind == "f":
            raise DataError(
                f"In {comparison_text}, the text {constant!r} is compared with numbers or "
                "true/false. Drop the quotes."
            )
