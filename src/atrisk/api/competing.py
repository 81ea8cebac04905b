"""`competing`: cause-specific and Fine-Gray regressions for competing risks."""

from collections.abc import Mapping, Sequence

from atrisk.api.runner import prepare_model
from atrisk.core.call_repr import record_call
from atrisk.core.types import DataLike
from atrisk.data.event_types import add_cause_hint
from atrisk.errors import ModelError, get_choice
from atrisk.formula.parser import Formula
from atrisk.models.competing_risks.estimation import fit_each_cause
from atrisk.models.competing_risks.result import CompetingFit
from atrisk.regression.spec import FitOptions, FrailtyOption
from atrisk.regression.time_varying import TimeVaryingOption


@record_call
def competing(
    formula: str,
    data: DataLike,
    *,
    cause: str,
    model: str = "cause_specific",
    dist: str | type | None = None,
    scale: str | None = None,
    entry: str | None = None,
    landmark: float | None = None,
    weights: str | None = None,
    weight_type: str | None = None,
    cluster: str | None = None,
    robust: bool | None = None,
    ancillary: str | Mapping[str, str] | None = None,
    knots: int | Sequence[float] | None = None,
    time_varying: TimeVaryingOption | None = None,
    ties: str | None = None,
    firth: bool = False,
    frailty: FrailtyOption = None,
    time_at_risk: bool = False,
    censoring_groups: str | None = None,
    variance: str | None = None,
) -> CompetingFit:
    """Fit a cause-specific or subdistribution hazard regression for each competing risk.

    The model options apply to every cause.

    Args:
        formula: A formula as in `fit`, whose event indicator marks an event of any cause, such as
            `Surv(time, status != "censored") ~ age`.
        data: A data frame, a mapping of columns, or the path of a file.
        cause: The column that gives the cause of each event. It may be missing in censored rows.
        model: "cause_specific", or "fine_gray" for proportional subdistribution hazards, whose
            coefficients are effects on the cumulative incidence.
        dist: The distribution of each cause-specific hazard, as in `fit`, or "cox". By default
            "weibull". A Fine-Gray model has a nonparametric baseline.
        scale: "aft" for accelerated failure time coefficients (log time ratios), or "ph" for
            proportional hazards coefficients (log hazard ratios). By default "aft" if the family
            supports it.
        entry: The column of left truncation (delayed entry) times, on the same time scale as the
            events.
        landmark: For a Cox or Fine-Gray model, the time at which follow-up and predictions start,
            such as an age. Rows that end by then are left out.
        weights: The column of row weights.
        weight_type: "sampling" for inverse probability or survey weights, which imply robust
            standard errors and whose scale does not matter; "frequency" for counts of identical
            rows. By default "sampling" if any weight is fractional or standard errors are robust.
        cluster: The column that identifies clusters, for cluster-robust standard errors.
        robust: Whether to use robust (sandwich) standard errors. By default True if there are
            sampling weights or clusters, and for a Fine-Gray model.
        ancillary: Terms for the distribution's other parameters, such as `"~ sex"` or `{"sigma": "~
            sex"}`.
        knots: For `dist="spline"` or `"piecewise"`, the number of interior knots, or their times.
        time_varying: For cause-specific hazards with `dist="cox"` or `"spline"`, the terms whose
            effects change with time, as in `fit`.
        ties: For `dist="cox"`, the method for tied event times: "efron" (the default), "breslow",
            or "exact" for the exact partial likelihood, as in conditional logistic regression.
        firth: For `dist="cox"`, whether to use Firth's penalised likelihood, which reduces bias and
            has finite estimates under separation. Intervals and tests then use its profile.
        frailty: The distribution of a shared frailty `(1 | id)`, as in `fit`. Each cause has its
            own frailty, which is independent of the others.
        time_at_risk: Under a random effect, whether start-stop rows that overlap or begin after
            time 0 only define the time at risk, so that clusters are not left-truncated.
        censoring_groups: For a Fine-Gray model, terms such as `"~ centre"` whose values define
            groups with their own distributions of censoring and entry times.
        variance: For a Fine-Gray model, "estimated_weights" for standard errors that allow for the
            estimation of the censoring weights, or "known_weights". By default the first, as in R's
            crr, and with `entry` the second, as in R's finegray.

    Returns:
        The fit of each cause, with predictions of cumulative incidence.

    Raises:
        DataError: If a column is absent, a value is invalid, or the data have no events.
        ModelError: If the formula or an option is invalid, or the options cannot be combined.
        ConvergenceError: If the likelihood of a cause has no maximum.
    """
    if cause is None:
        raise ModelError('cause must name the column of event causes, such as cause="status".')
    model_name = get_choice("model", model, {"cause_specific": None, "fine_gray": "fine_gray"})
    if dist is None:
        dist = "weibull" if model_name is None else "cox"
    options = FitOptions(
        formula=Formula(formula),
        cause=cause,
        model=model_name,
        dist=dist,
        scale=scale,
        entry=entry,
        landmark=landmark,
        weights=weights,
        weight_type=weight_type,
        cluster=cluster,
        robust=robust,
        ancillary=ancillary,
        knots=knots,
        time_varying=time_varying,
        ties=ties,
        frailty=frailty,
        time_at_risk=time_at_risk,
        censoring_groups=censoring_groups,
        variance=variance,
        firth=firth,
    )
    with add_cause_hint(options.formula, cause):
        prepared_model = prepare_model(options, data)
    return fit_each_cause(
        prepared_model.dataset,
        lambda dataset: prepared_model._replace(dataset=dataset).fit(),
        prepared_model.spec.retains_competing_events,
    )
