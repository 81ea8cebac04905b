"""A fitted model as validation sees it: its predictor, its reading options and its refits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from atrisk.core.numeric_options import parse_nonnegative_number
from atrisk.core.prediction import PredictionRequest
from atrisk.core.types import DataLike
from atrisk.data.survival_dataset import EventTypes, SurvivalDataset
from atrisk.errors import ModelError
from atrisk.formula.expression import Expression
from atrisk.formula.parser import Formula
from atrisk.formula.scanning import mask_quoted_text
from atrisk.inference.fitted_model import FittedModel
from atrisk.io.source import Source
from atrisk.metrics.sample import EvaluationSample, SampleOptions, read_evaluation_dataset
from atrisk.prediction.new_data import build_table
from atrisk.prediction.predictor import Predictor
from atrisk.regression.validation.resampling import Refitter, Resample


class ValidatedModel(NamedTuple):
    """A regression, or one regression for each competing cause.

    Attributes:
        fit: The fit, or that of the cause of interest.
        predictor: The predictor of the risk of the event of interest.
        refitters: The refitter of each cause, or None if it was loaded. The only key is None
            without competing risks.
        of: The cause of interest, or None.
        combine_predictors: Returns `predictor` from the predictors of the causes.
    """

    fit: FittedModel
    predictor: Predictor
    refitters: Mapping[Any, Refitter | None]
    of: Any = None
    combine_predictors: Callable[[Sequence[Predictor]], Predictor] = itemgetter(0)

    def validate_kind(self) -> None:
        """Raise ModelError unless the model predicts the risk of the observed event."""
        if self.of is None:
            if self.predictor.models_subdistribution or self.fit._sampling.is_cause_specific:
                raise ModelError(
                    "This fit is one cause of several. Call validate(..., of=cause) on the result "
                    "of competing()."
                )
            request = PredictionRequest.from_options("risk", 1, None, 0.95)
            self.fit._validate_survival_is_defined(request)
        if self.predictor.is_net_survival:
            raise ModelError(
                "An excess hazard model predicts net survival, which is not observed. Pass risks "
                "that include the background hazard to the functions of atrisk.metrics."
            )
        dependence = self.fit.dependence_summary
        if dependence is not None and not dependence.is_within_clusters:
            raise ModelError(
                "The metrics assume independent censoring, and this model does not. Compare such "
                "models with compare(), or examine the assumption with sensitivity()."
            )

    def _get_refitters(self) -> list[Refitter]:
        self.fit.get_dataset()  # raises if the rows are not in memory
        refitters = [refitter for refitter in self.refitters.values() if refitter is not None]
        if not refitters:
            raise ModelError("This model cannot be refitted. Validate it on newdata.")
        return refitters

    def get_training_dataset(self) -> SurvivalDataset:
        """Return the fitted rows, with the events of every cause."""
        datasets = [refitter.dataset for refitter in self._get_refitters()]
        if self.of is None:
            return datasets[0]
        has_event = np.array([dataset.has_event for dataset in datasets])
        codes = np.where(has_event.any(axis=0), has_event.argmax(axis=0), -1)
        records = datasets[0].records
        return replace(
            datasets[0],
            records=records._replace(upper=np.where(codes >= 0, records.lower, np.inf)),
            event_types=EventTypes(list(self.refitters), codes),
        )

    def refit(self, resample: Resample) -> Predictor:
        """Return the predictor of the same model, fitted to the rows in `resample`."""
        predictors = [
            fit_predictor(resample.apply_to(dataset))
            for dataset, fit_predictor in self._get_refitters()
        ]
        return self.combine_predictors(predictors)

    def read_new_dataset(
        self, newdata: DataLike, response: str | None, options: SampleOptions
    ) -> tuple[SurvivalDataset, list[str]]:
        """Return the rows of `newdata`, and notes on the fit's columns that it lacks.

        `response` and each of `options` default to the fit's, if `newdata` has their columns.
        """
        fit, reader = self.fit, self.fit._reader
        fitted_columns = fit.census.sampling_columns
        defaults = {
            "entry": fitted_columns.entry,
            "right_truncation": fitted_columns.right_truncation,
            "weights": fitted_columns.weights,
            "cluster": fit._sampling.cluster_column,
        }
        columns_by_option = {
            name: [text] if name == "cluster" else Expression.from_option(text).columns
            for name, text in defaults.items()
            if text is not None and getattr(options, name) is None
        }
        optional_columns = [name for names in columns_by_option.values() for name in names]
        table = build_table(reader, newdata, optional_columns=optional_columns)
        notes = []
        inherited: dict[str, Any] = {}
        for name, columns in columns_by_option.items():
            if all(map(table.has_column, columns)):
                inherited[name] = defaults[name]
            else:
                notes.append(
                    f"The fit's {name}={defaults[name]!r} is not in newdata, so is unused."
                )
        if "weights" in inherited and options.weight_type is None:
            inherited["weight_type"] = fit.census.weight_type
        if self.of is not None and options.cause is None:
            refitter = self.refitters[self.of]
            if refitter is None or refitter.dataset.end_reasons is None:
                raise ModelError('A saved model needs the column of causes, as in cause="status".')
            inherited["cause"] = str(refitter.dataset.end_reasons.name)
        response = response or fit.formula[: mask_quoted_text(fit.formula).index("~")]
        source = replace(Source.from_data(newdata), missing=table.missing_codes)
        options = SampleOptions(**options._asdict() | inherited)
        return read_evaluation_dataset(Formula(f"{response} ~ 1"), source, reader, options), notes

    def build_sample(self, dataset: SurvivalDataset, given: float | None) -> EvaluationSample:
        """Return the rows of `dataset` that are event-free at `given`.

        By default that is the first time from which both `dataset` and the model have risks.
        """
        if dataset.has_only_right_censoring:
            entry = dataset.records.entry
            start = 0.0 if given is None else parse_nonnegative_number("given", given)
            model_starts = self.predictor.get_conditioning_times(
                dataset.covariates, np.full(len(dataset), start)
            )
            first_start = float(max(model_starts.max(), 0.0 if entry is None else entry.min()))
            if given is not None and start < first_start:
                raise ModelError(
                    f"given={start:g} is before {first_start:g}, at which the follow-up of the "
                    "model or of the validation rows starts."
                )
            given = first_start
        return EvaluationSample.from_dataset(
            dataset, self.of, given, bool(self.fit.predictor.cluster_columns)
        )
