"""The base class of results: text, tables, plots, reports, saving and pickling."""

from __future__ import annotations

import pickle
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

from atrisk.core.report_content import PlotSpec, ReportChecks, ReportContent
from atrisk.core.tables import Summary
from atrisk.core.types import StrPath

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class ResultBase(ABC):
    """The base class of every analysis result, such as a fit or a survival curve.

    A subclass defines `summary`, `tidy` and `to_dict`. It adds plots with `list_plots`, report text
    with `build_report`, and saving with a `saved_kind` that `atrisk.registry.CODECS` lists.
    """

    call: str | None = None  # the code that produced the result
    saved_kind: ClassVar[str | None] = None

    @abstractmethod
    def summary(self) -> Summary:
        """Return the result as text, which a notebook displays as HTML tables."""

    @abstractmethod
    def tidy(self) -> pd.DataFrame:
        """Return the main table of estimates."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return the result as a JSON-compatible dictionary."""

    def list_plots(self) -> dict[str, PlotSpec]:
        """Return the kinds of plot that `plot` accepts, by name. The first is the default."""
        return {}

    def build_report(self) -> ReportContent:
        """Return the text of the report, by default from the sections of `summary`."""
        (title, *heading), *estimates = self.summary().sections
        return ReportContent(title, data=[heading], model=[], estimates=estimates)

    def run_report_checks(self) -> ReportChecks:
        """Run the model checks that the report shows, and return their findings and tables."""
        return ReportChecks()

    def plot(self, kind: str | None = None, *, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw the result with matplotlib.

        Args:
            kind: The name of the plot. By default, the first that applies to the result.
            ax: The axes to draw on. By default, those of a new figure.
            **options: The options of that kind of plot, such as `level`.

        Returns:
            The axes that were drawn on.

        Raises:
            ModelError: If the result has no such plot, or the plot has no such option.
        """
        from atrisk.report import plot  # matplotlib is slow to import

        return plot(self, kind, ax=ax, **options)

    def report(self, path: StrPath, *, title: str | None = None, checks: bool = True) -> None:
        """Write a self-contained HTML report, as `atrisk.write_report` does.

        Args:
            path: The file to write.
            title: The heading of the report. By default, the name of the model.
            checks: Whether to run and include the model checks.
        """
        from atrisk.report import write_report

        write_report(self, path, title=title, checks=checks)

    def save(self, path: StrPath, *, exact: bool = False) -> None:
        """Write a fitted regression as JSON for `atrisk.load`, as `atrisk.save` does.

        Args:
            path: The file to write.
            exact: Whether to store a Cox baseline hazard at full precision and in every stratum.
                Subjects' covariates can be recovered from such a file.

        Raises:
            ModelError: If the result is not a regression, or contains user-defined code.
            DataError: If the file cannot be written.
        """
        from atrisk.serialization import save

        save(self, path, exact=exact)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the attributes with cloudpickle, since they can hold user classes and closures."""
        import cloudpickle

        return _unpickle_result, (type(self), cloudpickle.dumps(vars(self)))


def _unpickle_result(result_class: type[ResultBase], pickled_attributes: bytes) -> ResultBase:
    """Return an instance of `result_class` whose `__dict__` is loaded from `pickled_attributes`."""
    result = object.__new__(result_class)
    vars(result).update(pickle.loads(pickled_attributes))  # results are frozen
    return result
