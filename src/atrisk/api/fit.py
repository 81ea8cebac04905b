"""`fit`: the entry point for parametric and Cox survival regression."""

from collections.abc import Mapping, Sequence

from atrisk.api.runner import prepare_model
from atrisk.core.call_repr import record_call
from atrisk.core.types import DataLike
from atrisk.formula.parser import parse_formula
from atrisk.regression.result import Fit
from atrisk.regression.spec import FitOptions, FrailtyOption


@record_call
def fit(
    formula: str,
    data: DataLike,
    *,
    dist: str | type = "weibull",
    scale: str | None = None,
    entry: str | None = None,
    right_truncation: str | None = None,
    weights: str | None = None,
    weight_type: str | None = None,
    ancillary: str | Mapping[str, str] | None = None,
    cure: bool | str = False,
    knots: int | Sequence[float] | None = None,
    fixed: Mapping[str, float] | None = None,
    background_hazard: str | None = None,
    time_varying: Mapping[str, str | Sequence[float]] | None = None,
    ties: str | None = None,
    firth: bool = False,
    penalty: float | str | None = None,
    l1_ratio: float = 1.0,
    standardise: bool = True,
    unpenalised: str | Sequence[str] | None = None,
    cv_folds: int | None = None,
    cv_seed: int | None = None,
    frailty: FrailtyOption = None,
    points: int | Sequence[float] | None = None,
    approximation: str | None = None,
    effects_on: str | None = None,
    time_at_risk: bool = False,
    copula: str | None = None,
    dependence: str | Mapping[str, str] | None = None,
    cluster: str | None = None,
    robust: bool | None = None,
    censoring: str | None = None,
    censoring_copula: str | None = None,
    censoring_dist: str | type | None = None,
    tau: float | None = None,
    administrative: str | float | None = None,
) -> Fit:
    """Fit a parametric or Cox survival regression by maximum likelihood.

    Args:
        formula: The response, `~`, and the terms. The response is `Surv(time, event)` for right
            censoring, `Surv(start, stop, event)` for counting process data, or `Interval(lower,
            upper)` for interval censoring. The terms may include `offset()`, `strata()`, and one
            random term: `(1 | id)`, `(1 + x | id)` or `(1 | centre/patient)`. A Cox model also
            takes crossed random intercepts, `(1 | a) + (1 | b)`. `pspline(x)` is a smooth term
            whose smoothness is estimated.
        data: A data frame, a mapping of columns, or the path of a file. For data larger than
            memory, a Dask frame or a directory of Parquet files.
        dist: The distribution of the event time: "exponential", "weibull", "lognormal",
            "loglogistic", "gompertz", "gamma", "gengamma", "piecewise", "spline",
            "threshold_weibull", "mixture_weibull", or a `Margin` subclass. "cox" fits
            the Cox proportional hazards model.
        scale: "aft" for accelerated failure time coefficients (log time ratios), or "ph" for
            proportional hazards coefficients (log hazard ratios). By default "aft" if the family
            supports it. `dist="spline"` also takes "po" for proportional odds (log odds ratios).
        entry: The column of left truncation (delayed entry) times, on the same time scale as the
            events.
        right_truncation: The column of right truncation times: a row is in the data only if its
            event occurred by that time.
        weights: The column of row weights.
        weight_type: "sampling" for inverse probability or survey weights, which imply robust
            standard errors and whose scale does not matter; "frequency" for counts of identical
            rows. By default "sampling" if any weight is fractional or standard errors are robust.
        ancillary: Terms for the distribution's other parameters, such as `"~ sex"` or `{"sigma": "~
            sex"}`.
        cure: True for a mixture cure model, or terms for the log odds of the cure fraction.
        knots: For `dist="spline"` or `"piecewise"`, the number of interior knots, or their times.
        fixed: Values at which to hold parameters or coefficients, by their names in `estimates`,
            as in `{"shape": 2}`.
        background_hazard: For an excess hazard (relative survival) model, the column of the
            population's hazard at each event time. Predictions are then of net survival.
        time_varying: The terms whose effects change with time, each with its form: "log(t)", "t",
            "spline", or a list of cut times between periods, as in `{"treated": "log(t)"}`. It
            needs `dist="cox"`, or `dist="spline"` for the forms "log(t)" and "spline".
        ties: For `dist="cox"`, the method for tied event times: "efron" (the default), "breslow",
            or "exact" for the exact partial likelihood, as in conditional logistic regression.
        firth: For `dist="cox"`, whether to use Firth's penalised likelihood, which reduces bias and
            has finite estimates under separation. Intervals and tests then use its profile.
        penalty: For ridge, lasso or elastic net regression, glmnet's lambda. "cv" selects it by
            cross-validation, and "cv_1se" takes the largest within one standard error of that. The
            result is a `PenalisedFit`, which has no confidence intervals or tests.
        l1_ratio: The lasso's proportion of the penalty, from 0 (ridge) to 1 (lasso).
        standardise: Whether the penalty applies to the coefficients per standard deviation.
        unpenalised: The terms or coefficients to exempt from the penalty.
        cv_folds: The number of cross-validation folds, by default 10. Clusters stay together.
        cv_seed: The seed that assigns rows to folds, by default 0.
        frailty: The distribution of a shared frailty, which multiplies each cluster's hazard:
            "gamma", "inverse_gaussian", "stable", "power_variance", "lognormal", "discrete", or a
            distribution from `atrisk.frailties` with fixed parameters. By default random effects
            are normally distributed.
        points: For `frailty="discrete"`, the number of support points to estimate, or their values.
            For `copula="mixture"`, the number of exponential components.
        approximation: For a Cox model with a frailty, "laplace" gives the penalised fit of R's
            coxme or coxph, whose confidence intervals treat theta as known.
        effects_on: What normal random effects are added to: "linear" (the default) for the linear
            predictor, "hazard" for the log hazard, or the name of a parameter.
        time_at_risk: Whether start-stop rows that overlap or begin after time 0 only define the
            time at risk, so that clusters are not left-truncated.
        copula: The name of a family in `atrisk.copulas`, such as "clayton", or "mixture". It models
            the joint survival function of a cluster. With `dist="cox"` the fit has two stages.
        dependence: Terms for the copula parameter theta, such as `"~ zygosity"` or `{"jaw": "~
            side"}`.
        cluster: The column that identifies clusters, or nested columns such as "centre/patient".
        robust: Whether to use robust (sandwich) standard errors. By default True if there are
            sampling weights, or clusters with no copula or random effect.
        censoring: Terms for the dropout time, such as `"~ age"`, which is then modelled jointly
            with the event time (dependent censoring). By default those of `formula`.
        censoring_copula: The copula between the event and dropout times: "frank" (the default),
            "clayton" or "gumbel".
        censoring_dist: The distribution of the dropout time. By default `dist`.
        tau: A fixed value of Kendall's tau between the event and dropout times. By default it is
            estimated.
        administrative: Which censored rows are administratively censored rather than dropouts: a
            column, a condition, the time at which the study ends, or False if every censored row
            dropped out. By default the data must show a common end of follow-up.

    Returns:
        The fitted model, with its estimates, confidence intervals, predictions and diagnostics.

    Raises:
        DataError: If a column is absent, a value is invalid, or the data have no events.
        ModelError: If the formula or an option is invalid, or the options cannot be combined.
        ConvergenceError: If the likelihood has no maximum, or the optimiser cannot find it.
    """
    options = FitOptions(
        formula=parse_formula(formula),
        dist=dist,
        scale=scale,
        entry=entry,
        right_truncation=right_truncation,
        weights=weights,
        weight_type=weight_type,
        ancillary=ancillary,
        cure=cure,
        knots=knots,
        fixed=fixed,
        background_hazard=background_hazard,
        time_varying=time_varying,
        ties=ties,
        firth=firth,
        penalty=penalty,
        l1_ratio=l1_ratio,
        standardise=standardise,
        unpenalised=unpenalised,
        cv_folds=cv_folds,
        cv_seed=cv_seed,
        frailty=frailty,
        points=points,
        approximation=approximation,
        effects_on=effects_on,
        time_at_risk=time_at_risk,
        copula=copula,
        dependence=dependence,
        cluster=cluster,
        robust=robust,
        censoring=censoring,
        censoring_copula=censoring_copula,
        censoring_dist=censoring_dist,
        tau=tau,
        administrative=administrative,
    )
    return prepare_model(options, data).fit()
