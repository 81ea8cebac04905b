"""The result of a causal estimator."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from atrisk.causal.data.layout import add_time_column
from atrisk.causal.data.regimes import Regime, SupportLimit
from atrisk.causal.estimation.monte_carlo import DEFAULT_DRAWS
from atrisk.causal.estimation.variance import Inference
from atrisk.causal.nuisance.fits import NuisanceFits
from atrisk.causal.results.descriptions import describe_estimator
from atrisk.causal.results.diagnostics import (
    TableRow,
    iterate_balance_rows,
    iterate_overlap_rows,
    iterate_positivity_rows,
)
from atrisk.causal.results.estimates import CONTRAST_SCALES, Contrast, Estimates
from atrisk.causal.results.goodness_of_fit import compare_natural_course, compute_log_likelihoods
from atrisk.causal.results.model_summary import describe_models
from atrisk.causal.results.plots import draw_estimates, draw_positivity, draw_risk_curves
from atrisk.causal.results.risk_curves import build_risk_curves
from atrisk.core import tables
from atrisk.core.report_content import PlotSpec, ReportChecks, ReportContent, format_titled_table
from atrisk.core.result import ResultBase
from atrisk.errors import DataError, ModelError, parse_choice
from atrisk.plotting import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

WEIGHTED_ESTIMATORS = ("ltmle", "ipw", "sdr")  # those that use inverse probability weights

_ESTIMATOR_TITLES = {
    "ltmle": "Longitudinal TMLE",
    "ipw": "Inverse probability weighting",
    "sdr": "Sequentially doubly robust estimator",
    "gcomp": "G-computation by iterated regression",
    "monte_carlo": "Monte Carlo g-formula",
}
_UNCERTAINTY_HEADERS = ["SE", "95% interval"]


class Result(Estimates, ResultBase):
    """The mean outcome under each regime: for survival, the risk by the end of the last interval.

    If positivity fails for a regime at some visit, its estimate is NaN and `curve` stops there.

    Attributes:
        estimator: "ltmle", "ipw", "sdr", "gcomp" or "monte_carlo".
        study: The study that was analysed.
        msm: The coefficients of the working marginal structural model, or None without one.
    """

    def __init__(
        self,
        estimator: str,
        fits: NuisanceFits,
        regimes: Sequence[Regime],
        estimate_means: Callable[[Sequence[int]], Estimates],
        msm: Estimates | None,
        support_limits: Mapping[str, SupportLimit],
    ) -> None:
        self.estimator = estimator
        self.study = fits.study
        self.msm = msm
        self._fits = fits
        self._regimes = regimes
        self._estimate_means = estimate_means
        self._support_limits = support_limits
        means = estimate_means([self.study.last_step])
        names = [regime.name for regime in regimes]
        inference = Inference(
            means.estimate.reindex(names).to_numpy(float),
            means.vcov.reindex(index=names, columns=names).to_numpy(float),
            means.df.reindex(names).to_numpy(float),
            [means.variance.get(name, "none") for name in names],
        )
        super().__init__(names, inference, means._are_risks, means._uses_logit_intervals)

    def _validate_estimate_name(self, name: str) -> None:
        super()._validate_estimate_name(name)
        if math.isnan(self.estimate[name]):
            raise DataError(self._support_limits[name].reason)

    @property
    def followers(self) -> pd.Series:
        """The number of people at risk, uncensored and on each regime through the last interval."""
        counts = [len(regime.follower_indices[-1]) for regime in self._regimes]
        return self._to_series(counts, "followers")

    def curve(
        self, kind: Literal["risk", "survival"] = "risk", level: float = 0.95
    ) -> pd.DataFrame:
        """Estimate the risk or survival under each regime at the end of each interval.

        Args:
            kind: "risk" or "survival".
            level: The confidence level, between 0 and 1.

        Returns:
            A row for each regime and time, with the monotone estimate, its standard error, a
            pointwise confidence interval ("conf.low", "conf.high") and a simultaneous confidence
            band ("band.low", "band.high").

        Raises:
            ModelError: Without a survival outcome, or for "survival" with competing risks.
        """
        kind_name = parse_choice("kind", kind, "risk", "survival")
        if kind_name == "survival" and any(visit.competing for visit in self.study.layout.visits):
            raise ModelError('With competing risks, 1 - risk is not survival. Pass kind="risk".')
        times = self.study.layout.interval_ends
        return build_risk_curves(self._risks_by_interval, times, kind_name, level, self._fits.seed)

    @cached_property
    def _risks_by_interval(self) -> Estimates:
        layout = self.study.layout
        if not layout.is_survival:
            raise ModelError("A curve needs a survival outcome, with a column for each interval.")
        horizons = [step for step, visit in enumerate(layout.visits) if visit.outcome]
        return self._estimate_means(horizons)

    def _tabulate_by_regime(
        self,
        iterate_rows: Callable[[NuisanceFits, Regime], Iterable[TableRow]],
        columns: list[str] | None = None,
    ) -> pd.DataFrame:
        """Return the rows that `iterate_rows` yields for each regime, as a table of `columns`."""
        rows = [
            {"regime": regime.name} | row
            for regime in self._regimes
            for row in iterate_rows(self._fits, regime)
        ]
        return add_time_column(pd.DataFrame(rows, columns=columns), self.study.layout)

    def diagnostics(self) -> pd.DataFrame:
        """Summarise the overlap of each regime.

        Returns:
            A row for each regime and visit, with the number and effective number of followers, the
            range and median of their cumulative probability g of following, the lower bound on g,
            and the number and proportion of weights that were bounded.
        """
        return self._tabulate_by_regime(iterate_overlap_rows)

    def balance(self) -> pd.DataFrame:
        """Compare the covariates of those who follow each regime with those eligible to follow it.

        Returns:
            A row for each regime, visit and covariate, with the standardised mean difference before
            and after that visit's weighting.
        """
        return self._tabulate_by_regime(iterate_balance_rows)

    def positivity(self, threshold: float = 0.05) -> pd.DataFrame:
        """Find strata of one or two variables in which few people received a regime's treatment.

        Args:
            threshold: A stratum is listed if a smaller proportion received the treatment.

        Returns:
            A row for each regime, visit and stratum, with its size, the number who followed, and
            their mean fitted probability of following.

        Raises:
            ModelError: If `threshold` is not between 0 and 1.
        """
        if not 0 < threshold < 1:
            raise ModelError(f"threshold must lie between 0 and 1, not {threshold!r}.")
        columns = ["regime", "visit", "stratum", "people", "followed", "fitted"]
        iterate_rows = partial(iterate_positivity_rows, threshold=threshold)
        return self._tabulate_by_regime(iterate_rows, columns)

    def factors(self) -> pd.DataFrame:
        """List the factors of the likelihood with their fitted log-likelihoods.

        Returns:
            The table of `Study.factors`, with the column "loglik".

        Raises:
            ModelError: If the analysis has `stratify=True`.
        """
        return self.study.factors().assign(loglik=compute_log_likelihoods(self._fits))

    def natural_course(self, draws: int = DEFAULT_DRAWS) -> pd.DataFrame:
        """Check the models of the g-formula by simulating the cohort without intervention.

        Args:
            draws: The minimum number of people to simulate.

        Returns:
            A row for each variable and visit, with the observed mean, weighted for censoring, and
            the simulated mean. A difference indicates a misspecified model.

        Raises:
            ModelError: If `draws` is out of range, or the analysis has `stratify=True`.
        """
        return compare_natural_course(self._fits, draws)

    def contrasts(self) -> list[Contrast]:
        """Compare each regime with the last one.

        Returns:
            The differences and, for risks, the ratios and odds ratios that are defined.
        """
        contrasts = []
        for name in self._names[:-1]:
            for scale in CONTRAST_SCALES if self._are_risks else CONTRAST_SCALES[:1]:
                with contextlib.suppress(ModelError, DataError):  # a risk is 0, or not estimated
                    contrasts.append(self.contrast(name, self._names[-1], scale))
        return contrasts

    def summary(self) -> tables.Summary:
        """Format the estimates, contrasts and models as text.

        Returns:
            The text that printing the result shows.
        """
        final_overlaps = [
            None if regime.support_limit else list(iterate_overlap_rows(self._fits, regime))[-1]
            for regime in self._regimes
        ]
        sections = [self._format_heading(), self._format_mean_table(final_overlaps)]
        if contrast_rows := [_format_contrast_row(contrast) for contrast in self.contrasts()]:
            headers = ["Contrast", "Estimate", *_UNCERTAINTY_HEADERS, "p"]
            sections.append(tables.format_table(headers, contrast_rows))
        if self.msm is not None:
            headers = ["Working model", "Estimate", *_UNCERTAINTY_HEADERS]
            sections.append(tables.format_table(headers, _format_estimate_rows(self.msm)))
        return tables.Summary.from_sections([*sections, self._format_notes(final_overlaps)])

    @property
    def _estimand_label(self) -> str:
        return "Risk" if self.study.has_binary_outcome else "Mean"

    def _format_heading(self) -> list[str]:
        """Return the lines that name the estimator, the sample and the estimand."""
        study = self.study
        layout = study.layout
        sample_description = f"{study.subject_count:,} people"
        if study.cluster_count < study.subject_count:
            sample_description += f" in {study.cluster_count:,} clusters"
        visit_description = f"{layout.visit_count} visit{'s' if layout.visit_count > 1 else ''}"
        outcome_label = layout.get_source_name(study.likelihood_factors[-1].name)
        if layout.is_survival and layout.end_time is not None:
            outcome_label += f" by {layout.visits[0].time_name} {layout.end_time:.10g}"
        return [
            f"{_ESTIMATOR_TITLES[self.estimator]}: {sample_description}, {visit_description}",
            f"{self._estimand_label} of {outcome_label} under each regime, with nobody censored",
            *study.notes,
        ]

    def _format_mean_table(self, final_overlaps: Sequence[TableRow | None]) -> list[str]:
        """Return the text lines of the table of each regime's mean outcome and overlap.

        `final_overlaps` holds each regime's row of `diagnostics` at the last visit, or None.
        """
        rows = _format_estimate_rows(self)
        for row, follower_count, overlap in zip(rows, self.followers, final_overlaps, strict=True):
            row.append(f"{follower_count:,}")
            if overlap:
                row += [f"{overlap['effective_size']:,.0f}", f"{overlap['share_bounded']:.1%}"]
            else:
                row += ["-", "-"]
        headers = ["Regime", self._estimand_label, *_UNCERTAINTY_HEADERS]
        return tables.format_table([*headers, "Followers", "Effective", "Bounded"], rows)

    def _format_notes(self, final_overlaps: Sequence[TableRow | None]) -> list[str]:
        """Return the notes on variance methods, models, positivity and bounded weights.

        `final_overlaps` holds each regime's row of `diagnostics` at the last visit, or None.
        """
        methods = [method for method in dict.fromkeys(self._variance_methods) if method != "none"]
        notes = [f"Standard errors: {', '.join(methods)}."] if methods else []
        notes += describe_models(self._fits.plan, self.estimator)
        notes += self._describe_support_limits()
        has_bounded_weights = any(overlap["bounded"] for overlap in final_overlaps if overlap)
        if self.estimator in WEIGHTED_ESTIMATORS and has_bounded_weights:
            notes.append(
                "Some weights were bounded. See the diagnostics for where overlap is poor."
            )
        return notes

    def _describe_support_limits(self) -> list[str]:
        """Return a note for each regime for which positivity fails before the last visit."""
        notes = []
        for name, (step, reason) in self._support_limits.items():
            visit_label = self.study.layout.visits[step].label
            if self.estimator == "monte_carlo":
                notes.append(
                    f"Too few people follow regime {name!r} from {visit_label}. Its estimate "
                    "extrapolates from the models, and the data cannot check it."
                )
            else:
                notes.append(f"{reason} Its risk curve ends at {visit_label}.")
        return notes

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to built-in types.

        Returns:
            The estimates, standard errors, confidence intervals, followers, model descriptions,
            contrasts and working model.
        """
        return {
            "estimator": self.estimator,
            "outcome": self.study.outcome_type,
            "n": self.study.subject_count,
            **_convert_estimates_to_dict(self),
            "followers": self.followers.to_dict(),
            "models": describe_models(self._fits.plan, self.estimator),
            "support": self._describe_support_limits(),
            "contrasts": [dataclasses.asdict(contrast) for contrast in self.contrasts()],
            "msm": None if self.msm is None else _convert_estimates_to_dict(self.msm),
        }

    def list_plots(self) -> dict[str, PlotSpec]:
        plots = {}
        if self.study.layout.is_survival:
            caption = "The risk by the end of each interval, with pointwise confidence intervals."
            plots["risk"] = PlotSpec(self._draw_risk_curves, caption)
        caption = "The final outcome under each regime, with its confidence interval."
        plots["estimates"] = PlotSpec(self._draw_estimates, caption)
        caption = "The followers' cumulative probability of following: median and range by visit."
        plots["positivity"] = PlotSpec(lambda ax: draw_positivity(ax, self.diagnostics()), caption)
        return plots

    def _draw_risk_curves(self, ax: Axes, *, level: float = 0.95) -> float:
        return draw_risk_curves(ax, self.curve("risk", level), self.study.layout.visits[0])

    def _draw_estimates(self, ax: Axes, *, level: float = 0.95) -> float:
        outcome_label = style.format_label(
            self.study.layout.get_source_name(self.study.likelihood_factors[-1].name)
        )
        axis_label = f"{self._estimand_label} of {outcome_label}, {100 * level:g}% interval"
        return draw_estimates(ax, self.tidy(level), axis_label)

    def build_report(self) -> ReportContent:
        content = super().build_report()
        grouped_factors = self.study.factors().groupby(["visit", "role", "at_risk"], sort=False)[
            "factor"
        ]
        factor_table = grouped_factors.agg(", ".join).rename("columns").reset_index()
        data_sections = [
            *content.data,
            format_titled_table("The factors of the likelihood, in order", factor_table),
        ]
        return content._replace(data=data_sections, model=describe_estimator(self.estimator))

    def run_report_checks(self) -> ReportChecks:
        if len(balance := self.balance()):
            balance = balance.loc[balance["weighted"].abs().nlargest(8).index]
        tables_by_title = {
            "Followers, and g, their cumulative probability of following": self.diagnostics(),
            "The largest standardised differences left after weighting": balance,
            "Histories in which under 5% got the regime's treatment": self.positivity(),
        }
        return ReportChecks(
            tables=[format_titled_table(title, table) for title, table in tables_by_title.items()]
        )

    def __repr__(self) -> str:
        return self.summary()


def _format_estimate_rows(estimates: Estimates) -> list[list[str]]:
    """Return the name, value, standard error and confidence interval of each of `estimates`."""
    return [
        [
            str(name),
            *tables.format_numbers(estimate, standard_error),
            tables.format_interval(lower, upper),
        ]
        for name, estimate, standard_error, lower, upper in estimates.tidy().itertuples(index=False)
    ]


def _format_contrast_row(contrast: Contrast) -> list[str]:
    """Return the table cells of `contrast`, omitting a standard error on the log scale."""
    standard_error = contrast.se if contrast.scale == "difference" else math.nan
    return [
        f"{contrast.name}, {contrast.scale.replace('_', ' ')}",
        *tables.format_numbers(contrast.estimate, standard_error),
        tables.format_interval(*contrast.ci),
        tables.format_p_value(contrast.p_value),
    ]


def _convert_estimates_to_dict(estimates: Estimates) -> dict[str, Any]:
    columns = (estimates.estimate, estimates.se, estimates.ci, estimates.variance)
    return {str(column.name): column.to_dict() for column in columns}
