"""The result of `atrisk.competing`: a regression for each of several competing risks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import pandas as pd
from numpy.typing import ArrayLike

from atrisk.core import tables
from atrisk.core.call_repr import record_call
from atrisk.core.prediction import concat_keyed_tables
from atrisk.core.report_content import PlotSpec, ReportChecks, ReportContent
from atrisk.core.result import ResultBase
from atrisk.core.types import DataLike
from atrisk.diagnostics.context import CheckThresholds
from atrisk.diagnostics.result import format_thresholds
from atrisk.errors import ModelError, format_items
from atrisk.metrics.sample import SampleOptions
from atrisk.models.competing_risks.check import CompetingCheck
from atrisk.models.competing_risks.effect_methods import CauseEffectMethods
from atrisk.models.competing_risks.incidence import IncidencePredictor
from atrisk.prediction.predictor import Predictor
from atrisk.regression.effect_estimates import EffectEstimates
from atrisk.regression.effect_plots import draw_grouped_forest, list_effect_plots
from atrisk.regression.hazard_ratio_plots import list_hazard_ratio_plots
from atrisk.regression.validation.estimation import MethodOptions, validate_model
from atrisk.regression.validation.model import ValidatedModel
from atrisk.regression.validation.result import Validation

_MODEL_DESCRIPTION = (
    "Only the first event is observed. Each cause-specific hazard has its own model, in which the "
    "other causes count as censoring. The coefficients are effects on that hazard, and not on the "
    "cumulative incidence."
)
_SUBDISTRIBUTION_DESCRIPTION = (
    "Only the first event is observed. Each cause's cumulative incidence has its own model, so the "
    "predictions of different causes can sum to more than 1."
)
_FRAILTY_DESCRIPTION = "The random effects of different causes are assumed to be independent."


@dataclass(frozen=True, eq=False, repr=False)
class CompetingFit(CauseEffectMethods, ResultBase):
    """A competing risks regression, as returned by `atrisk.competing`.

    Attributes:
        fits: The `Fit` of each cause-specific or subdistribution hazard, keyed by its cause.
    """

    saved_kind: ClassVar[str | None] = "competing"

    @property
    def loglik(self) -> float:
        """The sum of the causes' maximised log-likelihoods."""
        return sum(fit.loglik for fit in self.fits.values())

    @property
    def n_params(self) -> int:
        """The number of estimated parameters, summed over the causes."""
        return sum(fit.n_params for fit in self.fits.values())

    @property
    def coef(self) -> pd.DataFrame:
        """The coefficients, with a row for each term and a column for each cause."""
        return pd.DataFrame({cause: fit.coef for cause, fit in self.fits.items()})

    @property
    def se(self) -> pd.DataFrame:
        """The standard errors of `coef`, in the same layout."""
        return pd.DataFrame({cause: fit.se for cause, fit in self.fits.items()})

    def tidy(self, level: float = 0.95, exponentiate: bool = False) -> pd.DataFrame:
        """Tabulate the coefficients of every cause.

        Args:
            level: The confidence level of the intervals.
            exponentiate: Whether to report hazard or time ratios instead of their logarithms.

        Returns:
            A row for each cause and term, with a "cause" column and the columns of `Fit.tidy`.
        """
        cause_tables = {
            cause: fit.tidy(level, exponentiate=exponentiate) for cause, fit in self.fits.items()
        }
        return concat_keyed_tables("cause", cause_tables)

    def check(
        self, *, alpha: float = 0.05, tiny: float = 1e-3, influence: float = 0.5
    ) -> CompetingCheck:
        """Run every applicable check of the assumptions of each cause's model.

        Args:
            alpha: The p-value below which a test is flagged.
            tiny: The probability of selection below which a truncated row is flagged.
            influence: The change in an estimate, in standard errors, above which a row, a cluster
                or the rounding of the times is flagged.

        Returns:
            The findings of `Fit.check` for each cause.

        Raises:
            ModelError: If the fitted rows are not in memory.
        """
        checks = {
            cause: fit.check(alpha=alpha, tiny=tiny, influence=influence)
            for cause, fit in self.fits.items()
        }
        arguments = format_thresholds(CheckThresholds(alpha, tiny, influence))
        return CompetingCheck(self, checks, self.call and f"{self.call}.check({arguments})")

    @record_call
    def validate(
        self,
        newdata: DataLike | None = None,
        *,
        times: ArrayLike,
        of: Any,
        cause: str | None = None,
        response: str | None = None,
        entry: str | None = None,
        given: float | None = None,
        weights: str | None = None,
        weight_type: str | None = None,
        cluster: str | None = None,
        method: str | None = None,
        folds: int | None = None,
        replicates: int | None = None,
        seed: int | None = 0,
        level: float = 0.95,
    ) -> Validation:
        """Measure the discrimination, accuracy and calibration of one cause's predicted risks.

        Args:
            newdata: External data, with the covariates and the outcome. Without it, the fitted rows
                are resampled, with clusters kept together.
            times: The prediction horizons. Concordance counts the events up to the last.
            of: The cause of interest.
            cause: The column of causes in `newdata`. By default the fit's, unless it was loaded.
            response: The outcome in `newdata`, such as "Surv(days, died)". By default the fit's.
            entry: The column of entry times in `newdata`. By default the fit's, if it is present.
            given: The time at which predictions are made, for those who are then event-free. By
                default the start of follow-up.
            weights: The column of weights in `newdata`. By default the fit's, if it is present.
            weight_type: "sampling" or "frequency", for the weights in `newdata`.
            cluster: The column of clusters in `newdata`. By default the fit's, if it is present.
            method: "external" with `newdata`. Otherwise "cv" (the default) for cross-validation, or
                "bootstrap" for the apparent performance minus its optimism.
            folds: The number of folds of the cross-validation, by default 10.
            replicates: The number of bootstrap samples, by default 200.
            seed: The seed of the resampling.
            level: The confidence level.

        Returns:
            The metrics that are valid for the records, with calibration curves and plots.

        Raises:
            ModelError: If an option is invalid, or the model does not predict the observed risk.
            DataError: If `newdata` is invalid, or no row is under observation at one of `times`.
        """
        causes = list(self.fits)
        if of not in causes:
            raise ModelError(f"of must be the cause of interest, one of {format_items(causes)}.")
        self._build_incidence_models()  # raises for recurrent events
        cause_index = causes.index(of)

        def combine_predictors(predictors: Sequence[Predictor]) -> Predictor:
            if predictors[cause_index].models_subdistribution:
                return predictors[cause_index]
            return IncidencePredictor(predictors, cause_index, robust=False)

        predictor = combine_predictors([fit.predictor for fit in self.fits.values()])
        refitters = {label: fit._refitter for label, fit in self.fits.items()}
        model = ValidatedModel(self.fits[of], predictor, refitters, of, combine_predictors)
        sample_options = SampleOptions(cause, None, entry, given, weights, weight_type, cluster)
        method_options = MethodOptions(method, folds, replicates, seed)
        return validate_model(
            model, newdata, times, response, sample_options, method_options, level
        )

    def summary(self) -> tables.Summary:
        """Summarise the fit as text.

        Returns:
            The description that the causes share, and then each cause's counts and estimates.
        """
        sections_by_cause = {cause: fit.summary().sections for cause, fit in self.fits.items()}
        headings = [heading for heading, *_ in sections_by_cause.values()]
        common_lines = [line for line in headings[0] if all(line in other for other in headings)]
        sections: list[Sequence[str]] = [common_lines]
        for cause, (heading, *estimates) in sections_by_cause.items():
            cause_lines = [line for line in heading if line not in common_lines]
            sections += [[f"Cause {cause!r}", *cause_lines], *estimates]
        return tables.Summary.from_sections(sections)

    def to_dict(self) -> dict[str, Any]:
        """Convert the results to JSON-serialisable values.

        Returns:
            The keys "loglik", "n_params" and "causes", which holds each cause's `Fit.to_dict`.
        """
        causes = {str(cause): fit.to_dict() for cause, fit in self.fits.items()}
        return {"loglik": self.loglik, "n_params": self.n_params, "causes": causes}

    def list_plots(self) -> dict[str, PlotSpec]:
        """Return the plots by name: "forest", and each cause's curves, as in "death:spline"."""
        caption = "Each cause's exponentiated coefficients, with their confidence intervals."
        draw_forest = partial(
            draw_grouped_forest, {f"Cause: {cause}": fit for cause, fit in self.fits.items()}
        )
        plots = {"forest": PlotSpec(draw_forest, caption, in_report=not self.coef.empty)}
        for cause, fit in self.fits.items():
            cause_plots = list_hazard_ratio_plots(fit)
            cause_plots |= list_effect_plots(fit, partial(EffectEstimates.from_fit, fit))
            for name, spec in cause_plots.items():
                if name != "forest":
                    cause_caption = f"Cause {cause}: {spec.caption}"
                    plots[f"{cause}:{name}".casefold()] = spec._replace(caption=cause_caption)
        return plots

    def build_report(self) -> ReportContent:
        """Return the report's sections on the data, the model and each cause's estimates."""
        first_fit = self._first_fit
        first_report = first_fit.build_report()
        event_counts = [
            [str(cause), f"{fit.event_count:,.10g}"] for cause, fit in self.fits.items()
        ]
        heading = [first_fit.formula, f"{first_fit.n:,} rows", *first_fit.census.format_lines()[1:]]
        # A table with the causes side by side would be wider than the page.
        estimate_sections: list[Sequence[str]] = [["Each cause has its own estimates."]]
        for cause, fit in self.fits.items():
            estimate_sections += [[f"Cause: {cause}"], *fit.build_report().estimates]
        descriptions = [_MODEL_DESCRIPTION]
        if first_fit.predictor.models_subdistribution:
            descriptions = [_SUBDISTRIBUTION_DESCRIPTION]
        if first_fit.predictor.has_random_effect:
            descriptions.append(_FRAILTY_DESCRIPTION)
        return ReportContent(
            title=f"Competing risks: {first_report.title}",
            data=[heading, tables.format_table(["Cause", "Events"], event_counts)],
            model=[*descriptions, *first_report.model],
            estimates=estimate_sections,
        )

    def run_report_checks(self) -> ReportChecks:
        """Run the model checks of every cause, and prefix each finding with its cause."""
        return self.check().run_report_checks()
