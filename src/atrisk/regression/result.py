"""`Fit`, the result of every kind of regression."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from atrisk.core.call_repr import record_call
from atrisk.core.report_content import PlotSpec, ReportChecks, ReportContent
from atrisk.core.tables import Summary
from atrisk.core.types import DataLike
from atrisk.data.descriptions import tabulate_record_types
from atrisk.diagnostics.base import ModelDiagnostics
from atrisk.diagnostics.context import CheckThresholds
from atrisk.diagnostics.residuals import compute_residuals
from atrisk.diagnostics.result import Check, run_checks
from atrisk.diagnostics.schoenfeld_plot import SCHOENFELD_CAPTION, draw_schoenfeld_residuals
from atrisk.inference.covariance import compute_covariance_factor, compute_design_effect
from atrisk.inference.dependence import DependenceSummary
from atrisk.inference.fitted_model import FittedModel
from atrisk.inference.parameters import Parameters
from atrisk.inference.training_state import TrainingState
from atrisk.metrics.sample import SampleOptions
from atrisk.prediction.predictor import Predictor
from atrisk.prediction.sampling_design import SamplingDesign
from atrisk.regression.descriptions import describe_fit
from atrisk.regression.effect_methods import EffectMethods
from atrisk.regression.plots import list_fit_plots
from atrisk.regression.summary import build_summary
from atrisk.regression.validation.estimation import MethodOptions, validate_model
from atrisk.regression.validation.model import ValidatedModel
from atrisk.regression.validation.resampling import Refitter
from atrisk.regression.validation.result import Validation

_RECURRENCE_NOTE = (
    'The events recur, and the standard errors assume a Poisson process. Add cluster="id", with '
    "the column of subjects, for robust ones"
)


@dataclass(frozen=True, eq=False, repr=False)
class Fit(EffectMethods):
    """A fitted regression model, as returned by `atrisk.fit`.

    `coef`, `se` and `vcov` cover the terms in the formula. `estimates` and `covariance` cover
    every parameter.

    Attributes:
        formula: The model formula.
        loglik: The maximised log-likelihood, or log partial likelihood for a Cox model.
        census: The counts of rows, events and clusters in the fitted data.
        robust: Whether the standard errors are sandwich estimates.
        notes: Remarks on the fit, which end its summary.
        smooth_terms: The effective degrees of freedom and test of each `pspline()` term.
        predictor: The model without its data, which computes predictions.
        parameters: The estimates on their link scales, with their covariance.
        dependence_summary: The estimated copula or random effect, or None under independence.
        training_state: The data and optimisation state, or None for a model loaded from a file.
    """

    _build_diagnostics: Callable[[FittedModel], ModelDiagnostics] = ModelDiagnostics
    _refitter: Refitter | None = None  # None if the model was loaded from a file

    saved_kind: ClassVar[str | None] = "fit"

    @staticmethod
    def from_training(
        predictor: Predictor,
        parameters: Parameters,
        training_state: TrainingState,
        robust: bool,
        dependence_summary: DependenceSummary | None = None,
        notes: Sequence[str] = (),
        build_diagnostics: Callable[[FittedModel], ModelDiagnostics] = ModelDiagnostics,
        criteria: tuple[float, float] | None = None,
    ) -> Fit:
        """Assemble the result of a `ModelSpec.fit` method.

        Args:
            predictor: The model without its data.
            parameters: The estimates and their covariance.
            training_state: The data and optimisation state.
            robust: Whether the covariance is a sandwich estimate.
            dependence_summary: The estimated copula or random effect, if any.
            notes: Remarks for the end of the summary.
            build_diagnostics: Returns the diagnostics that `check` and `residuals` use.
            criteria: The AIC and BIC, if the usual formulas do not apply.

        Returns:
            The fit, with design-based information criteria if it has sampling weights.
        """
        dataset = training_state.dataset
        cluster_column = cast(str | None, dataset.cluster_labels.name)
        sampling_design = SamplingDesign.from_data_summary(
            dataset.data_summary, dataset.formula, cluster_column, dataset.has_recurrent_events
        )
        if sampling_design.has_recurrent_events and cluster_column is None:
            notes = [*notes, _RECURRENCE_NOTE]
        information_criteria = criteria
        if criteria is None and dataset.data_summary.weight_type == "sampling":
            information_criteria = _compute_design_based_criteria(
                predictor, parameters, training_state
            )
        return Fit(
            predictor,
            dataset.covariate_reader,
            sampling_design,
            formula=dataset.formula.text,
            loglik=float(training_state.solution.value),
            census=dataset.data_summary,
            parameters=parameters,
            robust=robust,
            dependence_summary=dependence_summary,
            notes=notes,
            training_state=training_state,
            _criteria=information_criteria,
            _build_diagnostics=build_diagnostics,
        )

    def summary(self) -> Summary:
        """Return the model, data and estimates as text, which a notebook displays as tables."""
        return build_summary(self)

    def check(self, *, alpha: float = 0.05, tiny: float = 1e-3, influence: float = 0.5) -> Check:
        """Run every applicable check of the model's assumptions.

        Args:
            alpha: The p-value below which a test is flagged.
            tiny: The probability of selection below which a truncated row is flagged.
            influence: The change in an estimate, in standard errors, above which a row, a cluster
                or the rounding of the times is flagged.

        Returns:
            The findings of the checks, with their tables and plots.

        Raises:
            ModelError: If the fitted rows are not in memory.
        """
        self.require_maximum_likelihood("check()")
        thresholds = CheckThresholds(alpha, tiny, influence)
        return run_checks(self._build_diagnostics(self), thresholds)

    @record_call
    def validate(
        self,
        newdata: DataLike | None = None,
        *,
        times: ArrayLike,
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
        """Measure the discrimination, accuracy and calibration of the model's predicted risks.

        Args:
            newdata: External data, with the covariates and the outcome. Without it, the fitted rows
                are resampled, with clusters kept together.
            times: The prediction horizons. Concordance counts the events up to the last.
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
        model = ValidatedModel(self, self.predictor, {None: self._refitter})
        sample_options = SampleOptions(None, None, entry, given, weights, weight_type, cluster)
        method_options = MethodOptions(method, folds, replicates, seed)
        return validate_model(
            model, newdata, times, response, sample_options, method_options, level
        )

    def residuals(self, kind: str = "martingale") -> pd.Series | pd.DataFrame:
        """Compute residuals that allow for each row's censoring and truncation.

        Args:
            kind: "martingale", "deviance", "cox-snell", "quantile", "score", "dfbeta" or
                "dfbetas"; or, for a Cox model, "schoenfeld" or "scaled-schoenfeld".

        Returns:
            For the first four kinds, a Series by row. For "score", "dfbeta" and "dfbetas", a table
            by row or dependent cluster, with a column for each parameter. For Schoenfeld
            residuals, a table by event, with a column for each term.

        Raises:
            ModelError: If the model has no residuals of this `kind`, or the fitted rows are not in
                memory.
        """
        self.require_maximum_likelihood("residuals()")
        return compute_residuals(self._build_diagnostics(self), kind)

    def list_plots(self) -> dict[str, PlotSpec]:
        """Return the kinds of plot that `plot` accepts, by name. The first is the default."""
        plots = list_fit_plots(self)
        diagnostics = self._build_diagnostics(self)
        if diagnostics.has_schoenfeld_residuals and self.has_rows and len(self.coef):
            draw = partial(draw_schoenfeld_residuals, diagnostics)
            plots["schoenfeld"] = PlotSpec(draw, SCHOENFELD_CAPTION)
        return plots

    def build_report(self) -> ReportContent:
        """Return the text of the report: the summary, censoring counts and model description."""
        content = super().build_report()
        data_sections = [*content.data, tabulate_record_types(self.census)]
        estimates = [*self._list_effect_sections(), *content.estimates]
        return content._replace(data=data_sections, model=describe_fit(self), estimates=estimates)

    def run_report_checks(self) -> ReportChecks:
        """Run `check` with its default thresholds, and return its findings for the report."""
        return self.check().run_report_checks()


