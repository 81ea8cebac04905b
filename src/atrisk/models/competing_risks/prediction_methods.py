"""The methods of a competing risks regression that predict cumulative incidence."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from atrisk.core.prediction import concat_keyed_tables
from atrisk.core.types import DataLike
from atrisk.errors import ModelError
from atrisk.models.competing_risks.incidence import IncidencePredictor
from atrisk.models.competing_risks.paths import estimate_path_incidence
from atrisk.nonparametric.aalen_johansen import parse_incidence_request
from atrisk.prediction.covariate_paths import tabulate_path_estimates
from atrisk.prediction.methods import PredictionMixin
from atrisk.regression.result import Fit


@dataclass(frozen=True, eq=False, repr=False)
class IncidenceMethods:
    """The base class of `CompetingFit` that defines its predictions from the causes' `fits`."""

    fits: dict[Any, Fit]

    def predict(
        self,
        newdata: DataLike | None = None,
        kind: str = "risk",
        *,
        times: ArrayLike | None = None,
        given: float | str = 0.0,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Predict the cumulative incidence of each cause for each row of `newdata`.

        Args:
            newdata: The covariates, as a data frame, a file, or a dictionary such as {"age": 60}.
            kind: "risk" or its synonym "incidence".
            times: The times at which to evaluate the cumulative incidence.
            given: A time, or a column of times, up to which the rows are free of all causes. A
                Fine-Gray model does not take it.
            level: The confidence level of the intervals.

        Returns:
            An estimate, standard error and confidence interval for each cause, row and time.

        Raises:
            ModelError: If `kind` or `times` is invalid, or the fitted events are recurrent.
            DataError: If `newdata` lacks a covariate or has an invalid value.
        """
        parse_incidence_request(kind, times, level)
        cause_tables = {
            cause: model.predict(newdata, "risk", times=times, given=given, level=level)
            for cause, model in self._build_incidence_models().items()
        }
        return concat_keyed_tables("cause", cause_tables)

    def standardise(
        self,
        population: DataLike,
        kind: str = "risk",
        *,
        times: ArrayLike | None = None,
        at: Mapping[str, Any] | None = None,
        contrast: str | None = None,
        given: float = 0.0,
        level: float = 0.95,
        sampled: bool | None = None,
    ) -> pd.DataFrame:
        """Average the cumulative incidence of each cause over the rows of `population`.

        Args:
            population: A data frame or a file, with one row for each subject.
            kind: "risk" or its synonym "incidence".
            times: The times at which to evaluate the cumulative incidence.
            at: Covariate values to assign to every row in turn, as in {"treated": ["no", "yes"]}.
            contrast: "difference" or "ratio", to compare each setting of `at` with the first.
            given: The time up to which the subjects are free of all causes.
            level: The confidence level of the intervals.
            sampled: Whether the confidence intervals include the sampling error of the
                covariates in `population`. The default is that of `Fit.standardise`.

        Returns:
            An estimate, standard error and confidence interval for each cause, setting and time.

        Raises:
            ModelError: If an option is invalid, or the fitted events are recurrent.
            DataError: If `population` lacks a covariate or has an invalid value.
        """
        parse_incidence_request(kind, times, level)
        cause_tables = {
            cause: model.standardise(
                population,
                "risk",
                times=times,
                at=at,
                contrast=contrast,
                given=given,
                level=level,
                sampled=sampled,
            )
            for cause, model in self._build_incidence_models().items()
        }
        return concat_keyed_tables("cause", cause_tables)

    def predict_path(
        self,
        paths: DataLike,
        kind: str = "risk",
        *,
        times: ArrayLike,
        start: str | None = None,
        id: str | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Predict the cumulative incidence of each cause along paths of time-varying covariates.

        Args:
            paths: A data frame or a file, with a row for each change in a subject's covariates, as
                in `Fit.predict_path`. A path is conditional on no event by its first start.
            kind: "risk" or its synonym "incidence".
            times: The times at which to evaluate the cumulative incidence.
            start: The column of the rows' start times. By default the start of the fit's
                `Surv(start, stop, event)`, or else "start".
            id: The column that identifies the paths. By default all rows form one path.
            level: The confidence level of the intervals.

        Returns:
            An estimate, standard error and confidence interval for each cause, path and time.

        Raises:
            ModelError: If an argument is invalid, the fitted events are recurrent, or the model is
                a Fine-Gray model or has a random effect.
            DataError: If `paths` lacks a column, or has an invalid or missing value.
        """
        request = parse_incidence_request(kind, times, level)
        if self._first_fit.predictor.has_random_effect:
            raise ModelError(
                "Under a random effect there is no cumulative incidence along a path. Fit without "
                "the random effect, and with cluster= for robust errors."
            )
        first_model = next(iter(self._build_incidence_models().values()))
        covariate_paths = first_model._read_paths(paths, request, start, id)
        predictors = self._list_incidence_predictors()
        cause_tables = {}
        for cause_index, cause in enumerate(self.fits):
            estimate_path = partial(estimate_path_incidence, predictors, cause_index, request)
            cause_tables[cause] = tabulate_path_estimates(
                estimate_path, request, covariate_paths, id
            )
        return concat_keyed_tables("cause", cause_tables)

    @property
    def _first_fit(self) -> Fit:
        """The first cause's fit, whose formula and rows are common to all causes."""
        return next(iter(self.fits.values()))

    def _build_incidence_models(self) -> dict[Any, PredictionMixin]:
        """Return by cause a model whose predicted risk is that cause's cumulative incidence."""
        if any(fit._sampling.has_recurrent_events for fit in self.fits.values()):
            raise ModelError(
                "Subjects stay at risk after an event, so the causes do not compete and have no "
                "cumulative incidence. Fit each subject's rows up to the first event, or predict "
                'the mean number of events with fits[cause].predict(..., "cumhaz").'
            )
        if self._first_fit.predictor.models_subdistribution:
            return dict(self.fits)
        return {
            cause: fit.with_predictor(predictor)
            for (cause, fit), predictor in zip(
                self.fits.items(), self._list_incidence_predictors(), strict=True
            )
        }

    def _list_incidence_predictors(self) -> list[IncidencePredictor]:
        """Return the predictor of each cause's cumulative incidence, from all the hazards."""
        predictors = [fit.predictor for fit in self.fits.values()]
        return [
            IncidencePredictor(predictors, cause_index, fit.robust)
            for cause_index, fit in enumerate(self.fits.values())
        ]
