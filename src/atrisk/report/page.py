"""The HTML report of a result: one page that needs no other file and runs no script."""

import base64
import datetime
import platform
import re
import warnings
from importlib import metadata
from typing import NamedTuple

from atrisk.core.report_content import PlotSpec, ReportChecks, ReportFinding
from atrisk.core.result import ResultBase
from atrisk.core.tables import Summary
from atrisk.core.types import StrPath
from atrisk.errors import AtriskError, EmptyRiskSetWarning
from atrisk.io.atomic_write import write_atomically
from atrisk.progress import show_progress
from atrisk.report.plots import render_image, validate_result
from atrisk.version import __version__

_REPORTED_PACKAGES = "numpy", "scipy", "pandas", "jax", "formulaic", "scikit-learn"
# A recorded call refers to a data frame by the variable name `data`.
_DATA_FRAME_ARGUMENT = re.compile(r"[\s(]data[,)]")


class ReportFigure(NamedTuple):
    """One plot in a report."""

    caption: str
    svg_base64: str | None  # None if drawing failed, and the caption then gives the cause


@show_progress("Writing the report")
def write_report(
    result: ResultBase, path: StrPath, *, title: str | None = None, checks: bool = True
) -> None:
    """Write an HTML page with a result's data summary, model, estimates, plots, checks and call.

    Args:
        result: The result of an analysis, such as `fit`, `curve`, `ltmle` or `sensitivity`.
        path: The file to write.
        title: The page's heading. By default, the name of the model.
        checks: Whether to run the model checks, which can take longer than the fit.

    Raises:
        ModelError: `result` is not a result of atrisk.
        DataError: The file cannot be written.
    """
    import jinja2

    validate_result(result)
    content = result.build_report()
    findings, check_tables = _run_checks(result) if checks else ReportChecks()
    figures = [
        _render_figure(result, kind, spec)
        for kind, spec in result.list_plots().items()
        if spec.in_report
    ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = environment.get_template("page.html").render(
        title=title or content.title,
        subtitle=content.title if title else None,
        data_summary=Summary.from_sections(content.data),
        model_paragraphs=content.model,
        estimates=Summary.from_sections(content.estimates),
        figures=figures,
        findings=findings,
        check_tables=Summary.from_sections(check_tables),
        call=result.call,
        has_data_frame=_DATA_FRAME_ARGUMENT.search(result.call or "") is not None,
        versions=_format_versions(),
        date=datetime.date.today().isoformat(),
    )
    write_atomically(path, page.encode(errors="backslashreplace"))


def _run_checks(result: ResultBase) -> ReportChecks:
    """Return the model checks of `result`, or one "not run" finding that gives the cause."""
    try:
        return result.run_report_checks()
    except AtriskError as error:
        return ReportChecks([ReportFinding("not run", str(error))])


def _render_figure(result: ResultBase, kind: str, spec: PlotSpec) -> ReportFigure:
    """Return the plot `kind` of `result` as SVG, with the caption and options in `spec`.

    If it cannot be drawn, the figure has only a caption.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", EmptyRiskSetWarning)  # the summary reports it
            warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text
            svg = render_image(result, kind, "svg", spec.report_options)
    except AtriskError as error:
        return ReportFigure(f"The {kind} plot could not be drawn. {error}", None)
    return ReportFigure(spec.caption, base64.b64encode(svg).decode())


def _format_versions() -> str:
    """Return the versions of atrisk, Python and the numerical packages, joined by commas."""
    versions = {"atrisk": __version__, "Python": platform.python_version()}
    versions |= {name: metadata.version(name) for name in _REPORTED_PACKAGES}
    return ", ".join(f"{name} {version}" for name, version in versions.items())
