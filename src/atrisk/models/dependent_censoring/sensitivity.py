"""Sensitivity analysis over the assumed dependence between event and dropout, and its result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from atrisk.core import tables
from atrisk.core.confidence_level import compute_critical_value
from atrisk.core.prediction import concat_keyed_tables
from atrisk.core.report_content import PlotSpec, ReportContent
from atrisk.core.result import ResultBase
from atrisk.core.types import DataLike
from atrisk.data.descriptions import tabulate_record_types
from atrisk.errors import DataError
from atrisk.io.table import Table
from atrisk.models.dependent_censoring.plots import draw_effects_by_tau, draw_survival_by_tau
from atrisk.models.dependent_censoring.summary import DependentCensoringSummary
from atrisk.models.dependent_censoring.tipping_points import find_tipping_points
from atrisk.regression.descriptions import describe_fit
from atrisk.regression.effect_plots import format_ratio_label
from atrisk.regression.result import Fit

_MODEL_DESCRIPTION = (
    "The data carry little information on the dependence between dropout and the event, so "
    "Kendall's tau between their times is fixed at each of several values. A positive tau means "
    "that subjects who drop out early tend to have earlier event times."
)
_DEFAULT_TIME_COUNT = 13


def analyse_sensitivity(
    fit_at_tau: Callable[[float], Fit],
    taus: Sequence[float],
    data: DataLike,
    times: ArrayLike | None,
    at: Mapping[str, Any] | None,
    given: float | None,
    level: float,
) -> Sensitivity:
    """Return how the estimates vary with Kendall's tau between event and dropout times.

    `fit_at_tau` fits the model at each of `taus`, which must include 0. Survival at `times` is
    averaged over `data`, with the covariates in `at` fixed, conditional on survival to the time
    `given`. `level` is the confidence level.
    """
    critical_value = compute_critical_value(level)
    dataset = fit_at_tau(0.0).get_dataset()
    fits = {tau: fit_at_tau(tau) for tau in taus}
    lower, upper, entry = dataset.records
    first_entry = 0.0 if entry is None else float(entry.min())
    start_time = first_entry if given is None else given
    if times is None:
        times = np.linspace(start_time, lower[upper < np.inf].max(), _DEFAULT_TIME_COUNT)

    def standardise_fits(population: Table) -> dict[float, pd.DataFrame]:
        return {
            tau: fit.standardise(
                population, times=times, at=at, given=start_time, level=level, sampled=True
            )
            for tau, fit in fits.items()
        }

    table = Table(
        data,
        [
            *dataset.covariate_reader.columns,
            *dataset.sampling_columns.columns,
            *dataset.cluster_codes_by_level,
        ],
    )
    try:
        curves = standardise_fits(table)
    except DataError:  # a row that the fit dropped can have a factor level with no coefficient
        curves = standardise_fits(table.select_rows(np.flatnonzero(dataset.used_row_mask)))
    tipping_points = find_tipping_points(fit_at_tau, fits, critical_value)
    coefficient_tables = {tau: fit.tidy(level) for tau, fit in fits.items()}
    return Sensitivity(
        fits=fits,
        table=concat_keyed_tables("tau", coefficient_tables),
        curves=concat_keyed_tables("tau", curves),
        tipping=tipping_points,
        level=level,
    )


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(ResultBase):
    """The result of `sensitivity`: estimates under several degrees of dependent censoring.

    Attributes:
        fits: The joint fit at each Kendall's tau. At 0, censoring is independent.
        table: The coefficients and their confidence intervals, with a row for each tau and term.
        curves: The standardised survival estimates, with a row for each tau and time.
        tipping: The tipping points: each "tau" at which the conclusion about a "term" changes,
            with the conclusion that it changes "from" and "to".
        level: The confidence level of the intervals.
    """

    fits: dict[float, Fit]
    table: pd.DataFrame
    curves: pd.DataFrame
    tipping: pd.DataFrame
    level: float

    @property
    def profile(self) -> pd.DataFrame:
        """The log-likelihood at each tau, with any sampling weights scaled to a mean of 1."""
        independent_fit = self.fits[0]
        data_summary = independent_fit.census
        has_sampling_weights = data_summary.weight_type == "sampling"
        weight_scale = (
            data_summary.total_weight / independent_fit.n if has_sampling_weights else 1.0
        )
        logliks = [fit.loglik / weight_scale for fit in self.fits.values()]
        return pd.DataFrame({"tau": list(self.fits), "loglik": logliks})

    @property
    def findings(self) -> list[str]:
        """Sentences that say at which Kendall's tau, if any, each term's significance changes."""
        tau_range = f"{min(self.fits):g} to {max(self.fits):g}"
        sentences = []
        for term in self.fits[0].coef.index:
            tipping_points = self.tipping[self.tipping["term"] == term].to_numpy()
            sentences += [
                f"The effect of {term} is {conclusion_before} under independent censoring, and "
                f"becomes {conclusion_after} at a tau of {tau:.2f}."
                for _, tau, conclusion_before, conclusion_after in tipping_points
            ] or [f"The conclusion about {term} is the same at every tau tried, from {tau_range}."]
        return sentences

    def tidy(self) -> pd.DataFrame:
        """Tabulate the coefficients at each tau.

        Returns:
            A copy of `table`, with a row for each tau and term.
        """
        return self.table.copy()

    def summary(self) -> tables.Summary:
        """Format the analysis as text.

        Returns:
            The coefficients and the log-likelihood at each tau, followed by `findings`.
        """
        fit = self.fits[0]
        dependence = cast(DependentCensoringSummary, fit.dependence_summary)
        title = f"{fit.predictor.title} regression: sensitivity to {dependence.title}"
        heading = [title, fit.formula, *fit.census.format_lines()]
        effect_rows = (
            [
                row.term,
                f"{row.tau:g}",
                *tables.format_numbers(row.estimate),
                tables.format_interval(*row[-2:]),
            ]
            for term in fit.coef.index
            for row in cast(Any, self.table[self.table["term"] == term].itertuples())
        )
        effect_header = [
            "",
            "tau",
            fit.interpretation.coefficient_name,
            f"{100 * self.level:g}% interval",
        ]
        effect_lines = [] if self.table.empty else tables.format_table(effect_header, effect_rows)
        profile_rows = ([f"{tau:g}", f"{loglik:.2f}"] for tau, loglik in self.profile.to_numpy())
        profile = tables.format_table(["tau", "log-likelihood"], profile_rows)
        return tables.Summary.from_sections([heading, effect_lines, profile, self.findings])

    def to_dict(self) -> dict[str, Any]:
        """Convert the analysis to plain values for JSON.

        Returns:
            A description of the model, the `findings`, and each table as a list of records.
        """
        fit = self.fits[0]
        frames = {
            "table": self.table,
            "curves": self.curves,
            "tipping": self.tipping,
            "profile": self.profile,
        }
        return {
            "formula": fit.formula,
            "n": fit.n,
            "scale": fit.predictor.scale,
            "effects": fit.interpretation.title,
            "level": self.level,
            "findings": self.findings,
            **{
                name: tables.replace_nonfinite_with_none(frame).to_dict("records")
                for name, frame in frames.items()
            },
        }

    def list_plots(self) -> dict[str, PlotSpec]:
        """List the kinds of plot that `plot` accepts.

        Returns:
            The plots by name: "effects", if the model has covariates, and "survival".
        """
        plots = {}
        if not self.table.empty:
            ratio_label = format_ratio_label(self.fits[0], self.level)
            plots["effects"] = PlotSpec(
                partial(draw_effects_by_tau, self.table, ratio_label),
                "Each exponentiated coefficient by the assumed tau. At 0, censoring is "
                "independent.",
            )
        plots["survival"] = PlotSpec(
            partial(draw_survival_by_tau, self.curves),
            "The population's survival under each assumed tau.",
        )
        return plots

    def build_report(self) -> ReportContent:
        """Build the text of the HTML report.

        Returns:
            The summary's sections, with the counts of records and a description of the model.
        """
        fit = self.fits[0]
        content = super().build_report()
        return content._replace(
            data=[*content.data, tabulate_record_types(fit.census)],
            model=[*describe_fit(fit), _MODEL_DESCRIPTION],
        )
