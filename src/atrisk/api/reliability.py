"""`reliability`: life percentiles, mean life and reliability, with confidence bounds."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from atrisk.api.capabilities import select_model_kind
from atrisk.api.runner import PreparedModel, prepare_model
from atrisk.core.call_repr import record_call
from atrisk.core.confidence_level import validate_confidence_level
from atrisk.core.types import DataLike
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import DataError, ModelError, parse_choice
from atrisk.formula.parser import Formula
from atrisk.models.reliability.bounds import (
    METHOD_TITLES,
    FittedEstimator,
    LifeEstimator,
    ZeroFailureEstimator,
)
from atrisk.models.reliability.quantities import MAX_BOUNDED_QUANTITIES, list_quantities
from atrisk.models.reliability.result import Reliability, tabulate_quantities
from atrisk.prediction.new_data import build_table, read_complete_rows
from atrisk.prediction.settings import list_settings
from atrisk.registry import MODEL_KINDS, PARAMETRIC_BASELINE, DependenceKind
from atrisk.regression.probability_plot import MAX_CONDITION_COUNT, Conditions
from atrisk.regression.spec import FitOptions


@record_call
def reliability(
    formula: str,
    data: DataLike,
    *,
    at: Mapping[str, Any] | None = None,
    p: ArrayLike | None = (0.1, 0.5),
    times: ArrayLike | None = None,
    level: float = 0.95,
    bound: str | None = None,
    method: str | None = None,
    dist: str | type = "weibull",
    fixed: Mapping[str, float] | None = None,
    ancillary: str | Mapping[str, str] | None = None,
    knots: int | Sequence[float] | None = None,
    entry: str | None = None,
    right_truncation: str | None = None,
    weights: str | None = None,
    weight_type: str | None = None,
    cluster: str | None = None,
    robust: bool | None = None,
) -> Reliability:
    """Fit a life distribution, and bound its percentiles (B lives), mean and reliability.

    If no unit failed, the bounds are one-sided (Weibayes), and need the exponential distribution
    or a Weibull whose shape and coefficients are in `fixed`.

    Args:
        formula: A formula as in `fit`, without a random term.
        data: A data frame, a mapping of columns, or the path of a file.
        at: The conditions of use, as in `{"temperature": [110, 130]}`: one or more values of every
            covariate, in all combinations. By default the conditions in `data`.
        p: The failure probabilities of the percentiles. 0.1 gives the B10 life.
        times: The times at which to estimate the reliability (survival probability).
        level: The confidence level.
        bound: "two-sided", "lower" or "upper". By default "two-sided", or "lower" if no unit
            failed.
        method: "adjusted" for likelihood ratio bounds with a small-sample adjustment (r*),
            "profile" for unadjusted ones, or "wald". By default "adjusted", or "wald" if standard
            errors are robust.
        dist: A parametric distribution, as in `fit`.
        fixed: Values at which to hold parameters or coefficients, as in `{"shape": 2}`.
        ancillary: Terms for the distribution's other parameters, as in `fit`.
        knots: For `dist="spline"` or `"piecewise"`, the number of interior knots, or their times.
        entry: The column of left truncation (delayed entry) times.
        right_truncation: The column of right truncation times.
        weights: The column of row weights, such as counts of units.
        weight_type: "sampling" or "frequency", as in `fit`.
        cluster: The column that identifies clusters, for cluster-robust standard errors.
        robust: Whether to use robust (sandwich) standard errors, as in `fit`.

    Returns:
        The table of estimates and bounds, with the fit, a probability plot and a report.

    Raises:
        DataError: If a column is absent or a value is invalid.
        ModelError: If the formula or an option is invalid, or the options cannot be combined.
        ConvergenceError: If the likelihood has no maximum.
    """
    options = FitOptions(
        formula=Formula(formula),
        dist=dist,
        fixed=fixed,
        ancillary=ancillary,
        knots=knots,
        entry=entry,
        right_truncation=right_truncation,
        weights=weights,
        weight_type=weight_type,
        cluster=cluster,
        robust=robust,
    )
    validate_confidence_level(level)
    quantities = list_quantities(p, times)
    if bound is not None:
        bound = parse_choice("bound", bound, "two-sided", "lower", "upper")
    if method is not None:
        method = parse_choice("method", method, *METHOD_TITLES)
    model = _prepare_life_model(options, data)
    dataset = model.dataset
    conditions = _list_conditions(dataset, at, MAX_BOUNDED_QUANTITIES // len(quantities))
    reader = dataset.covariate_reader
    condition_table = build_table(reader, conditions if reader.columns else None)
    complete_rows = read_complete_rows(reader, condition_table, given=0.0)
    if not complete_rows.is_complete.all():
        raise DataError("at= has a missing value. Give every covariate a value.")

    fit = None
    estimator: LifeEstimator
    if dataset.data_summary.event_weight:
        if model.robust and method not in (None, "wald"):
            raise ModelError(
                "Likelihood ratio bounds assume independent units. With robust standard errors, "
                'use method="wald".'
            )
        fit = model.fit()
        method = method or ("wald" if model.robust else "adjusted")
        estimator = FittedEstimator(fit, method, level, bound or "two-sided")
    elif model.robust or method is not None or bound not in (None, "lower"):
        raise ModelError(
            "With no failures there is only an exact lower bound, for independent units. Leave out "
            "bound=, method=, cluster=, robust= and sampling weights."
        )
    else:
        estimator = ZeroFailureEstimator(dataset, options, level)
    estimates = tabulate_quantities(estimator, complete_rows.covariates, quantities)
    labels = conditions.loc[conditions.index.repeat(len(quantities))].reset_index(drop=True)
    labels = labels.rename(columns={name: f"at.{name}" for name in estimates})
    life_table = pd.concat([labels, estimates], axis=1)
    return Reliability(fit, life_table, dataset, estimator, conditions, complete_rows.covariates)


def _prepare_life_model(options: FitOptions, data: DataLike) -> PreparedModel:
    """Return the model of `options` for `data`, or raise unless each unit has one modelled life."""
    model_kind, _ = select_model_kind(options)
    if model_kind is not MODEL_KINDS[PARAMETRIC_BASELINE, DependenceKind.NONE]:
        raise ModelError(
            "reliability() needs a parametric family without a random term. Use fit() and "
            'predict(), or cluster="id" for robust bounds.'
        )
    model = prepare_model(options, data, requires_events=False)
    if model.dataset.is_partitioned:
        raise ModelError("reliability() needs the rows in memory. Pass a pandas frame.")
    if model.dataset.has_recurrent_events:
        raise ModelError(
            "The failures recur, so they have a rate and not one life. Use curve() or fit() for "
            "the mean cumulative function."
        )
    return model


def _list_conditions(
    dataset: SurvivalDataset, at: Mapping[str, Any] | None, max_count: int
) -> pd.DataFrame:
    """Return a row for each combination of the values in `at`, or for each one in `dataset`.

    Raises ModelError if there are more than `max_count`.
    """
    columns = dataset.covariate_reader.columns
    if at is None:
        conditions = Conditions.from_dataset(dataset).combinations
        if len(conditions) > min(max_count, MAX_CONDITION_COUNT) or set(conditions) != set(columns):
            raise ModelError(
                f"Give the conditions of use in at=, with a value for each of {columns}."
            )
        return conditions
    settings = list_settings(at, columns, max_count)
    if unset_columns := [name for name in columns if name not in at]:
        raise ModelError(f"at= needs a value for every covariate, and lacks {unset_columns}.")
    return pd.DataFrame(settings, columns=columns)
