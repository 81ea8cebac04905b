"""A formatted table of estimates, with its rendering as text, HTML, Markdown and LaTeX."""

import html
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from atrisk.core.tables import escape_nonprintable, format_table
from atrisk.core.types import StrPath
from atrisk.errors import get_choice
from atrisk.io.atomic_write import write_atomically

_MARKDOWN_SPECIAL_CHARACTER = re.compile(r"[\\`*_{}\[\]<>#|$~^&@!]")
_LATEX_REPLACEMENTS = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",  # at the start of a row, "[" and "*" would be read as arguments of \\
        "*": "{*}",
        "∞": r"$\infty$",
        "×": r"$\times$",  # noqa: RUF001
        "≤": r"$\leq$",
        "≥": r"$\geq$",
    }
)


class TableLine(NamedTuple):
    """The unescaped cells of one row, and whether it is a level under a variable's heading."""

    cells: Sequence[str]
    is_indented: bool


@dataclass(frozen=True, eq=False, repr=False)
class PublicationTable:
    """A table of estimates for a paper, as returned by `Fit.table`.

    Attributes:
        header: The heading of each column.
        lines: The formatted rows.
        notes: The sentences below the table.
        frame: The unrounded numbers, with a row for each of `lines`.
    """

    header: Sequence[str]
    lines: Sequence[TableLine]
    notes: Sequence[str]
    frame: pd.DataFrame

    def format_lines(self) -> list[str]:
        """Return the table and its notes as lines of plain text."""
        # A browser keeps this indentation in a report, where it would collapse ordinary spaces.
        escaped_rows = self._escape_rows(str, "· ")
        return [*format_table(self.header, escaped_rows), *map(escape_nonprintable, self.notes)]

    def to_html(self) -> str:
        """Return the table as an HTML fragment, which a word processor can also open."""
        header_cells = "".join(
            _format_html_cell("th", text, index) for index, text in enumerate(self.header)
        )
        body_rows = [
            "".join(
                _format_html_cell("td", text, index, line.is_indented)
                for index, text in enumerate(line.cells)
            )
            for line in self.lines
        ]
        rule = "border-top: 1px solid; border-bottom: 1px solid"
        return "\n".join(
            [
                # Without these classes, notebooks typeset the text between dollar signs as TeX.
                '<div class="tex2jax_ignore mathjax_ignore">',
                f'<table style="border-collapse: collapse; {rule}">',
                f'<thead><tr style="{rule}">{header_cells}</tr></thead>',
                "<tbody>",
                *(f"<tr>{cells}</tr>" for cells in body_rows),
                "</tbody>",
                "</table>",
                f"<p><small>{_escape_html(' '.join(self.notes))}</small></p>",
                "</div>\n",
            ]
        )

    def to_markdown(self) -> str:
        """Return the table as a pipe table, which GitHub, Pandoc and Quarto render."""
        escaped_rows = [
            list(map(_escape_markdown, self.header)),
            [":--", *["--:"] * (len(self.header) - 1)],
            *self._escape_rows(_escape_markdown, "&emsp;"),
        ]
        table_text = "".join(f"| {' | '.join(row)} |\n" for row in escaped_rows)
        return f"{table_text}\n{_escape_markdown(' '.join(self.notes))}\n"

    def to_latex(self) -> str:
        """Return the table as a LaTeX `tabular`, which needs the booktabs package."""
        body_rows = self._escape_rows(_escape_latex, r"\quad ")
        return "\n".join(
            [
                rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}",
                r"\toprule",
                " & ".join(map(_escape_latex, self.header)) + r" \\",
                r"\midrule",
                *(" & ".join(row) + r" \\" for row in body_rows),
                r"\bottomrule",
                r"\end{tabular}",
                rf"\par{{\footnotesize {_escape_latex(' '.join(self.notes))}\par}}",
                "",
            ]
        )

    def write(self, path: StrPath) -> None:
        """Write the table to a file.

        Args:
            path: A file name that ends in .html, .md or .tex, which selects the format.

        Raises:
            ModelError: If `path` has another suffix.
            DataError: If the file cannot be written.
        """
        write_atomically(path, get_table_renderer(path)(self).encode())

    def _escape_rows(self, escape: Callable[[str], str], indentation: str) -> list[list[str]]:
        """Return the cells of `lines` after `escape`, with `indentation` before each level."""
        escaped_rows = []
        for line in self.lines:
            label, *value_cells = map(escape, line.cells)
            escaped_rows.append([indentation * line.is_indented + label, *value_cells])
        return escaped_rows

    def __repr__(self) -> str:
        return "\n".join(self.format_lines())

    def _repr_html_(self) -> str:
        return self.to_html()


def get_table_renderer(path: StrPath) -> Callable[[PublicationTable], str]:
    """Return the rendering method for the suffix of `path`, or raise ModelError if it has none."""
    renderers = {
        ".html": PublicationTable.to_html,
        ".md": PublicationTable.to_markdown,
        ".tex": PublicationTable.to_latex,
    }
    return get_choice("table format", Path(path).suffix, renderers)


def _format_html_cell(tag: str, text: str, column_index: int, is_indented: bool = False) -> str:
    """Return the element `tag` with `text`, aligned left if `column_index` is 0."""
    alignment = "right" if column_index else "left"
    left_padding = "2em" if is_indented and not column_index else "0.6em"
    style = f"text-align: {alignment}; padding: 0.2em 0.6em 0.2em {left_padding}"
    return f'<{tag} style="{style}">{_escape_html(text)}</{tag}>'


def _escape_html(text: str) -> str:
    """Escape `text` as ASCII, so that the fragment needs no declaration of its encoding."""
    return html.escape(escape_nonprintable(text)).encode("ascii", "xmlcharrefreplace").decode()


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL_CHARACTER.sub(r"\\\g<0>", escape_nonprintable(text))


def _escape_latex(text: str) -> str:
    return escape_nonprintable(text).translate(_LATEX_REPLACEMENTS)