def _compute_design_based_criteria(
    predictor: Predictor, parameters: Parameters, training_state: TrainingState
) -> tuple[float, float]:
    """Return (AIC, BIC) of a fit with sampling weights, which are rescaled to a mean of 1.

    Each parameter counts as the mean design effect, as in the design-based AIC of Lumley and Scott.
    The arguments are the attributes of the same names of `Fit`.
    """
    data_summary = training_state.dataset.data_summary
    sample_size = sum(data_summary.records.values())
    mean_weight = data_summary.total_weight / sample_size
    loglik = training_state.solution.value
    if predictor.uses_partial_likelihood:  # the weights are also in each risk set's total
        loglik += data_summary.event_weight * np.log(mean_weight)
        sample_size -= data_summary.records["right-censored"]
    model_covariance_factor = training_state.jacobian @ compute_covariance_factor(
        training_state.solution
    )
    robust_covariance_factor = parameters.covariance_factor[: len(model_covariance_factor)]
    effective_parameter_count = parameters.estimated_count * compute_design_effect(
        model_covariance_factor, robust_covariance_factor
    )
    aic = (2 * effective_parameter_count - 2 * loglik) / mean_weight
    bic = (np.log(sample_size) * effective_parameter_count - 2 * loglik) / mean_weight
    return float(aic), float(bic)
