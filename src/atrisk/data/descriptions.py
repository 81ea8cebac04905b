"""Report text on the record types in a dataset, and on its truncation."""

from atrisk.core import tables
from atrisk.data.summary import RECORD_TYPES, DataSummary

# For each record type: what it says about the event time, and its likelihood contribution.
_RECORD_TYPE_DEFINITIONS = [
    ("The event was at t", "f(t)"),
    ("It had not happened by t", "S(t)"),
    ("It had happened by t", "1 - S(t)"),
    ("It happened between s and t", "S(s) - S(t)"),
]


def tabulate_record_types(summary: DataSummary) -> list[str]:
    """Return the lines of a text table of the row counts in `summary` by censoring type.

    For each type (exact, or right-, left- or interval-censored), it also describes the row's
    contribution to the likelihood.
    """
    rows = [
        [record_type, f"{count:,}", *definition]
        for record_type, definition in zip(RECORD_TYPES, _RECORD_TYPE_DEFINITIONS, strict=True)
        if (count := summary.records[record_type])
    ]
    table_lines = tables.format_table(["Record", "Rows", "What is known", "Probability"], rows)
    return [*table_lines, "S is a row's survival function, and f its density."]


def describe_truncation(summary: DataSummary, unit_name: str) -> list[str]:
    """Return a report paragraph on the left and right truncation in `summary`, or [] if none.

    `unit_name` is the noun for the sampling unit, such as "row".
    """
    truncation_clauses = []
    if entry_column := summary.sampling_columns.entry:
        truncation_clauses.append(f"there was no event before {entry_column}")
    if truncation_column := summary.sampling_columns.right_truncation:
        truncation_clauses.append(f"the event came by {truncation_column}")
    if not truncation_clauses:
        return []
    return [
        f"A {unit_name} is in the data only because {' and '.join(truncation_clauses)}, so its "
        "contribution is divided by the probability of that."
    ]
