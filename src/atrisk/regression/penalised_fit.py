"""`PenalisedFit`, the result of a ridge, lasso or elastic net regression."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from atrisk.core.confidence_level import compute_critical_value
from atrisk.core.numeric_options import parse_nonnegative_numbers
from atrisk.core.report_content import PlotSpec, ReportContent
from atrisk.core.result import ResultBase
from atrisk.core.tables import Summary, format_numbers, format_table
from atrisk.data.descriptions import tabulate_record_types
from atrisk.errors import ModelError, format_items
from atrisk.inference.parameters import ParameterRole
from atrisk.regression.descriptions import describe_model_assumptions
from atrisk.regression.penalty_plots import draw_cross_validation, draw_path
from atrisk.regression.penalty_summary import PenaltySummary
from atrisk.regression.plots import list_fit_plots
from atrisk.regression.result import Fit
from atrisk.regression.summary import format_heading

_MAX_SUMMARY_TERMS = 50
_NO_INFERENCE_NOTE = (
    "Penalised estimates are biased towards 0, so they have no confidence intervals or p-values"
)


@dataclass(frozen=True, eq=False, repr=False)
class PenalisedFit(Fit):
    """A ridge, lasso or elastic net regression, as returned by `atrisk.fit` with `penalty=`.

    It predicts as a `Fit` does. Its standard errors, prediction intervals, `aic` and `bic` are NaN,
    and the methods that only give confidence intervals or tests raise `ModelError`. `loglik` omits
    the penalty.

    Attributes:
        penalty_summary: The options of the penalty, and any cross-validation.
    """

    penalty_summary: PenaltySummary = field(kw_only=True)
    _compute_path: Callable[[np.ndarray | None], pd.DataFrame] | None = field(
        default=None, kw_only=True
    )

    @staticmethod
    def from_fit(
        fit: Fit,
        penalty_summary: PenaltySummary,
        compute_path: Callable[[np.ndarray | None], pd.DataFrame] | None = None,
    ) -> PenalisedFit:
        """Return `fit` with its `penalty_summary`, and `compute_path` to implement `path`."""
        attributes = {attribute.name: getattr(fit, attribute.name) for attribute in fields(fit)}
        return PenalisedFit(
            **attributes, penalty_summary=penalty_summary, _compute_path=compute_path
        )

    @property
    def penalty(self) -> float:
        """The penalty, as given or as selected by cross-validation."""
        return self.penalty_summary.penalty

    @property
    def cross_validation(self) -> pd.DataFrame | None:
        """The cross-validated deviance per row, or None if the penalty was given.

        The columns are penalty, deviance, and the std.error of its difference from the lowest.
        """
        if (results := self.penalty_summary.cross_validation) is None:
            return None
        return pd.DataFrame(
            {
                "penalty": results.penalties,
                "deviance": results.deviances,
                "std.error": results.standard_errors,
            }
        )

    def path(self, penalties: ArrayLike | None = None) -> pd.DataFrame:
        """Compute the coefficients along a sequence of penalties.

        Args:
            penalties: Positive numbers. By default up to 100, starting where every penalised
                coefficient is 0.

        Returns:
            A table indexed by decreasing penalty, with a column for each element of `coef`.

        Raises:
            ModelError: If a penalty is not positive, or the model was loaded from a file.
            ConvergenceError: If the likelihood has no maximum at one of `penalties`.
        """
        if self._compute_path is None:
            raise ModelError("path() needs the fitted rows, and a saved model has none.")
        if penalties is None:
            return self._compute_path(None)
        sorted_penalties = np.unique(parse_nonnegative_numbers("penalties", penalties))
        if not 0 < sorted_penalties[0] <= sorted_penalties[-1] < np.inf:
            raise ModelError(f"penalties must be positive and finite, not {penalties!r}.")
        return self._compute_path(sorted_penalties[::-1])

    def require_standard_errors(self, method_name: str) -> None:
        raise ModelError(
            f"{method_name} does not support a fit with penalty=, whose estimates are biased "
            "towards 0. For inference, fit prespecified terms without a penalty. To assess "
            "predictions, use validate()."
        )

    def tidy(
        self, level: float = 0.95, method: str | None = None, exponentiate: bool = False
    ) -> pd.DataFrame:
        """Tabulate the coefficients, including those that are 0.

        Args:
            level: Not used, since there are no confidence intervals.
            method: Must be None.
            exponentiate: Whether the estimates are ratios, not their logarithms.

        Returns:
            A row for each term, with the columns term and estimate.

        Raises:
            ModelError: If `method` is given, or `level` is not between 0 and 1.
        """
        compute_critical_value(level)  # validates `level`
        if method is not None:
            self.require_standard_errors("method=")
        coef = self.coef
        estimates = np.exp(coef.to_numpy()) if exponentiate else coef.to_numpy()
        return pd.DataFrame({"term": coef.index, "estimate": estimates})

    def glance(self) -> pd.DataFrame:
        """Return one row with the columns nobs, nevent, nonzero, logLik, penalty and l1_ratio."""
        row = {
            "nobs": self.n if self.census.weight_type == "sampling" else self.census.total_weight,
            "nevent": self.event_count,
            "nonzero": np.count_nonzero(self.coef),
            "logLik": self.loglik,
            "penalty": self.penalty,
            "l1_ratio": self.penalty_summary.l1_ratio,
        }
        return pd.DataFrame([row])

    def to_dict(self) -> dict[str, Any]:
        """Return the estimates and the penalty as plain values for JSON."""
        summary = self.penalty_summary
        results = self.cross_validation
        return super().to_dict() | {
            "penalty": summary.penalty,
            "l1_ratio": summary.l1_ratio,
            "standardise": summary.standardise,
            "unpenalised": summary.unpenalised,
            "cross_validation": None if results is None else results.to_dict("list"),
        }

    def summary(self) -> Summary:
        """Return the model, penalty and nonzero coefficients as text."""
        penalty_summary = self.penalty_summary
        heading = [*format_heading(self), penalty_summary.describe_penalty()]
        if penalty_summary.unpenalised:
            heading.append(f"Not penalised: {format_items(penalty_summary.unpenalised)}")
        sections = [heading, self._format_coefficients()]
        for role in (ParameterRole.BASELINE, ParameterRole.ANCILLARY):
            estimates = self.parameters.compute_estimates(role)
            if rows := [[str(name), *format_numbers(value)] for name, value in estimates.items()]:
                sections.append(format_table([role.name.capitalize(), "estimate"], rows))
        partial_label = " partial " if self.predictor.uses_partial_likelihood else "-"
        loglik_line = f"Log{partial_label}likelihood {self.loglik:.3f}, without the penalty"
        return Summary.from_sections([*sections, [loglik_line, _NO_INFERENCE_NOTE, *self.notes]])

    def _format_coefficients(self) -> list[str]:
        """Return the lines of a table of the largest nonzero coefficients, and of their count."""
        coef = self.coef
        nonzero_count = np.count_nonzero(coef)
        count_line = f"{nonzero_count:,} of {len(coef):,} coefficients are nonzero"
        if nonzero_count > _MAX_SUMMARY_TERMS:
            count_line += f". These are the {_MAX_SUMMARY_TERMS} largest per standard deviation"
        magnitudes = np.abs(coef.to_numpy() * self.penalty_summary.column_scales)
        indices = np.sort(np.argsort(-magnitudes)[: min(nonzero_count, _MAX_SUMMARY_TERMS)])
        with np.errstate(over="ignore"):
            rows = [
                [str(name), *format_numbers(value, np.exp(value))]
                for name, value in coef.iloc[indices].items()
            ]
        header = ["", "coef", self.interpretation.ratio_name]
        return [*(format_table(header, rows) if rows else []), count_line]

    def list_plots(self) -> dict[str, PlotSpec]:
        """Return the kinds of plot that `plot` accepts, by name. The first is the default."""
        summary = self.penalty_summary
        plots = {}
        if self._compute_path is not None:
            plots["path"] = PlotSpec(
                partial(draw_path, self.path, summary, self.coef),
                "Each coefficient against the penalty. The largest in the fit are labelled.",
            )
        if summary.cross_validation is not None:
            plots["cv"] = PlotSpec(
                partial(draw_cross_validation, summary.cross_validation, summary.penalty),
                "The held-out deviance, with one standard error of its difference from the lowest.",
            )
        fit_plots = list_fit_plots(self)
        return plots | {name: fit_plots[name] for name in ("fitted", "records", "survival")}

    def build_report(self) -> ReportContent:
        """Return the text of the report: the summary, censoring counts and model description."""
        content = ResultBase.build_report(self)
        penalty_paragraph = (
            f"{self.penalty_summary.describe_penalty()}. The estimates maximise the log-likelihood "
            f"per row minus the penalty. {_NO_INFERENCE_NOTE}."
        )
        return content._replace(
            data=[*content.data, tabulate_record_types(self.census)],
            model=[*describe_model_assumptions(self), penalty_paragraph],
        )
