"""The plots and report content that a result gives `atrisk.plot` and `atrisk.write_report`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from atrisk.core.tables import format_data_frame

if TYPE_CHECKING:
    import pandas as pd

_MAX_TABLE_ROWS = 60

type Sections = Sequence[Sequence[str]]  # each a list of lines, which may be table rows


class PlotSpec(NamedTuple):
    """One kind of plot of a result: its drawing function, caption and whether reports show it."""

    # Called with matplotlib axes and the user's keyword options. Returns the height in inches.
    draw: Callable[..., float]
    caption: str
    in_report: bool = True
    report_options: Mapping[str, Any] = {}  # keyword options of `draw` in a report


class ReportContent(NamedTuple):
    """The title and the text sections of a report."""

    title: str
    data: Sections  # the description of the data
    model: Sequence[str]  # paragraphs on the model and its likelihood
    estimates: Sections


class ReportFinding(NamedTuple):
    """The status and description of one model check, with no row or cluster identifiers."""

    status: str  # "ok", "flagged" or "not run"
    sentence: str


class ReportChecks(NamedTuple):
    """The findings and tables of the model checks in a report."""

    findings: Sequence[ReportFinding] = ()
    tables: Sections = ()


def format_titled_table(title: str, table: pd.DataFrame) -> list[str]:
    """Return text lines with `title` and up to `_MAX_TABLE_ROWS` rows of `table`."""
    if len(table) > _MAX_TABLE_ROWS:
        title += f" (the first {_MAX_TABLE_ROWS} of {len(table):,} rows)"
    return [f"{title}:", *format_data_frame(table.head(_MAX_TABLE_ROWS))]
