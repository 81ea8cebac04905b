"""The mapping between column names and the identifiers (slots) that represent them in code."""

import ast
import re

COLUMN_SLOT_PATTERN = re.compile(r"_slot(\d+)_")
COLUMN_OR_CALL_SLOT_PATTERN = re.compile(r"_(?:slot|call)\d+_")


class SymbolTable:
    """Assigns each column a slot: a Python identifier that replaces its name in code.

    Attributes:
        column_names: The columns in order of first use. The one at index 3 has the slot `_slot3_`.
    """

    def __init__(self) -> None:
        self.column_names: list[str] = []

    def get_or_assign_slot(self, column_name: str) -> str:
        """Return the placeholder identifier of `column_name`, such as `_slot3_`, added if new."""
        if column_name not in self.column_names:
            self.column_names.append(column_name)
        return f"_slot{self.column_names.index(column_name)}_"

    def restore_column_names(self, code: str) -> str:
        """Return `code` with each placeholder, such as `_slot3_`, replaced by its column name."""
        return COLUMN_SLOT_PATTERN.sub(lambda match: self.column_names[int(match[1])], code)

    def format_node(self, node: ast.AST) -> str:
        """Return the source text of the syntax tree `node`, with the user's column names."""
        return self.restore_column_names(ast.unparse(node))

    def find_columns(self, code: str) -> list[str]:
        """Return the distinct names of the columns that `code` uses, in order of appearance."""
        indices = map(int, COLUMN_SLOT_PATTERN.findall(code))
        return list(dict.fromkeys(self.column_names[index] for index in indices))
