"""The syntax that a formula may use, checked on its syntax tree before anything is evaluated.

A valid tree holds only columns, constants, and the operators and functions of `functions`. Columns
appear only where they are mapped row by row or reduced to a stored value, so each row's value
depends on that row and the stored values alone.
"""

import ast

import numpy as np

from atrisk.errors import ModelError, format_suggestion
from atrisk.formula import functions
from atrisk.formula.slots import COLUMN_SLOT_PATTERN, SymbolTable
from atrisk.formula.transforms import TRANSFORM_NAMES

_ALLOWED_ATTRIBUTES = {*functions.CONSTANTS, *functions.CONTRAST_NAMES}


def validate_syntax(tree: ast.expr, symbols: SymbolTable) -> None:
    """Raise ModelError unless the syntax `tree` of a formula expression uses only allowed syntax.

    `symbols` supplies the user's column names for error messages.
    """
    try:
        if node := _find_disallowed_node(tree, symbols):
            raise ModelError(
                f"{symbols.format_node(node)!r} is not allowed in a formula, which may hold only "
                "columns, constants, operators and the documented functions. Add it to the data as "
                "a column."
            )
    except RecursionError:
        raise ModelError(
            "An expression is nested too deeply. Add its result to the data as a column."
        ) from None


def is_column(node: ast.AST) -> bool:
    """Return whether the expression `node` evaluates to one value per row, not to a constant."""
    if isinstance(node, ast.Name):
        return bool(COLUMN_SLOT_PATTERN.fullmatch(node.id))
    if isinstance(node, ast.Call) and ast.unparse(node.func) in functions.REDUCTIONS:
        return False
    return any(map(is_column, ast.iter_child_nodes(node)))


def is_stateful(tree: ast.expr) -> bool:
    """Return whether `tree` calls a function that depends on all rows, like `median` or `scale`."""
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return any(ast.unparse(call.func) in functions.STATEFUL_FUNCTION_NAMES for call in calls)


def _find_disallowed_node(node: ast.expr, symbols: SymbolTable) -> ast.expr | None:
    """Return the first node at or below `node` whose syntax a formula may not use, or None.

    A mistake with a specific message, such as an unknown function, raises ModelError instead.
    `symbols` supplies the user's column names for that message.
    """
    operand_nodes: list[ast.expr] = []  # the children that may be columns
    constant_nodes: list[ast.expr] = []  # the children that must be constants
    match node:
        case ast.Constant(int() | float() | str() | None):
            pass
        case ast.Name(name) if COLUMN_SLOT_PATTERN.fullmatch(name):
            pass
        case ast.Attribute() if ast.unparse(node) in _ALLOWED_ATTRIBUTES:
            pass
        case ast.Call() if _has_only_public_keywords(node):
            _validate_function_name(ast.unparse(node.func), symbols)
            operand_nodes, constant_nodes = _partition_arguments(node)
        case ast.BinOp(left, operator, right) if type(operator) in functions.OPERATORS:
            if isinstance(operator, ast.Pow) and np.isinf(_evaluate_constant_arithmetic(node)):
                raise ModelError(
                    f"The constant {symbols.format_node(node)} is too large for a float."
                )
            operand_nodes = [left, right]
        case ast.UnaryOp(ast.Not() | ast.USub() | ast.UAdd(), operand):
            operand_nodes = [operand]
        case ast.Compare(left, [ast.In()], constant_nodes):
            operand_nodes = [left]
        case ast.Compare(left, [operator], [right]) if type(operator) in functions.COMPARISONS:
            operand_nodes = [left, right]
        case ast.Compare():
            raise ModelError(
                f"Write {symbols.format_node(node)} as single comparisons joined by & or |."
            )
        case ast.BoolOp(_, operand_nodes):
            pass
        case ast.List(constant_nodes) | ast.Tuple(constant_nodes):
            pass
        case ast.Dict(keys, values) if all(keys):  # `**mapping` has the key None
            constant_nodes = [*filter(None, keys), *values]
        case _:
            return node
    for child in (*operand_nodes, *constant_nodes):
        if disallowed_node := _find_disallowed_node(child, symbols):
            return disallowed_node
    for child in constant_nodes:
        if is_column(child):
            raise ModelError(
                f"In {symbols.format_node(node)}, {symbols.format_node(child)} must be a constant, "
                "not a column."
            )
    return None


def _has_only_public_keywords(call: ast.Call) -> bool:
    """Return whether `call` has no `**mapping` and no keyword that starts with an underscore."""
    return all(keyword.arg and not keyword.arg.startswith("_") for keyword in call.keywords)


def _partition_arguments(call: ast.Call) -> tuple[list[ast.expr], list[ast.expr]]:
    """Split the arguments of `call` into (those that may be columns, those that must not be)."""
    function_name = ast.unparse(call.func)
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    if function_name in functions.ELEMENTWISE_FUNCTIONS:
        return arguments, []
    if function_name in functions.VECTOR_CONSTRUCTORS or function_name in functions.CONTRAST_NAMES:
        return [], arguments
    if not call.args or (function_name in TRANSFORM_NAMES and not is_column(call.args[0])):
        raise ModelError(f"{function_name}() takes a column as its first positional argument.")
    return arguments[:1], arguments[1:]


def _validate_function_name(function_name: str, symbols: SymbolTable) -> None:
    """Raise ModelError unless a formula may call `function_name`.

    `symbols` supplies the user's column names for the message.
    """
    if function_name == "lag":
        raise ModelError(
            "lag() would take values from other subjects' rows. Add each subject's earlier value "
            "to the data as a column."
        )
    if function_name == "tt":
        raise ModelError('tt() is not supported. Use time_varying={"x": "log(t)"} for the term x.')
    if function_name not in functions.FUNCTION_NAMES:
        allowed_function_names = sorted(
            functions.FUNCTION_NAMES, key=lambda name: ("." in name, name)
        )
        raise ModelError(
            f"The function {symbols.restore_column_names(function_name)}() is unknown or not "
            f"allowed in a formula. {format_suggestion(function_name, allowed_function_names)} "
            "Otherwise add its result to the data as a column."
        )


def _evaluate_constant_arithmetic(node: ast.expr) -> np.float64:
    """Return the value of `node` if it is arithmetic on numeric literals, and otherwise NaN."""
    match node:
        case ast.Constant(int(value) | float(value)):
            return np.float64(value if value < 1e308 else np.inf)
        case ast.BinOp(left, operator, right) if type(operator) in functions.OPERATORS:
            left_value = _evaluate_constant_arithmetic(left)
            right_value = _evaluate_constant_arithmetic(right)
            with np.errstate(all="ignore"):
                return functions.OPERATORS[type(operator)](left_value, right_value)
    return np.float64("nan")
