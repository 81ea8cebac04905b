"""The runner of the model checks, and its result `Check`."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from atrisk.core import tables
from atrisk.core.report_content import PlotSpec, ReportChecks, ReportContent, ReportFinding
from atrisk.core.result import ResultBase
from atrisk.diagnostics import data_checks, hazard_checks
from atrisk.diagnostics.base import ModelDiagnostics
from atrisk.diagnostics.context import CheckContext, CheckThresholds, Finding
from atrisk.errors import ModelError
from atrisk.inference.fitted_model import FittedModel
from atrisk.progress import report_status, show_progress

_CHECKS: dict[str, Callable[[CheckContext], Finding | None]] = {
    "records": data_checks.check_records,
    "rounding": data_checks.check_rounding,
    "selection": data_checks.check_selection,
    "curve": hazard_checks.check_baseline_hazard,
    "proportional hazards": hazard_checks.check_proportional_hazards,
    "influence": data_checks.check_influence,
    "quasi-independence": hazard_checks.check_quasi_independence,
    "censoring weights": hazard_checks.check_censoring_weights,
}
_CHECKS_WITH_LABELLED_DETAILS = ("rounding", "selection", "influence")
_THRESHOLD_UPPER_BOUNDS = {"alpha": 1, "tiny": 1, "influence": np.inf}
_TABLE_COLUMNS = ["check", "status", "statistic", "df", "p.value", "finding"]
_MISSING_TEST_STATISTICS = (np.nan, np.nan, np.nan)  # statistic, degrees of freedom and p-value
_SUMMARY_WIDTH = 100
_STATUS_WIDTH = 9

# These findings name rows or clusters, which are often patients, so a report replaces them.
_ANONYMISED_FINDING_MESSAGES = {
    "influence": "Some rows or clusters have a large influence on an estimate. check() names them.",
    "selection": "Some rows or clusters have a very low selection probability. check() names them.",
}


@dataclass(frozen=True, eq=False, repr=False)
class Check(ResultBase):
    """The result of `Fit.check`. Its plots and report are those of the fit, with these findings.

    Attributes:
        fit: The fit that was checked.
        table: One row for each applicable check, with the columns "check", "status" ("ok",
            "flagged" or "not run"), "statistic", "df", "p.value" and "finding".
        details: A supporting table for each check that has one, by the check's name.
        call: The code that produced the result.
    """

    fit: FittedModel
    table: pd.DataFrame
    details: dict[str, pd.DataFrame]
    call: str | None = None

    @property
    def findings(self) -> list[str]:
        """The conclusion of each check, with a suggested remedy if it is flagged."""
        return self.table["finding"].tolist()

    @property
    def flagged(self) -> list[str]:
        """The names of the checks that detected a problem."""
        return self.table["check"][self.table["status"] == "flagged"].tolist()

    def tidy(self) -> pd.DataFrame:
        """Tabulate the checks.

        Returns:
            A copy of `table`.
        """
        return self.table.copy()

    def summary(self) -> tables.Summary:
        """Describe the checks as text.

        Returns:
            The model and formula, and then the status and finding of each check.
        """
        lines = []
        for status, finding in zip(self.table["status"], self.findings, strict=True):
            lines += textwrap.wrap(
                finding,
                _SUMMARY_WIDTH,
                initial_indent=status.ljust(_STATUS_WIDTH),
                subsequent_indent=" " * _STATUS_WIDTH,
            )
        heading = [f"{self.fit.predictor.title} regression: checks", self.fit.formula]
        return tables.Summary.from_sections([heading, lines])

    def to_dict(self) -> dict[str, Any]:
        """Convert the checks to plain values for JSON.

        Returns:
            The "formula", "findings" and "flagged", with "table" and each table of "details" as a
            list of rows.
        """
        details = {}
        for name, table in self.details.items():
            if name in _CHECKS_WITH_LABELLED_DETAILS:
                table = table.set_axis(table.index.map(str).rename("label")).reset_index()
            details[name] = tables.replace_nonfinite_with_none(table).to_dict("records")
        return {
            "formula": self.fit.formula,
            "findings": self.findings,
            "flagged": self.flagged,
            "table": tables.replace_nonfinite_with_none(self.table).to_dict("records"),
            "details": details,
        }

    def list_plots(self) -> dict[str, PlotSpec]:
        return self.fit.list_plots()

    def build_report(self) -> ReportContent:
        return self.fit.build_report()

    def run_report_checks(self) -> ReportChecks:
        findings = []
        for name, status, message in self.table[["check", "status", "finding"]].to_numpy():
            if status == "flagged":
                message = _ANONYMISED_FINDING_MESSAGES.get(name, message)
            findings.append(ReportFinding(status, message))
        return ReportChecks(findings)


@show_progress("Checking")
def run_checks(diagnostics: ModelDiagnostics, thresholds: CheckThresholds) -> Check:
    """Run every diagnostic check that applies to the fit of `diagnostics`, and return them all.

    `thresholds` holds the significance level and other limits at which a check reports a problem.
    """
    _validate_thresholds(thresholds)
    fit = diagnostics.fit
    context = CheckContext(diagnostics, thresholds)
    rows: list[tuple[object, ...]] = []
    details: dict[str, pd.DataFrame] = {}
    for name, run_check in _CHECKS.items():
        if name == "proportional hazards" and not fit.interpretation.is_constant:
            name = "time-varying effects"
        report_status(name)
        try:
            finding = run_check(context)
        except ModelError as error:
            message = f"The {name} check was not run. {error}"
            rows.append((name, "not run", *_MISSING_TEST_STATISTICS, message))
            continue
        if finding is None:
            continue
        status = "flagged" if finding.is_flagged else "ok"
        test_statistics = _MISSING_TEST_STATISTICS if finding.test is None else finding.test[1:]
        rows.append((name, status, *test_statistics, finding.message))
        if finding.details is not None:
            details[name] = finding.details
    call = fit.call and f"{fit.call}.check({format_thresholds(thresholds)})"
    return Check(fit, pd.DataFrame(rows, columns=_TABLE_COLUMNS), details, call)


def _validate_thresholds(thresholds: CheckThresholds) -> None:
    """Raise ModelError unless each of `thresholds` is a positive number below its upper bound."""
    values_by_name: dict[str, Any] = thresholds._asdict()
    for name, value in values_by_name.items():
        upper_bound = _THRESHOLD_UPPER_BOUNDS[name]
        if not (isinstance(value, Real) and 0 < float(value) < upper_bound):
            raise ModelError(f"{name} is a number between 0 and {upper_bound}, not {value!r}.")


def format_thresholds(thresholds: CheckThresholds) -> str:
    """Return the `thresholds` that differ from their defaults, as the text of keyword arguments."""
    return ", ".join(
        f"{name}={value:g}"
        for name, value in thresholds._asdict().items()
        if value != CheckThresholds._field_defaults[name]
    )
