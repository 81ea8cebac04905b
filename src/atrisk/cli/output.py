"""The options that select how a command prints its result, and which files it writes."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec

import atrisk as ar
from atrisk.cli.options import OptionalText, OptionGroup, declare_flag, declare_option
from atrisk.cli.parsing import parse_plot_options
from atrisk.core import tables
from atrisk.core.result import ResultBase
from atrisk.errors import DataError, ModelError
from atrisk.io.atomic_write import write_atomically

_STANDARD_OUTPUT = Path("-")
_NON_ASCII_PATTERN = re.compile(r"[^\x00-\x7e]")


@dataclass
class TableOutput(OptionGroup):
    """The command-line options that output a result as a text summary, as JSON or as CSV."""

    as_json: Annotated[
        bool, declare_flag("json", "Print one JSON object instead of the summary.")
    ] = False
    csv: Annotated[
        Path | None, declare_option("Write the table of estimates as CSV; - prints it.", "FILE")
    ] = None

    @property
    def prints_summary(self) -> bool:
        """Whether standard output receives the summary, rather than JSON or CSV."""
        return not self.as_json and self.csv != _STANDARD_OUTPUT

    def validate(self, input_paths: Iterable[Path]) -> None:
        """Raise if output options conflict, or an output path is invalid or in `input_paths`."""
        if self.as_json and self.csv == _STANDARD_OUTPUT:
            raise ModelError("--json and --csv - both use standard output. Give --csv a file name.")
        reserved_paths = [path.expanduser().resolve() for path in input_paths]
        for name, value in self.to_keywords().items():
            if not isinstance(value, Path) or (name, value) == ("csv", _STANDARD_OUTPUT):
                continue
            path = value.expanduser().resolve()
            if any(_is_same_file(path, reserved_path) for reserved_path in reserved_paths):
                raise DataError(
                    f"--{name} would overwrite {value}, which is an input or another output. "
                    "Name a different file."
                )
            if path.is_dir() or not path.parent.is_dir():
                raise DataError(f"Cannot write {value}. Name a file in an existing directory.")
            reserved_paths.append(path)

    def format_result(self, result: ResultBase) -> str:
        """Return the text of `result` for standard output."""
        if self.prints_summary:
            return str(result.summary())
        if self.as_json:
            return format_json(result.to_dict())
        return tables.format_csv(result.tidy()).removesuffix("\n")

    def write_files(self, result: ResultBase) -> None:
        """Write `result` to each file that these options name."""
        if self.csv is not None and self.csv != _STANDARD_OUTPUT:
            # Excel needs the byte order mark to detect UTF-8.
            write_atomically(self.csv, tables.format_csv(result.tidy()).encode("utf-8-sig"))


@dataclass
class ReportOutput(TableOutput):
    """`TableOutput` with options for an HTML report and a plot."""

    report: Annotated[
        Path | None, declare_option("Write a self-contained HTML report.", "FILE")
    ] = None
    plot: Annotated[Path | None, declare_option("Write a plot as .png, .svg or .pdf.", "FILE")] = (
        None
    )
    plot_kind: Annotated[
        OptionalText, declare_option("Kind of plot for --plot, such as records.", "KIND")
    ] = None
    plot_option: Annotated[
        list[str] | None,
        declare_option(
            "Option of --plot, as in term=age or ticks=0,12,24. Repeatable.", "NAME=VALUE"
        ),
    ] = None

    def validate(self, input_paths: Iterable[Path]) -> None:
        super().validate(input_paths)
        if self.plot:
            from atrisk.report.plots import get_image_format  # matplotlib is slow to import

            get_image_format(self.plot)  # raises for an unknown file extension
        elif self.plot_kind:
            raise ModelError("--plot-kind applies only to --plot. Add --plot FILE.")
        elif self.plot_option:
            raise ModelError("--plot-option applies only to --plot. Add --plot FILE.")

    def write_files(self, result: ResultBase) -> None:
        super().write_files(result)
        if self.report:
            ar.write_report(result, self.report)
        if self.plot:
            from atrisk.report.plots import write_plot

            write_plot(result, self.plot_kind, self.plot, parse_plot_options(self.plot_option))


@dataclass
class ModelOutput(ReportOutput):
    """`ReportOutput` with options for saving a fitted model."""

    save: Annotated[
        Path | None, declare_option("Save the fitted model, for atrisk predict.", "FILE")
    ] = None
    exact: Annotated[
        bool,
        declare_flag("exact", "Save the full Cox baseline hazard, which discloses event times."),
    ] = False

    def validate(self, input_paths: Iterable[Path]) -> None:
        super().validate(input_paths)
        if self.exact and not self.save:
            raise ModelError("--exact applies only to --save. Add --save FILE.")

    def write_files(self, result: ResultBase) -> None:
        if self.save:
            ar.save(result, self.save, exact=self.exact)
        super().write_files(result)


def format_json(value: object) -> str:
    """Return `value` as indented ASCII JSON, with null for NaN and infinities."""
    json_bytes = msgspec.json.encode(value, enc_hook=_convert_to_builtin)
    text = msgspec.json.format(json_bytes, indent=2).decode()
    # Escapes keep the JSON valid in any output encoding, and control characters off the terminal.
    return _NON_ASCII_PATTERN.sub(lambda match: json.dumps(match[0])[1:-1], text)


def _convert_to_builtin(value: object) -> float | str:
    """Convert a `value` that msgspec cannot encode: a NumPy float64 to float, others to str."""
    return float(value) if isinstance(value, float) else str(value)


def _is_same_file(path: Path, other_path: Path) -> bool:
    """Return whether two resolved paths are equal, or are links to one existing file."""
    if path == other_path:
        return True
    return path.exists() and other_path.exists() and path.samefile(other_path)
