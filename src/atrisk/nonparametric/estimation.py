"""The public function `curve`, which computes nonparametric estimates by group."""

from typing import TypedDict, Unpack, overload

from atrisk.core.call_repr import record_call
from atrisk.core.types import DataLike
from atrisk.data.covariates import CovariateReader
from atrisk.data.event_types import (
    add_cause_hint,
    classify_causes,
    classify_dropouts,
    parse_end_reason,
)
from atrisk.data.reading import read_dataset
from atrisk.data.recurrence import FIRST_EVENT_HINT
from atrisk.data.response import SamplingColumns
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.data.variance_options import VarianceOptions, parse_cluster_levels
from atrisk.errors import DataError, ModelError
from atrisk.formula.expression import Expression
from atrisk.formula.parser import Formula
from atrisk.formula.scanning import mask_quoted_text
from atrisk.nonparametric.cumulative_incidence import Incidence
from atrisk.nonparametric.follow_up import warn_of_empty_risk_sets
from atrisk.nonparametric.interval_scales import DEFAULT_CONF_TYPE, parse_conf_type
from atrisk.nonparametric.survival_curve import Curve

MAX_GROUPS = 200


class _CurveOptions(TypedDict, total=False):
    """The keyword parameters that both overloads of `curve` share."""

    entry: str | None
    landmark: float | None
    right_truncation: str | None
    weights: str | None
    weight_type: str | None
    cluster: str | None
    robust: bool | None
    censoring_copula: str | None
    tau: float | None
    administrative: str | float | None
    conf_type: str


