"""Translation of expressions from R's syntax to Python's, and their parsing and evaluation.

Expressions have R's meaning where Python's would silently differ: in Python `^` is exclusive or,
`&` binds tighter than `==`, True + True is True in an array, and a comparison with a misspelt label
is false rather than an error.
"""

import ast
import re
from collections.abc import Mapping
from typing import Any

from atrisk.errors import ModelError
from atrisk.formula import allowlist
from atrisk.formula.evaluation import Evaluator
from atrisk.formula.factors import strip_contrasts
from atrisk.formula.scanning import mask_quoted_text, split_top_level
from atrisk.formula.slots import COLUMN_SLOT_PATTERN, SymbolTable
from atrisk.formula.transform_state import TransformState
from atrisk.io.dates import DAYS_PER_UNIT

_TOKEN_PATTERN = re.compile(
    r"""
      "[^"]*" | '[^']*'                              # a string literal
    | `(?P<quoted_name>[^`]*)`
    | (?P<package>splines | rms | stats | base) ::   # a prefix of a function in R
    | \d[\w.]*                                       # a number
    | (?<![=!<>]) = \s* (?P<boolean>[TF]) \b         # T or F as a keyword argument
    | (?P<name>[^\W\d][\w.]*)                        # may contain dots, as in R
      (?P<suffix>\s* (?: \( | =(?!=) ))?             # follows a function or a keyword
    | (?P<operator>\^ | &&? | \|\|? | !(?!=) | %in%)
    """,
    re.VERBOSE,
)
# Keyed by the first character of R's operator.
_PYTHON_OPERATORS = {"^": "**", "&": " and ", "|": " or ", "!": " not ", "%": " in "}
# The Python spelling of each word that is never a column name.
_RESERVED_WORDS = {
    "TRUE": "True",
    "FALSE": "False",
    "Inf": "1e999",
    "Boundary.knots": "boundary_knots",
    "as.factor": "factor",
    "as.integer": "as_integer",
    "as.numeric": "as_numeric",
    "include.lowest": "include_lowest",
    **{word: word for word in ("True", "False", "None", "and", "or", "not", "in")},
}


class Scope(SymbolTable):
    """The columns of a formula expression, with methods to translate, parse and evaluate it."""

    def translate_to_python(self, text: str) -> str:
        """Translate `text` from R's syntax to Python's, with an identifier for each column."""
        return _TOKEN_PATTERN.sub(self._translate_token, text).strip()

    def _translate_token(self, token: re.Match[str]) -> str:
        """Return the Python code for `token`, a regex match of one name, literal or operator."""
        if token["package"]:
            return ""
        if token["boolean"]:
            return "=True" if token["boolean"] == "T" else "=False"
        if token["operator"]:
            return _PYTHON_OPERATORS[token["operator"][0]]
        name = token["name"] or ""
        if name in _RESERVED_WORDS:
            return _RESERVED_WORDS[name] + (token["suffix"] or "")
        if token["suffix"] or name.startswith(("contr.", "np.")):
            return token[0]
        column_name = token["quoted_name"] or name
        return self.get_or_assign_slot(column_name) if column_name else token[0]

    def find_factor_columns(self, code: str) -> list[str]:
        """Return the names of the columns that `code` declares to be factors, as in `C(stage)`."""
        column_slots = re.findall(r"\b(?:C|factor|relevel)\(\s*(\w+)\s*[,)]", code)
        return self.find_columns(" ".join(column_slots))

    def find_date_columns(self, code: str) -> list[str]:
        """Return the names of the columns that `code` passes to a duration function, like `days`.

        Raise ModelError if an argument of such a function is neither a column nor a string.
        """
        column_names = []
        for function_match in re.finditer(
            rf"\b(?:{'|'.join(DAYS_PER_UNIT)})\s*(?=\()", mask_quoted_text(code)
        ):
            remaining_code = code[function_match.end() :]
            closing_parenthesis_index = mask_quoted_text(remaining_code, mask_brackets=True).find(
                ")"
            )
            for argument in split_top_level(remaining_code[1:closing_parenthesis_index], ","):
                is_string = re.fullmatch(r"[\"'].*", argument)
                if not (is_string or COLUMN_SLOT_PATTERN.fullmatch(argument)):
                    raise ModelError(
                        f"{function_match[0]}() takes two columns of dates, or one and a date "
                        f'such as "2020-12-31", not {self.restore_column_names(argument)!r}.'
                    )
                column_names += self.find_columns(argument)
        return column_names

    def parse_code(self, code: str) -> ast.expr:
        """Return the syntax tree of `code`, or raise ModelError if it is not an expression."""
        try:
            return ast.parse(code, mode="eval").body
        except SyntaxError, ValueError, RecursionError, MemoryError:
            raise ModelError(
                f"Cannot read {self.restore_column_names(code)!r} as an expression. Check its "
                "brackets, and put backticks around a name with spaces."
            ) from None

    def evaluate_tree(
        self,
        tree: ast.expr,
        columns_by_slot: Mapping[str, Any],
        transform_state: TransformState | None = None,
    ) -> Any:
        """Validate the syntax `tree`, and evaluate it on the columns in `columns_by_slot`.

        `columns_by_slot` is keyed by the placeholder identifiers in `tree`. `transform_state`
        stores the medians and knots that calls compute from the data; if it is None, they are
        discarded.
        """
        allowlist.validate_syntax(tree, self)
        evaluator = Evaluator(
            self.format_node, columns_by_slot, transform_state or TransformState()
        )
        return strip_contrasts(evaluator.evaluate_tree(tree))
