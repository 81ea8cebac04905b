"""The options and the result of the commands that write a table for a paper."""

import inspect
from annotationlib import Format
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from atrisk.cli.options import OptionGroup, declare_option
from atrisk.cli.output import ReportOutput
from atrisk.cli.parsing import parse_assignments
from atrisk.core import tables
from atrisk.core.report_content import PlotSpec, ReportChecks, ReportContent
from atrisk.core.result import ResultBase

if TYPE_CHECKING:
    import pandas as pd

    from atrisk.regression.publication_table import PublicationTable


@dataclass
class LabelOptions(OptionGroup):
    """The options that set the text and the rounding of a table."""

    label: Annotated[
        list[str] | None,
        declare_option(
            'Text for a column or level, as in "sex=f: Female". Repeatable.', "KEY:TEXT"
        ),
    ] = None
    digits: Annotated[int, declare_option("Decimals of a ratio (default 2).", "N")] = 2

    def parse_labels(self) -> dict[str, str]:
        """Return the text of each `--label`, by column or level."""
        return parse_assignments(self.label, ":")


class PublicationResult(ResultBase):
    """A wrapper of `result` whose summary and report show the formatted `table`.

    Each plot receives those of `plot_options` that it accepts. If `outputs_table_rows` is true, the
    CSV and JSON outputs are the rows of `table`, and otherwise those of `result`. The forest plot
    shows any time-varying term at `forest_times`.
    """

    def __init__(
        self,
        result: ResultBase,
        table: PublicationTable,
        plot_options: Mapping[str, Any],
        outputs_table_rows: bool = False,
        forest_times: Sequence[str] | None = None,
    ) -> None:
        self.table = table
        self.call = result.call
        self._result = result
        self._plot_options = plot_options
        self._forest_times = forest_times
        self._outputs_table_rows = outputs_table_rows

    def summary(self) -> tables.Summary:
        heading = self._result.summary().sections[0]
        return tables.Summary.from_sections([heading, self.table.format_lines()])

    def tidy(self) -> pd.DataFrame:
        return self.table.frame if self._outputs_table_rows else self._result.tidy()

    def to_dict(self) -> dict[str, Any]:
        if self._outputs_table_rows:
            return {"rows": tables.replace_nonfinite_with_none(self.tidy()).to_dict("records")}
        return self._result.to_dict()

    def list_plots(self) -> dict[str, PlotSpec]:
        plots = {}
        for name, spec in self._result.list_plots().items():
            parameters = inspect.signature(spec.draw, annotation_format=Format.STRING).parameters
            options = {key: value for key, value in self._plot_options.items() if key in parameters}
            if name == "forest" and self._forest_times:
                options["times"] = self._forest_times
            plots[name] = spec._replace(draw=partial(spec.draw, **options))
        return plots

    def build_report(self) -> ReportContent:
        content = self._result.build_report()
        # The first section of estimates is the same table, without the options.
        return content._replace(estimates=[self.table.format_lines(), *content.estimates[1:]])

    def run_report_checks(self) -> ReportChecks:
        return self._result.run_report_checks()


@dataclass
class PublicationOutput(ReportOutput):
    """`ReportOutput` with an option that writes the table of a `PublicationResult`."""

    table: Annotated[
        Path | None, declare_option("Write the formatted table as .html, .md or .tex.", "FILE")
    ] = None

    def validate(self, input_paths: Iterable[Path]) -> None:
        super().validate(input_paths)
        if self.table:
            from atrisk.regression.publication_table import get_table_renderer  # imports pandas

            get_table_renderer(self.table)  # raises for an unknown file extension

    def write_files(self, result: ResultBase) -> None:
        assert isinstance(result, PublicationResult)
        if self.table:
            result.table.write(self.table)
        super().write_files(result)
