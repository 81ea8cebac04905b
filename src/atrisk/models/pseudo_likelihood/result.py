"""`CopulaFit`, the result of `fit_copula`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from atrisk.core import tables
from atrisk.core.report_content import PlotSpec, ReportChecks, ReportContent, format_titled_table
from atrisk.core.result import ResultBase
from atrisk.likelihood.compiled import CompiledModel
from atrisk.models.pseudo_likelihood.trees import NamedTree
from atrisk.plotting import style
from atrisk.plotting.tree import draw_tree, format_tau

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LABEL_WIDTH = 16


@dataclass(frozen=True, eq=False, repr=False)
class CopulaFit(ResultBase):
    """The result of `fit_copula`: a copula fitted by maximum pseudo-likelihood.

    Attributes:
        family: The name of the copula family, such as "Clayton copula".
        tree: The nesting structure, as nested lists of column names.
        table: A row for each node in pre-order, with its parameters and Kendall's tau, their
            standard errors, and the 95% confidence interval of tau.
        loglik: The pseudo-log-likelihood at the estimates.
        n: The number of rows used.
        dropped: The number of rows dropped for missing values.
        survival: Whether the copula applies to survival functions, not distribution functions.
        model: The copula with uniform margins. `model.eval(u, params)` is its log density.
        params: The estimates in the coordinates of `model`: each node's increment over its parent.
        comparison: The log-likelihood and AIC of each family fitted, in increasing order of AIC.
    """

    family: str
    tree: NamedTree
    table: pd.DataFrame
    loglik: float
    n: int
    dropped: int
    survival: bool
    model: CompiledModel
    params: np.ndarray
    comparison: pd.DataFrame | None = None

    @property
    def aic(self) -> float:
        """Akaike's information criterion, computed from the pseudo-log-likelihood."""
        return 2 * (len(self.params) - self.loglik)

    def tidy(self) -> pd.DataFrame:
        """Tabulate the estimates.

        Returns:
            `table`, with the label of each node in the column "node".
        """
        return self.table.reset_index()

    def to_dict(self) -> dict[str, Any]:
        """Convert the fit to plain values for JSON.

        Returns:
            The family, tree, fit statistics and row counts, and `tidy()` as the list "nodes".
        """
        return {
            "family": self.family,
            "tree": self.tree,
            "loglik": self.loglik,
            "aic": self.aic,
            "n": self.n,
            "dropped": self.dropped,
            "nodes": tables.replace_nonfinite_with_none(self.tidy()).to_dict("records"),
        }

    def summary(self) -> tables.Summary:
        """Format the fit as text.

        Returns:
            The row counts, each node's estimates, the fit statistics and any nodes at a boundary.
        """
        function_kind = "survival" if self.survival else "distribution"
        heading = [f"{self.family} of the {function_kind} functions, by ranks", f"{self.n:,} rows"]
        if self.dropped:
            heading.append(f"{self.dropped:,} more left out for missing values")
        estimates = self.table.drop(columns="at_boundary")
        rows = [[node, *tables.format_numbers(*values)] for node, *values in estimates.itertuples()]
        footer = [f"Pseudo-log-likelihood {self.loglik:.3f}, AIC {self.aic:.2f}"]
        footer += [
            f"At the boundary: {node} is no more dependent than what lies outside it."
            for node in self.table.index[self.table["at_boundary"]]
        ]
        node_table = tables.format_table(["Node", *estimates.columns], rows)
        return tables.Summary.from_sections([heading, node_table, footer])

    def list_plots(self) -> dict[str, PlotSpec]:
        """List the kinds of plot that `plot` accepts.

        Returns:
            The plot "tree", which draws the nesting structure.
        """
        caption = "The columns as they are nested, with Kendall's tau at each node."
        return {"tree": PlotSpec(self._draw_tree, caption)}

    def _draw_tree(self, ax: Axes) -> float:
        """Draw `tree` on `ax` with Kendall's tau at each node, and return the figure height."""
        taus: Iterator[float] = iter(self.table["tau"])

        def label_node(node: str | NamedTree) -> Any:
            if isinstance(node, str):
                return style.format_label(node, _MAX_LABEL_WIDTH)
            return format_tau(next(taus)), [label_node(child) for child in node]

        return draw_tree(ax, label_node(self.tree))

    def build_report(self) -> ReportContent:
        """Build the text of the HTML report.

        Returns:
            The summary's sections, with a description of the estimation method.
        """
        description = (
            "Each column is replaced by its ranks, or by its Kaplan-Meier curve if it is censored. "
            f"The estimates maximise the likelihood of those under the {self.family}, and their "
            "standard errors allow for the margins having been estimated."
        )
        return super().build_report()._replace(model=[description])

    def run_report_checks(self) -> ReportChecks:
        """Collect the model checks for the HTML report.

        Returns:
            The `comparison` of families by AIC, if there is one.
        """
        if self.comparison is None:
            return ReportChecks()
        return ReportChecks(tables=[format_titled_table("By AIC", self.comparison)])
