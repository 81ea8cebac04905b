"""The model checks of every cause of a competing risks regression."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from atrisk.core import tables
from atrisk.core.prediction import concat_keyed_tables
from atrisk.core.report_content import PlotSpec, ReportChecks, ReportContent
from atrisk.core.result import ResultBase
from atrisk.diagnostics.result import Check


@dataclass(frozen=True, eq=False, repr=False)
class CompetingCheck(ResultBase):
    """The result of `CompetingFit.check`. Its plots and report are those of the fit.

    Attributes:
        fit: The fit that was checked.
        checks: The `Check` of each cause, keyed by the label of the cause.
        call: The code that produced the result.
    """

    fit: ResultBase
    checks: dict[Any, Check]
    call: str | None = None

    @property
    def table(self) -> pd.DataFrame:
        """A row for each cause and check, with a "cause" column and those of `Check.table`."""
        cause_tables = {cause: check.table for cause, check in self.checks.items()}
        return concat_keyed_tables("cause", cause_tables)

    @property
    def findings(self) -> list[str]:
        """The conclusion of each check, preceded by its cause."""
        return [
            f"Cause {cause}: {finding}"
            for cause, check in self.checks.items()
            for finding in check.findings
        ]

    @property
    def flagged(self) -> list[tuple[Any, str]]:
        """The cause and the name of each check that detected a problem."""
        return [(cause, name) for cause, check in self.checks.items() for name in check.flagged]

    def tidy(self) -> pd.DataFrame:
        """Tabulate the checks.

        Returns:
            The same table as `table`.
        """
        return self.table

    def summary(self) -> tables.Summary:
        """Describe the checks as text.

        Returns:
            The model and formula, and then the status and finding of each check, by cause.
        """
        sections = []
        for cause, check in self.checks.items():
            heading, finding_lines = check.summary().sections
            sections.append([f"Cause {cause!r}", *finding_lines])
        return tables.Summary.from_sections([heading, *sections])

    def to_dict(self) -> dict[str, Any]:
        """Convert the checks to plain values for JSON.

        Returns:
            The key "causes", which holds each cause's `Check.to_dict`.
        """
        return {"causes": {str(cause): check.to_dict() for cause, check in self.checks.items()}}

    def list_plots(self) -> dict[str, PlotSpec]:
        return self.fit.list_plots()

    def build_report(self) -> ReportContent:
        return self.fit.build_report()

    def run_report_checks(self) -> ReportChecks:
        return ReportChecks(
            [
                finding._replace(sentence=f"Cause {cause}: {finding.sentence}")
                for cause, check in self.checks.items()
                for finding in check.run_report_checks().findings
            ]
        )