@overload
def curve(
    formula: str, data: DataLike, *, cause: None = None, **options: Unpack[_CurveOptions]
) -> Curve: ...
@overload
def curve(
    formula: str, data: DataLike, *, cause: str, **options: Unpack[_CurveOptions]
) -> Incidence: ...
@record_call
def curve(
    formula: str,
    data: DataLike,
    *,
    entry: str | None = None,
    landmark: float | None = None,
    right_truncation: str | None = None,
    weights: str | None = None,
    weight_type: str | None = None,
    cluster: str | None = None,
    robust: bool | None = None,
    censoring_copula: str | None = None,
    tau: float | None = None,
    administrative: str | float | None = None,
    cause: str | None = None,
    conf_type: str = DEFAULT_CONF_TYPE,
) -> Curve | Incidence:
    """Estimate nonparametric survival curves, or cumulative incidence curves, by group.

    The estimator is Kaplan-Meier for right-censored data, and Turnbull under interval censoring or
    right truncation. For recurrent events, given as start-stop rows with `cluster`, it is the mean
    cumulative function.

    Args:
        formula: A response as in `fit`, then `~ 1` or the columns that define the groups. A
            `strata()` term also splits the curves, but the log-rank test is then within strata.
        data: A data frame, a mapping of columns, the path of a file, or a `Source`.
        entry: The column of delayed-entry (left truncation) times.
        landmark: The time at which all curves and tests start, such as an age. Rows that end by
            then are left out, and the others enter then or at their later entry time.
        right_truncation: The column of times by which the event had to occur for the row to be
            observed.
        weights: The column of sampling weights or frequency weights.
        weight_type: "sampling" or "frequency". By default they are sampling weights if any is
            fractional or the standard errors are robust.
        cluster: The column that identifies subjects or clusters; "centre/patient" nests them.
        robust: Whether standard errors and the log-rank test are robust (infinitesimal jackknife).
            By default they are if there are clusters or sampling weights.
        censoring_copula: The copula between the event and dropout times, for the copula-graphic
            estimator: "frank" (the default), "clayton" or "gumbel".
        tau: Kendall's tau of `censoring_copula`. The copula-graphic estimator requires it.
        administrative: Which censored rows are not dropouts, as in `fit`.
        cause: The column that gives the cause of each event, for competing risks.
        conf_type: The scale of the confidence intervals for probabilities and quantiles: "log-log",
            "log" (R's default), "plain", "logit" or "arcsin".

    Returns:
        A `Curve` or, with `cause`, an `Incidence` with the Aalen-Johansen estimate for each cause.

    Raises:
        ModelError: If the formula or an option is invalid, or the options conflict.
        DataError: If the data are invalid, define more than 200 groups, or do not identify the
            curve.
        ConvergenceError: If the Turnbull estimate does not converge.

    Warns:
        EmptyRiskSetWarning: If a group's risk set is empty at some time after its first entry.
    """
    conf_type = parse_conf_type(conf_type)
    parsed_formula = Formula(formula)
    compared_columns = _parse_compared_columns(parsed_formula)
    reader = CovariateReader({}, [], [*compared_columns, *parsed_formula.strata])
    sampling_columns = SamplingColumns(entry, right_truncation, weights)
    has_dependent_censoring = any(
        option is not None for option in (censoring_copula, tau, administrative)
    )
    if has_dependent_censoring and cause is not None:
        raise ModelError(
            "cause= cannot be combined with censoring_copula=, tau= or administrative=. Code "
            "dropout as one of the causes instead."
        )
    if has_dependent_censoring and landmark is not None:
        raise ModelError(
            "landmark= cannot be combined with informative censoring, whose copula applies from "
            "time 0. Condition the predictions with given= instead."
        )
    cluster_levels = parse_cluster_levels(cluster, parsed_formula, is_required=False)
    variance_options = VarianceOptions.from_options(
        robust, weight_type, weights, bool(cluster_levels)
    )
    end_reason = parse_end_reason(administrative if has_dependent_censoring else cause)
    with add_cause_hint(parsed_formula, cause):
        dataset = read_dataset(
            parsed_formula,
            data,
            sampling_columns,
            reader,
            cluster_levels,
            is_continuous=False,
            end_reason=end_reason,
            landmark=landmark,
        )
    if not cluster_levels and dataset.has_recurrent_events:
        raise ModelError(
            "Rows start at the times of other rows' events, so the events are recurrent and have "
            'no survival curve. For their mean cumulative function, add cluster="id" with the '
            f"column that identifies subjects. {FIRST_EVENT_HINT} If each subject has one row, "
            "write Surv(stop, event) with entry=."
        )
    dataset, robust = variance_options.resolve(dataset)
    _validate_group_count(dataset)

    result: Curve | Incidence
    if cause is not None:
        dataset = classify_causes(dataset)
        result = Incidence(dataset, len(compared_columns), _robust=robust, _conf_type=conf_type)
    elif has_dependent_censoring:
        from atrisk.nonparametric.censoring_copula import CensoringCopula  # JAX is slow to import

        dataset = classify_dropouts(dataset, administrative)
        copula = CensoringCopula.from_options(censoring_copula, tau)
        result = Curve(dataset, len(compared_columns), copula, _robust=robust, _conf_type=conf_type)
    else:
        result = Curve(dataset, len(compared_columns), _robust=robust, _conf_type=conf_type)
    if result.recurrent and conf_type != DEFAULT_CONF_TYPE:
        raise ModelError("conf_type= applies to probabilities, so omit it for recurrent events.")
    warn_of_empty_risk_sets(result.gaps)
    return result


def _parse_compared_columns(formula: Formula) -> list[Expression]:
    """Return the grouping columns in `formula` that the log-rank test compares.

    Raises:
        ModelError: If `formula` has a random effect, an offset or an operator other than `+`.
    """
    if formula.random_term is not None:
        raise ModelError("curve() takes no random effect. Remove it from formula, or use fit().")
    has_operators = any(
        set(mask_quoted_text(term, mask_brackets=True)) & set("*:/-^")
        for term in formula.term_texts
    )
    if formula.offsets or has_operators:
        raise ModelError(
            "The right side of a curve's formula lists groups, as in ~ sex + stage. It cannot have "
            "interactions or offsets."
        )
    return [Expression(term) for term in formula.term_texts if term != "1"]


def _validate_group_count(dataset: SurvivalDataset) -> None:
    """Raise `DataError` if `dataset` has more than `MAX_GROUPS` groups."""
    labels = dataset.stratum_labels
    if len(labels) > MAX_GROUPS:
        raise DataError(
            f"The formula defines {len(labels):,} groups ({labels[0]}; {labels[1]}; ...), and the "
            f"limit is {MAX_GROUPS}. Categorise a continuous variable, as in ~ I(age > 60)."
        )
