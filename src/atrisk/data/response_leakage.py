"""Detection of a regression whose covariates include its response."""

import ast
from collections.abc import Iterable

from atrisk.errors import ModelError
from atrisk.formula.allowlist import is_column
from atrisk.formula.expression import Expression
from atrisk.formula.parser import Formula
from atrisk.io.dates import DAYS_PER_UNIT
from atrisk.io.table import find_column_index

_CONDITIONAL_FUNCTION_NAMES = ("ifelse", "np.where")


def validate_response_not_covariate(
    formula: Formula, entry: str | None, covariate_names: Iterable[str], column_names: list[str]
) -> None:
    """Raise ModelError if `covariate_names` include the end time or event of the `formula`.

    Names are resolved against the table's `column_names`. Values known at the start of follow-up
    are allowed: the start of a start-stop row, the `entry` column, and the origin in
    `end - origin` or `days(origin, end)`.
    """

    def find_column_indices(names: Iterable[str]) -> set[int]:
        return {find_column_index(name, column_names) for name in names}

    if not (covariate_indices := find_column_indices(covariate_names)):
        return
    start_expression = Expression.from_option(entry) if entry else formula.response.get("start")
    start_column_indices = find_column_indices(start_expression.columns if start_expression else ())
    for argument_name, expression in formula.response.items():
        if argument_name == "start":
            continue
        outcome_nodes = (
            [expression.tree] if argument_name == "event" else _find_end_time_nodes(expression.tree)
        )
        for node in outcome_nodes:
            outcome_column_indices = find_column_indices(
                expression.scope.find_columns(ast.unparse(node))
            )
            if len(outcome_column_indices) > 1:  # in entry + duration, the duration is the outcome
                outcome_column_indices -= start_column_indices
            if outcome_column_indices and outcome_column_indices <= covariate_indices:
                raise ModelError(
                    f"{expression.scope.format_node(node)!r} is the response's own "
                    f"{'event' if argument_name == 'event' else 'time'}, which is not known "
                    "until follow-up ends, so it cannot be in a term, offset or stratum. For an "
                    'effect that changes with time, give time_varying={"term": "log(t)"}.'
                )


def _find_end_time_nodes(node: ast.expr) -> list[ast.expr]:
    """Return the subexpressions of the response time `node` that reveal when follow-up ended.

    For example, that is `end` in `end - origin` or `days(origin, end)`.
    """
    match node:
        case ast.BinOp(left, ast.Sub() | ast.Div(), _) if is_column(left):
            return _find_end_time_nodes(left)
        case ast.BinOp(left, _, right) if is_column(left) != is_column(right):
            return _find_end_time_nodes(left if is_column(left) else right)
        case ast.Call(ast.Name(name), [origin, end]) if name in DAYS_PER_UNIT:
            return [end if is_column(end) else origin]
        case ast.Call(function, [_, if_true, if_false]) if (
            ast.unparse(function) in _CONDITIONAL_FUNCTION_NAMES
        ):
            return [*_find_end_time_nodes(if_true), *_find_end_time_nodes(if_false)]
        case ast.Call(_, arguments):
            # In pmin(time, limit), the limit alone may be known in advance.
            columns = list(filter(is_column, arguments))
            return _find_end_time_nodes(columns[0]) if columns else []
    return [node]
