"""The methods of a fit that predict, standardise and simulate for new rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from atrisk.core.numeric_options import parse_nonnegative_number
from atrisk.core.prediction import PredictionRequest
from atrisk.data.covariates import CovariateReader
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ModelError, parse_choice
from atrisk.prediction.cluster_members import ClusterMembers
from atrisk.prediction.covariate_paths import (
    CovariatePath,
    estimate_path_cumhaz,
    read_paths,
    tabulate_path_estimates,
)
from atrisk.prediction.new_data import NewData, validate_output_size
from atrisk.prediction.population_estimates import tabulate_population_estimates
from atrisk.prediction.prediction_rows import PredictionRows, tabulate_predictions
from atrisk.prediction.predictor import Predictor
from atrisk.prediction.sampling_design import SamplingDesign
from atrisk.prediction.settings import list_settings
from atrisk.prediction.simulation import simulate_events

MAX_PREDICTIONS = 50_000_000
MAX_COVARIATE_SETTINGS = 1_000
_MISSING_ROWS_MESSAGE = (
    'effect="cluster" needs the fitted rows in memory, which a saved model or a fit to '
    "partitions lacks. Predict from a fit to a data frame, or use atrisk fitted."
)


@dataclass(frozen=True, eq=False, repr=False)
class PredictionMixin:
    """The `predict`, `standardise` and `simulate` methods of a fit, which need no training data."""

    predictor: Predictor
    _reader: CovariateReader
    _sampling: SamplingDesign

    def predict(
        self,
        newdata: NewData | None = None,
        kind: str = "survival",
        *,
        times: ArrayLike | None = None,
        p: ArrayLike | None = None,
        given: float | str = 0.0,
        effect: str = "marginal",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Predict survival or a related quantity for each row, with confidence intervals.

        Args:
            newdata: A data frame, a file, or one row such as `{"age": 60, "sex": "male"}`. By
                default the fitted rows, or one row if the result would be the same for all.
            kind: "survival", "risk", "cumhaz", "hazard" or "rmst" (restricted mean survival time)
                at `times`; "mcf" (mean cumulative function) at `times`, for recurrent events;
                "quantile" at `p`; "median"; "mean" (mean life after `given`) for a parametric
                model; "linear" for the linear predictor; or the name of a parameter, such as
                "cure".
            times: The times at which to predict, or a column with one time for each row.
            p: The probabilities of the quantiles, strictly between 0 and 1.
            given: A time, or a column of times, to which the rows are known to have survived.
            effect: "marginal" averages over a random effect. "conditional" predicts at a frailty
                of 1, or at Gaussian random effects of 0. "cluster" averages over the effect's
                posterior, given the fitted records of the row's cluster.
            level: The confidence level.

        Returns:
            A table with a row for each row of `newdata` at each time or probability. Its columns
            are row, time or p, estimate, std.error, conf.low and conf.high, with given and effect
            where they apply. The results for a row with a missing value are NaN.

        Raises:
            ModelError: If an argument is invalid, the model does not determine `kind`, or the
                table would be too large.
            DataError: If `newdata` lacks a column, or has an invalid value or an unknown level or
                cluster.
        """
        predictor, effect_column = self._select_predictor(effect, "cluster")
        is_for_clusters = effect_column.get("effect") == "cluster"
        kind = self._resolve_kind(kind, predictor)
        row_options: dict[str, float | str] = {"given": given}
        if isinstance(times, str) and np.isnan(pd.to_numeric(times, errors="coerce")):
            row_options["times"], times = times, 0.0
        request = PredictionRequest.from_options(kind, times, p, level, self.predictor.links)
        self._validate_survival_is_defined(request)
        if is_for_clusters and request.point_column is None:
            raise ModelError(
                f'effect="cluster" does not apply to {kind!r}. Predict "rmst" or "median", or see '
                "effects() for each cluster's random effect."
            )
        cluster_columns = predictor.cluster_columns if is_for_clusters else ()
        option_columns = [value for value in row_options.values() if isinstance(value, str)]
        dataset = self._find_dataset(is_required=is_for_clusters)
        needs_columns = self._reader.columns or option_columns or cluster_columns
        if newdata is None and dataset is not None and needs_columns:
            prediction_rows = PredictionRows.from_dataset(dataset, row_options, cluster_columns)
        else:
            prediction_rows = PredictionRows.from_new_data(
                self._reader, newdata, row_options, cluster_columns
            )
        validate_output_size(
            len(prediction_rows.labels), request.point_count, "times", MAX_PREDICTIONS
        )
        if "times" in row_options:
            prediction_rows.validate_row_times()
        else:
            request.validate_conditioning_time(prediction_rows.option_values["given"])
        members = (
            self._find_cluster_members(prediction_rows.cluster_ids) if is_for_clusters else None
        )
        predictions = tabulate_predictions(predictor, request, prediction_rows, members)
        return predictions.assign(**(effect_column if request.describes_curve else {}))

    def _find_dataset(self, is_required: bool) -> SurvivalDataset | None:
        """Return the fitted rows. Without them return None, or raise if they are `is_required`."""
        if is_required:
            raise ModelError(_MISSING_ROWS_MESSAGE)
        return None

    def _find_cluster_members(self, cluster_ids: Sequence[pd.Series]) -> ClusterMembers:
        """Return the fitted clusters that `cluster_ids` names, with a column for each level."""
        raise ModelError(_MISSING_ROWS_MESSAGE)

    def predict_path(
        self,
        paths: NewData,
        kind: str = "survival",
        *,
        times: ArrayLike,
        start: str | None = None,
        id: str | None = None,
        effect: str = "marginal",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Predict along paths of time-varying covariates, with confidence intervals.

        Each row's covariates apply from its start until the next row's, and the last row's apply
        from then on. A path is conditional on survival to its first start.

        Args:
            paths: A data frame or a file, with a row for each change in a subject's covariates.
            kind: "survival", "risk", "cumhaz", or "mcf" for recurrent events.
            times: The times at which to predict.
            start: The column of the rows' start times. By default the start of the fit's
                `Surv(start, stop, event)`, or else "start".
            id: The column that identifies the paths. By default all rows form one path.
            effect: "conditional" predicts at a frailty of 1, or at Gaussian random effects of 0.
                A fit with a random effect requires it.
            level: The confidence level.

        Returns:
            A table with a row for each path at each time. Its columns are `id`, time, estimate,
            std.error, conf.low and conf.high, with given and effect where they apply. The results
            are NaN before a path starts.

        Raises:
            ModelError: If an argument is invalid, or the model does not determine `kind`.
            DataError: If `paths` lacks a column, has an invalid or missing value, or has two rows
                of a path with the same start.
        """
        predictor, effect_column = self._select_predictor(effect)
        if predictor.has_random_effect:
            raise ModelError(
                'Under a random effect, a path needs effect="conditional". For the population\'s '
                "curve, fit without the random effect and with cluster= for robust errors."
            )
        kind = parse_choice(
            "kind", self._resolve_kind(kind, predictor), "survival", "risk", "cumhaz"
        )
        request = PredictionRequest.from_options(kind, times, None, level)
        covariate_paths = self._read_paths(paths, request, start, id)
        estimate_path = partial(estimate_path_cumhaz, predictor, request)
        path_estimates = tabulate_path_estimates(estimate_path, request, covariate_paths, id)
        return path_estimates.assign(**effect_column)

    def standardise(
        self,
        population: NewData,
        kind: str = "survival",
        *,
        times: ArrayLike | None = None,
        p: ArrayLike | None = None,
        at: Mapping[str, Any] | None = None,
        contrast: str | None = None,
        given: float = 0.0,
        effect: str = "marginal",
        level: float = 0.95,
        sampled: bool | None = None,
    ) -> pd.DataFrame:
        """Predict from the mean of the survival curves of a population's complete rows.

        Args:
            population: A data frame or a file, with one row for each subject. It is weighted by
                the fit's column of weights, if it has that column.
            kind: A quantity that `predict` accepts, other than "mean", "linear" or a parameter.
            times: The times at which to predict.
            p: The probabilities of the quantiles, strictly between 0 and 1.
            at: Values to assign to every row in turn, as in `{"treated": ["no", "yes"]}`. Each
                combination of values is a setting.
            contrast: "difference" or "ratio", to compare each later setting with the first.
            given: A time to which the population is known to have survived.
            effect: "marginal" or "conditional", as in `predict`.
            level: The confidence level.
            sampled: Whether the rows are a random sample of the population of interest, so that
                the confidence intervals allow for the sampling of their covariates. By default
                true if they include the response's columns, or are as many as the fitted rows.

        Returns:
            A table with a row for each setting at each time or probability. Its columns are those
            of `at`, time or p, estimate, std.error, conf.low, conf.high and n (the number of rows
            averaged), with given and effect where they apply.

        Raises:
            ModelError: If an argument is invalid, the model does not determine `kind`, or `at`
                has too many settings.
            DataError: If `population` lacks a column, has an invalid value, has start-stop rows,
                or has rows that are complete under only some settings.
        """
        predictor, effect_column = self._select_predictor(effect)
        request = PredictionRequest.from_options(
            self._resolve_kind(kind, predictor), times, p, level
        )
        at = dict(at or {})
        self._validate_survival_is_defined(request)
        sampling_design = self._sampling
        is_recurrent_event_rate = sampling_design.has_recurrent_events and request.kind in (
            "cumhaz",
            "hazard",
        )
        request = request._replace(
            averages_hazards=is_recurrent_event_rate and not predictor.has_random_effect
        )
        request.validate_conditioning_time(parse_nonnegative_number("given", given))
        covariate_settings = list_settings(at, self._reader.columns, MAX_COVARIATE_SETTINGS)

        standardised_estimates = tabulate_population_estimates(
            predictor,
            request,
            population,
            reader=self._reader,
            sampling_design=sampling_design,
            cluster_columns=self.predictor.cluster_columns,
            covariate_settings=covariate_settings,
            contrast=contrast,
            given=given,
            is_random_sample=sampled,
        )
        return standardised_estimates.assign(**effect_column)

    def simulate(
        self,
        newdata: NewData | None = None,
        *,
        draws: int = 1,
        given: float | str = 0.0,
        until: float | str = np.inf,
        seed: int | np.random.Generator | None = None,
    ) -> pd.DataFrame:
        """Simulate event times for the complete rows of `newdata`, at the estimated parameters.

        Args:
            newdata: The rows, as in `predict`. Under a copula or a random effect they need the
                cluster columns too.
            draws: The number of times to simulate for each row.
            given: The entry time, as a number or a column name.
            until: The censoring time, as a number or a column name.
            seed: The seed or generator of the random numbers.

        Returns:
            A table with the columns row, draw, time and event.

        Raises:
            ModelError: If an argument is invalid, the model does not determine a survival curve,
                or the table would be too large.
            DataError: If `newdata` lacks a column, or has an invalid value or an unknown level.
        """
        self._validate_survival_is_defined(None)
        return simulate_events(self.predictor, self._reader, newdata, draws, given, until, seed)

    def with_predictor(self, predictor: Predictor) -> PredictionMixin:
        """Return the prediction methods of another `predictor` that has the same covariates."""
        sampling_design = self._sampling._replace(is_cause_specific=False)
        return PredictionMixin(predictor, self._reader, sampling_design)

    @property
    def _is_event_rate_model(self) -> bool:
        """Whether the hazard is the rate of recurrent events, which does not determine survival."""
        return self._sampling.has_recurrent_events and not self.predictor.has_random_effect

    def _read_paths(
        self, paths: NewData, request: PredictionRequest, start: str | None, id_column: str | None
    ) -> list[CovariatePath]:
        """Check that `request` is defined along `paths`, and return them as in `read_paths`."""
        if self.predictor.models_subdistribution:
            raise ModelError(
                "A subdistribution hazard gives no risk along a path, since covariates are "
                "undefined after a competing event. Fit cause-specific hazards instead."
            )
        self._validate_survival_is_defined(request)
        start = start or next(iter(self._sampling.start_stop_columns), "start")
        covariate_paths = read_paths(self._reader, paths, start, id_column)
        validate_output_size(len(covariate_paths), len(request.points), "times", MAX_PREDICTIONS)
        return covariate_paths

    def _select_predictor(
        self, effect: str, *other_effects: str
    ) -> tuple[Predictor, dict[str, str]]:
        """Return the predictor for `effect`, "marginal" or "conditional", and its output label.

        The label is the constant column `{"effect": effect}`, or `{}` without a random effect.
        For an excess hazard model it is `{"estimand": "net"}`. `other_effects` are also accepted,
        and select the marginal predictor.
        """
        effect = parse_choice("effect", effect, "marginal", "conditional", *other_effects)
        if not self.predictor.has_random_effect:
            if effect != "marginal":
                raise ModelError(f'effect="{effect}" needs a random effect, such as (1 | id).')
            return self.predictor, {"estimand": "net"} if self.predictor.is_net_survival else {}
        predictor = self.predictor.to_conditional() if effect == "conditional" else self.predictor
        return predictor, {"effect": effect}

    def _resolve_kind(self, kind: str, predictor: Predictor) -> str:
        """Return the prediction `kind`, replacing "mcf" with "cumhaz" for recurrent events.

        Raise ModelError if `predictor` averages over a random effect, since its cumulative hazard
        is then not the mean cumulative function.
        """
        if not (self._sampling.has_recurrent_events and str(kind).casefold() in ("mcf", "cumhaz")):
            return kind
        if predictor.has_random_effect:
            raise ModelError(
                "Under a random effect, the marginal cumulative hazard is not the mean number of "
                'events. Give effect="conditional" for the mean at a frailty of 1, which is the '
                "population's mean under a gamma frailty."
            )
        return "cumhaz"

    def _validate_survival_is_defined(self, request: PredictionRequest | None) -> None:
        """Raise if `request` needs a survival probability that the fitted hazard cannot give.

        An example is a model of recurrent events. `request` is None for a simulation, which always
        needs survival probabilities.
        """
        needs_survival = request is None or (
            request.describes_curve and request.kind not in ("cumhaz", "hazard")
        )
        is_risk = request is not None and request.kind == "risk"
        if needs_survival and not is_risk and self.predictor.models_subdistribution:
            raise ModelError(
                "A subdistribution hazard does not determine survival, which also depends on the "
                'competing causes. Predict "risk", the cumulative incidence of this cause.'
            )
        if needs_survival and self._sampling.is_cause_specific:
            raise ModelError(
                "The risk of one cause also depends on the competing causes. Predict it from the "
                'result of competing(), or predict this cause\'s "hazard" or "cumhaz".'
            )
        if needs_survival and self._is_event_rate_model:
            raise ModelError(
                "The fit is to recurrent events, so it models their rate and not the time to one "
                'event. Predict "cumhaz", which is the mean number of events. For survival or '
                "risk, fit each subject's rows up to the first event."
            )
