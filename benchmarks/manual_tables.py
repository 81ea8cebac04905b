"""Format Markdown tables and write them into the manual."""

import re
from pathlib import Path

DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"
HEADER_LINE_COUNT = 2


def format_row(*cells):
    """Return `cells` as one row of a Markdown table."""
    return f"| {' | '.join(map(str, cells))} |"


def format_header(*column_names):
    """Return the two lines that start a Markdown table with `column_names`."""
    return [format_row(*column_names), "|---" * len(column_names) + "|"]


def print_row(*cells):
    """Print `cells` as one row of a Markdown table, without buffering."""
    print(format_row(*cells), flush=True)


def print_header(*column_names):
    """Print the header of a Markdown table with `column_names`."""
    print(*format_header(*column_names), sep="\n")


def update_table(page_name, marker, lines, merge_rows=False):
    """Write `lines` between `<!-- marker -->` and `<!-- end -->` in the page `page_name`.

    With `merge_rows`, existing rows are kept unless `lines` has a row with the same first cell.
    """
    path = DOCS_DIRECTORY / page_name
    text = path.read_text(encoding="utf-8")
    match = re.search(rf"<!-- {marker} -->\n\n(?P<table>.*?)\n<!-- end -->", text, re.DOTALL)
    if merge_rows:
        row_groups = _group_rows_by_name(match["table"].splitlines()) | _group_rows_by_name(lines)
        rows = [row for group in row_groups.values() for row in group]
        lines = [*lines[:HEADER_LINE_COUNT], *rows]
    table = "".join(f"{line}\n" for line in lines)
    start, end = match.span("table")
    path.write_text(text[:start] + table + text[end:], encoding="utf-8")


def _group_rows_by_name(lines):
    """Group the body of the table `lines` by first cell. An empty cell continues the group."""
    row_groups = {}
    name = None
    for row in lines[HEADER_LINE_COUNT:]:
        name = row.split("|")[1].strip() or name
        row_groups.setdefault(name, []).append(row)
    return row_groups
