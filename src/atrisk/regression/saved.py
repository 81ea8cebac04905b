"""The saved form of a `Fit`."""

from typing import Self

from atrisk.formula.parser import Formula
from atrisk.prediction.eventless_groups import EventlessGroups
from atrisk.prediction.sampling_design import SamplingDesign
from atrisk.regression.anonymisation import anonymise_fits
from atrisk.regression.penalised_fit import PenalisedFit
from atrisk.regression.result import Fit
from atrisk.regression.sandwich_correction import compute_independence_factor
from atrisk.regression.saved_penalties import SavedPenalty, SavedSmoothTerm
from atrisk.serialization.codec import CustomMargins, SavedPredictor, SavedResult, Tagged
from atrisk.serialization.covariates import SavedCovariates
from atrisk.serialization.estimates import (
    SavedDataSummary,
    SavedDependenceSummary,
    SavedParameters,
    SavedProfiledEstimates,
)
from atrisk.serialization.fields import FloatMatrix, validate_column_counts, validate_lengths


class SavedFit(SavedResult, frozen=True):
    """The serialised form of a `Fit` of any kind of model, without its training data."""

    formula: str
    call: str | None
    loglik: float
    robust: bool
    notes: list[str]
    information_criteria: tuple[float, float] | None  # AIC and BIC, under sampling weights
    cause_specific: bool
    cluster: str | None  # the column of the outermost clusters
    recurrent_events: bool
    data: SavedDataSummary
    parameters: SavedParameters
    dependence: Tagged[SavedDependenceSummary] | None
    covariates: SavedCovariates
    model: Tagged[SavedPredictor]
    profiled_estimates: SavedProfiledEstimates | None = None
    eventless_groups: FloatMatrix | None = None  # the coefficients of each group's indicator
    independence_factor: FloatMatrix | None = None  # corrects joint tests under robust errors
    penalty: SavedPenalty | None = None
    smooth_terms: tuple[SavedSmoothTerm, ...] = ()

    def __post_init__(self) -> None:
        if self.penalty is not None:
            effect_count = self.parameters.roles.count("effect")
            validate_lengths(effect_count, column_scales=self.penalty.column_scales)
        if self.independence_factor is not None:
            validate_lengths(
                len(self.parameters.names), independence_factor=self.independence_factor
            )
        if self.eventless_groups is not None:
            column_count = 1 + self.parameters.roles.count("effect")
            validate_column_counts(column_count, eventless_groups=self.eventless_groups)

    @classmethod
    def anonymise(cls, fit: Fit) -> Fit:
        return anonymise_fits([fit])[0]

    @classmethod
    def from_object(cls, fit: Fit) -> Self:
        dependence = fit.dependence_summary
        groups = fit.predictor.eventless_groups
        profiled_estimates = None
        if fit.profiled_estimates.indices:
            profiled_estimates = SavedProfiledEstimates.from_object(
                fit.profiled_estimates, fit.training_state
            )
        return cls(
            formula=fit.formula,
            call=fit.call,
            loglik=float(fit.loglik),
            robust=fit.robust,
            notes=list(fit.notes),
            information_criteria=fit._criteria,
            cause_specific=fit._sampling.is_cause_specific,
            cluster=fit._sampling.cluster_column,
            recurrent_events=fit._sampling.has_recurrent_events,
            data=SavedDataSummary.from_object(fit.census),
            parameters=SavedParameters.from_object(fit.parameters),
            dependence=None if dependence is None else Tagged.from_object(dependence),
            covariates=SavedCovariates.from_object(fit._reader),
            model=Tagged.from_object(fit.predictor),
            profiled_estimates=profiled_estimates,
            eventless_groups=None if groups is None else groups.indicator_coefficients,
            independence_factor=compute_independence_factor(fit),
            penalty=SavedPenalty.from_object(fit.penalty_summary)
            if isinstance(fit, PenalisedFit)
            else None,
            smooth_terms=tuple(
                SavedSmoothTerm(name=name, **term._asdict())
                for name, term in fit.smooth_terms.items()
            ),
        )

    def to_object(self, custom_margins: CustomMargins) -> Fit:
        data_summary = self.data.to_object()
        reader = self.covariates.to_object()
        response = self.formula.partition("~")[0]
        sampling_design = SamplingDesign.from_data_summary(
            data_summary, Formula(f"{response} ~ 1"), self.cluster, self.recurrent_events
        )
        dependence_summary = None
        if self.dependence is not None:
            dependence_summary = self.dependence.saved.to_object(custom_margins)
        predictor = self.model.saved.to_object(custom_margins)
        if self.eventless_groups is not None:
            predictor = predictor.with_eventless_groups(EventlessGroups(self.eventless_groups))
        fit = Fit(
            predictor=predictor,
            _reader=reader,
            _sampling=sampling_design._replace(is_cause_specific=self.cause_specific),
            formula=self.formula,
            loglik=self.loglik,
            census=data_summary,
            parameters=self.parameters.to_object(),
            robust=self.robust,
            dependence_summary=dependence_summary,
            notes=self.notes,
            training_state=None,
            _criteria=self.information_criteria,
            _saved_independence_factor=self.independence_factor,
            profiled_estimates=(self.profiled_estimates or SavedProfiledEstimates()).to_object(),
            smooth_terms={term.name: term.to_object() for term in self.smooth_terms},
        )
        if self.penalty is not None:
            fit = PenalisedFit.from_fit(fit, self.penalty.to_object())
        vars(fit)["call"] = self.call  # a Fit is frozen, and `call` is not a dataclass field
        return fit
