"""The table for a paper that shows the effects on each cause side by side."""

from collections.abc import Mapping, Sequence
from typing import Any

from atrisk.core.prediction import concat_keyed_tables
from atrisk.regression.publication_table import PublicationTable, TableLine

_COMMON_HEADINGS = "Variable", "N"


def join_cause_tables(
    tables_by_cause: Mapping[Any, PublicationTable], ratio_label: str, final_notes: Sequence[str]
) -> PublicationTable:
    """Return one table with the columns of `tables_by_cause`, which have the same rows.

    The headings abbreviate `ratio_label`, such as "Hazard ratio", to its initials. A note that not
    all causes share is preceded by its cause, and `final_notes` come last.
    """
    first_table = next(iter(tables_by_cause.values()))
    common_count = sum(heading in _COMMON_HEADINGS for heading in first_table.header)
    header = list(first_table.header[:common_count])
    cells_by_row = [list(line.cells[:common_count]) for line in first_table.lines]
    common_notes = [
        note
        for note in first_table.notes
        if all(note in cause_table.notes for cause_table in tables_by_cause.values())
    ]
    initials = "".join(word[0].upper() for word in ratio_label.split())
    abbreviation = initials if len(initials) > 1 else ratio_label
    if abbreviation != ratio_label:
        common_notes.append(f"{abbreviation}: {ratio_label.lower()}.")
    cause_notes = []
    for cause, cause_table in tables_by_cause.items():
        cause_headings = cause_table.header[common_count:]
        header += [f"{cause}: {text.replace(ratio_label, abbreviation)}" for text in cause_headings]
        for cells, line in zip(cells_by_row, cause_table.lines, strict=True):
            cells.extend(line.cells[common_count:])
        cause_notes += [
            f"{cause}: {note}" for note in cause_table.notes if note not in common_notes
        ]
    lines = [
        TableLine(cells, line.is_indented)
        for cells, line in zip(cells_by_row, first_table.lines, strict=True)
    ]
    frames = {cause: cause_table.frame for cause, cause_table in tables_by_cause.items()}
    notes = [*common_notes, *cause_notes, *final_notes]
    return PublicationTable(header, lines, notes, concat_keyed_tables("cause", frames))
