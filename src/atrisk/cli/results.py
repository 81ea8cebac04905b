"""Results that hold the tables which a command computes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from atrisk.core import tables
from atrisk.core.report_content import PlotSpec, ReportChecks, ReportContent, format_titled_table
from atrisk.core.result import ResultBase

if TYPE_CHECKING:
    import pandas as pd


class TableResult(ResultBase):
    """A result that consists of one `table`, whose key in JSON output is `name`."""

    def __init__(self, name: str, table: pd.DataFrame) -> None:
        self._name = name
        self._table = table

    def summary(self) -> tables.Summary:
        return tables.Summary.from_sections([tables.format_data_frame(self._table)])

    def tidy(self) -> pd.DataFrame:
        return self._table

    def to_dict(self) -> dict[str, Any]:
        return {self._name: self._table.to_dict("records")}


class ResultWithTables(ResultBase):
    """A wrapper that adds `extra_tables`, keyed by name, to the summary and JSON of `result`.

    The extra table `csv_table_name`, if present, becomes the CSV output. Plots and the report are
    those of `result`. A table with an entry in `report_titles` also joins the report.
    """

    def __init__(
        self,
        result: ResultBase,
        extra_tables: dict[str, pd.DataFrame],
        report_titles: dict[str, str] | None = None,
        csv_table_name: str = "curve",
    ) -> None:
        self._titles = {name: name.replace("_", " ").capitalize() for name in extra_tables}
        self._report_titles = report_titles or {}
        self._titles |= self._report_titles
        self._csv_table_name = csv_table_name
        self._result = result
        self._extra_tables = extra_tables
        self.call = result.call

    def summary(self) -> tables.Summary:
        extra_sections = [
            [self._titles[name], *tables.format_data_frame(table)]
            for name, table in self._extra_tables.items()
        ]
        return tables.Summary.from_sections([*self._result.summary().sections, *extra_sections])

    def tidy(self) -> pd.DataFrame:
        table = self._extra_tables.get(self._csv_table_name)
        return self._result.tidy() if table is None else table

    def to_dict(self) -> dict[str, Any]:
        rows_by_name = {
            name: table.to_dict("records") for name, table in self._extra_tables.items()
        }
        return self._result.to_dict() | rows_by_name

    def list_plots(self) -> dict[str, PlotSpec]:
        return self._result.list_plots()

    def build_report(self) -> ReportContent:
        content = self._result.build_report()
        extra_sections = [
            format_titled_table(title, self._extra_tables[name])
            for name, title in self._report_titles.items()
        ]
        return content._replace(estimates=[*content.estimates, *extra_sections])

    def run_report_checks(self) -> ReportChecks:
        return self._result.run_report_checks()
