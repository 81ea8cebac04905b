"""The `atrisk split` and `atrisk merge` commands, which write start-stop rows."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

import atrisk as ar
from atrisk.cli.options import (
    FileArgument,
    OptionalText,
    OptionGroup,
    declare_column,
    declare_option,
)
from atrisk.cli.output import TableOutput
from atrisk.cli.parsing import parse_assignments, split_commas
from atrisk.cli.reading_options import ReadingOptions
from atrisk.cli.registration import register_command
from atrisk.cli.results import TableResult
from atrisk.core import tables
from atrisk.core.result import ResultBase

app = typer.Typer()

_PRINTED_ROW_COUNT = 10


@dataclass
class FollowUpOptions(OptionGroup):
    """The columns that give each row's period at risk and its event."""

    time: Annotated[str, declare_column("End of follow-up (default: time).")] = "time"
    event: Annotated[str, declare_column("Event indicator or condition (default: event).")] = (
        "event"
    )
    start: Annotated[OptionalText, declare_column("Entry or start times (default: 0).")] = None


class EpisodeResult(TableResult):
    """A table of start-stop rows, whose summary shows only the first ones."""

    def summary(self) -> tables.Summary:
        episodes = self.tidy()
        first_rows = episodes.head(_PRINTED_ROW_COUNT)
        heading = f"The first {len(first_rows)} of {len(episodes):,} episodes; --csv writes all"
        return tables.Summary.from_sections([[heading], tables.format_data_frame(first_rows)])


@register_command(
    app,
    "split",
    "atrisk split eyes.csv --cuts 12,24 --csv episodes.csv",
    output_class=TableOutput,
)
def run_split(
    file: FileArgument,
    cuts: Annotated[str, declare_option("Times at which to split, as in 12,24.", "LIST")],
    follow_up_options: FollowUpOptions,
    id: Annotated[OptionalText, declare_option("New column that numbers the rows.", "NAME")] = None,
    *,
    reading_options: ReadingOptions,
) -> ResultBase:
    """Split follow-up at cut times into start-stop rows."""
    source = reading_options.build_source(file)
    keywords = follow_up_options.to_keywords()
    return EpisodeResult(
        "episodes", ar.split_episodes(source, split_commas(cuts), id=id, **keywords)
    )


@register_command(
    app,
    "merge",
    "atrisk merge patients.csv --covariates labs.csv --update-time day --csv episodes.csv",
    "atrisk merge patients.csv --onset transplanted=wait --csv episodes.csv",
    'atrisk merge patients.csv --recurrences infections.csv --event "" --csv episodes.csv',
    output_class=TableOutput,
)
def run_merge(
    file: FileArgument,
    follow_up_options: FollowUpOptions,
    covariates: Annotated[
        list[Path] | None, declare_option("File with a row per measurement. Repeatable.", "FILE")
    ] = None,
    recurrences: Annotated[
        Path | None, declare_option("File with a row per recurrent event.", "FILE")
    ] = None,
    onset: Annotated[
        list[str] | None,
        declare_option("New 0/1 column, and the time it becomes 1. Repeatable.", "NAME=COLUMN"),
    ] = None,
    id: Annotated[str, declare_column("Subject identifiers in every file (default: id).")] = "id",
    update_time: Annotated[
        OptionalText, declare_column("Times of measurements and recurrences (default: --time).")
    ] = None,
    *,
    reading_options: ReadingOptions,
) -> ResultBase:
    """Merge time-varying covariates and recurrent events into start-stop rows."""
    episodes = ar.merge_episodes(
        reading_options.build_source(file),
        [reading_options.build_source(path) for path in covariates or []],
        recurrences=recurrences and reading_options.build_source(recurrences),
        onsets=parse_assignments(onset),
        id=id,
        time=follow_up_options.time,
        event=follow_up_options.event or None,
        start=follow_up_options.start,
        update_time=update_time,
    )
    return EpisodeResult("episodes", episodes)
