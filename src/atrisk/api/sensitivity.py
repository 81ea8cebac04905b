"""`sensitivity`: how conclusions change with the dependence between event and dropout."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from atrisk.api.runner import prepare_model
from atrisk.core.call_repr import record_call
from atrisk.core.confidence_level import validate_confidence_level
from atrisk.core.types import DataLike
from atrisk.errors import ModelError
from atrisk.formula.parser import Formula
from atrisk.models.dependent_censoring.sensitivity import Sensitivity, analyse_sensitivity
from atrisk.models.dependent_censoring.spec import DependentCensoringSpec
from atrisk.progress import show_progress
from atrisk.regression.spec import FitOptions

_DEFAULT_TAUS = (-0.6, -0.4, -0.2, 0.0, 0.2, 0.4, 0.6)


@record_call
@show_progress("Profiling tau")
def sensitivity(
    formula: str,
    data: DataLike,
    *,
    taus: Sequence[float] | None = None,
    censoring_copula: str = "frank",
    times: ArrayLike | None = None,
    at: Mapping[str, Any] | None = None,
    given: float | None = None,
    level: float = 0.95,
    dist: str | type = "weibull",
    scale: str | None = None,
    entry: str | None = None,
    weights: str | None = None,
    weight_type: str | None = None,
    ancillary: str | Mapping[str, str] | None = None,
    cure: bool | str = False,
    knots: int | Sequence[float] | None = None,
    cluster: str | None = None,
    robust: bool | None = None,
    censoring: str | None = None,
    censoring_dist: str | type | None = None,
    administrative: str | float | None = None,
) -> Sensitivity:
    """Assess sensitivity to dependent censoring, by refitting at several fixed values of tau.

    The event and dropout times have a copula, whose Kendall's tau is fixed at each of `taus`.
    The survival curves are averaged over `data`, as in `Fit.standardise`.

    Args:
        formula: A formula as in `fit`, with the response `Surv(time, event)`.
        data: A data frame, a mapping of columns, or the path of a file.
        taus: The values of Kendall's tau. By default -0.6 to 0.6 in steps of 0.2, or 0 to 0.6 for a
            copula with no negative dependence. 0 (independent censoring) is always included.
        censoring_copula: The copula between the event and dropout times: "frank" (the default),
            "clayton" or "gumbel".
        times: The times of the survival curves. By default 13 equally spaced times from `given` to
            the last event.
        at: Covariate values to assign to every row before averaging, such as `{"treated": [0, 1]}`.
        given: The survival curves are conditional on survival to this time. By default the earliest
            entry time, or 0.
        level: The confidence level of the intervals.
        dist: The parametric distribution of the event time, as in `fit`. "cox" is not supported.
        scale: "aft" for accelerated failure time coefficients (log time ratios), or "ph" for
            proportional hazards coefficients (log hazard ratios). By default "aft" if the family
            supports it.
        entry: The column of left truncation (delayed entry) times, on the same time scale as the
            events.
        weights: The column of row weights.
        weight_type: "sampling" for inverse probability or survey weights, which imply robust
            standard errors and whose scale does not matter; "frequency" for counts of identical
            rows. By default "sampling" if any weight is fractional or standard errors are robust.
        ancillary: Terms for the distribution's other parameters, such as `"~ sex"` or `{"sigma": "~
            sex"}`.
        cure: True for a mixture cure model, or terms for the log odds of the cure fraction.
        knots: For `dist="spline"` or `"piecewise"`, the number of interior knots, or their times.
        cluster: The column that identifies clusters, for cluster-robust standard errors.
        robust: Whether to use robust (sandwich) standard errors. By default True if there are
            sampling weights or clusters.
        censoring: Terms for the dropout time, such as `"~ age"`. By default those of `formula`.
        censoring_dist: The distribution of the dropout time. By default `dist`.
        administrative: Which censored rows are administratively censored rather than dropouts: a
            column, a condition, the time at which the study ends, or False if every censored row
            dropped out. By default the data must show a common end of follow-up.

    Returns:
        The coefficients and survival curves at each tau, and the tipping points at which the
        significance of a coefficient changes.

    Raises:
        DataError: If the data are invalid, have no dropouts, or show no common end of follow-up and
            `administrative` is not given.
        ModelError: If the formula or an option is invalid, or the options cannot be combined.
        ConvergenceError: If the likelihood has no maximum at one of `taus`.
    """
    validate_confidence_level(level)
    if taus is None:
        allows_negative_tau = str(censoring_copula).casefold() == "frank"
        taus = [tau for tau in _DEFAULT_TAUS if tau >= 0 or allows_negative_tau]
    try:
        sorted_taus = sorted({0.0, *map(float, np.atleast_1d(taus))})
    except TypeError, ValueError:
        raise ModelError(f"taus is a list of numbers, such as [0, 0.5], not {taus!r}.") from None
    options = FitOptions(
        formula=Formula(formula),
        dist=dist,
        scale=scale,
        entry=entry,
        weights=weights,
        weight_type=weight_type,
        ancillary=ancillary,
        cure=cure,
        knots=knots,
        cluster=cluster,
        robust=robust,
        censoring=censoring,
        censoring_copula=censoring_copula,
        censoring_dist=censoring_dist,
        administrative=administrative,
    )
    spec, dataset, is_robust = prepare_model(options, data)
    model = cast(DependentCensoringSpec, spec).build_model(dataset, is_robust)
    return analyse_sensitivity(cache(model.fit), sorted_taus, data, times, at, given, level)
