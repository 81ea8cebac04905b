"""The options that specify a regression model and the sampling of its rows."""

from dataclasses import dataclass
from typing import Annotated, Any

from atrisk.cli.options import (
    COPULA_NAMES,
    OptionalText,
    OptionGroup,
    declare_column,
    declare_flag,
    declare_option,
)
from atrisk.cli.parsing import parse_assignments, parse_number_or_text, split_commas
from atrisk.errors import ModelError
from atrisk.formula.scanning import split_top_level

_FAMILY_NAMES = (
    "weibull (default), exponential, lognormal, loglogistic, gompertz, gamma, gengamma, "
    "piecewise, spline, threshold_weibull, mixture_weibull or cox"
)
_FRAILTY_NAMES = "gamma, inverse_gaussian, stable, power_variance, lognormal or discrete"

LandmarkOption = Annotated[
    float | None, declare_option("Start follow-up at this time, such as an age.", "TIME")
]
FixedOption = Annotated[
    OptionalText, declare_option('Parameters to hold fixed, as in "shape=2; age=0.1".', "VALUES")
]


@dataclass
class SamplingOptions(OptionGroup):
    """The columns of left truncation times and weights."""

    entry: Annotated[OptionalText, declare_column("Left truncation (delayed entry) times.")] = None
    weights: Annotated[OptionalText, declare_column("Sampling or frequency weights.")] = None
    weight_type: Annotated[
        OptionalText, declare_option("Type of the weights: sampling or frequency.", "TYPE")
    ] = None


@dataclass
class TruncationOptions(SamplingOptions):
    """`SamplingOptions` with the column of right truncation times."""

    right_truncation: Annotated[OptionalText, declare_column("Right truncation times.")] = None


@dataclass
class DistributionOptions(SamplingOptions):
    """The keyword arguments that every command with a regression model takes."""

    dist: Annotated[str, declare_option(f"Event time distribution: {_FAMILY_NAMES}.", "FAMILY")] = (
        "weibull"
    )
    ancillary: Annotated[
        OptionalText,
        declare_option(
            'Terms for ancillary parameters: "~ sex", or by name, "sigma ~ sex; Q ~ age".', "TERMS"
        ),
    ] = None
    knots: Annotated[
        OptionalText, declare_option("Number of knots (3), or their times (12,24).", "N")
    ] = None
    cluster: Annotated[
        OptionalText, declare_column("Cluster identifiers; a/b nests b within a.")
    ] = None
    robust: Annotated[bool | None, declare_option("Use robust (sandwich) standard errors.")] = None

    def to_keywords(self) -> dict[str, Any]:
        keywords = super().to_keywords()
        if self.knots is not None:
            keywords["knots"] = _parse_count_or_locations(self.knots)
        if self.ancillary is not None:
            keywords["ancillary"] = _parse_terms(self.ancillary)
        return keywords


@dataclass
class CommonRegressionOptions(DistributionOptions):
    """The keyword arguments that `fit`, `competing` and `sensitivity` share."""

    scale: Annotated[
        OptionalText,
        declare_option(
            "aft (accelerated failure time) for time ratios, ph (proportional hazards) for "
            "hazard ratios, or po (proportional odds) for the odds ratios of a spline.",
            "SCALE",
        ),
    ] = None


@dataclass
class CompetingRisksOptions(CommonRegressionOptions):
    """The keyword arguments that `atrisk.competing` shares with `atrisk.fit`."""

    ties: Annotated[
        OptionalText,
        declare_option("Tie correction of a Cox model: efron, breslow or exact.", "RULE"),
    ] = None
    firth: Annotated[
        bool, declare_flag("firth", "Use Firth's penalised likelihood in a Cox model.")
    ] = False
    time_varying: Annotated[
        OptionalText,
        declare_option(
            'Time-varying effects, as in "arm=log(t); age=spline; sex=12,24" (cut times).', "FORMS"
        ),
    ] = None
    frailty: Annotated[
        OptionalText,
        declare_option(f"Frailty distribution for + (1 | id): {_FRAILTY_NAMES}.", "NAME"),
    ] = None
    time_at_risk: Annotated[
        bool,
        declare_flag(
            "time-at-risk", "Treat start times as time at risk, not as left truncation of clusters."
        ),
    ] = False

    def to_keywords(self) -> dict[str, Any]:
        keywords = super().to_keywords()
        if self.time_varying is not None:
            keywords["time_varying"] = _parse_time_forms(self.time_varying)
        return keywords


@dataclass
class CauseOptions(OptionGroup):
    """The keyword arguments of `atrisk.competing` that `atrisk.fit` lacks, except `cause`."""

    model: Annotated[
        OptionalText,
        declare_option("Model for competing risks: cause_specific (default) or fine_gray.", "NAME"),
    ] = None
    landmark: LandmarkOption = None
    censoring_groups: Annotated[
        OptionalText,
        declare_option('Groups with separate Fine-Gray weights, as in "~ centre".', "TERMS"),
    ] = None
    variance: Annotated[
        OptionalText,
        declare_option("Fine-Gray variance: estimated_weights or known_weights.", "NAME"),
    ] = None


@dataclass
class SensitivityModelOptions(CommonRegressionOptions):
    """The keyword arguments of `atrisk.sensitivity` that specify the event time model."""

    cure: Annotated[
        OptionalText,
        declare_option('Terms for the cure fraction, or "~ 1" for a constant.', "TERMS"),
    ] = None


@dataclass
class RegressionOptions(SensitivityModelOptions, CompetingRisksOptions, TruncationOptions):
    """The keyword arguments of `atrisk.fit`, except those for informative censoring."""

    penalty: Annotated[
        OptionalText,
        declare_option("Ridge, lasso or elastic net penalty: a number, cv or cv_1se.", "LAMBDA"),
    ] = None
    l1_ratio: Annotated[
        float, declare_option("Lasso proportion of the penalty: 0 is ridge (default 1).", "P")
    ] = 1.0
    standardise: Annotated[
        bool, declare_option("Penalise coefficients per standard deviation (default).")
    ] = True
    unpenalised: Annotated[
        OptionalText, declare_option('Terms without a penalty, as in "arm + age".', "TERMS")
    ] = None
    cv_folds: Annotated[
        int | None, declare_option("Number of folds for --penalty cv (default 10).", "N")
    ] = None
    cv_seed: Annotated[int | None, declare_option("Seed of those folds (default 0).", "N")] = None
    fixed: FixedOption = None
    background_hazard: Annotated[
        OptionalText, declare_column("Population hazard at each event, for relative survival.")
    ] = None
    points: Annotated[
        OptionalText, declare_option("Number of support points (2), or their locations (0,1).", "N")
    ] = None
    approximation: Annotated[
        OptionalText, declare_option("laplace, for a Cox model with a lognormal frailty.", "METHOD")
    ] = None
    effects_on: Annotated[
        OptionalText,
        declare_option("Parameter that Gaussian random effects act on, such as shape.", "NAME"),
    ] = None
    copula: Annotated[
        OptionalText, declare_option(f"Copula within clusters: {COPULA_NAMES}.", "FAMILY")
    ] = None
    dependence: Annotated[
        OptionalText,
        declare_option(
            'Terms for the copula parameter: "~ sex", or by level, "jaw ~ side".', "TERMS"
        ),
    ] = None

    def to_keywords(self) -> dict[str, Any]:
        keywords = super().to_keywords()
        if self.penalty is not None:
            keywords["penalty"] = parse_number_or_text(self.penalty)
        if self.unpenalised is not None:
            keywords["unpenalised"] = split_top_level(self.unpenalised, "+")
        if self.fixed is not None:
            keywords["fixed"] = parse_fixed_values(self.fixed)
        if self.points is not None:
            keywords["points"] = _parse_count_or_locations(self.points)
        if self.dependence is not None:
            keywords["dependence"] = _parse_terms(self.dependence)
        return keywords


@dataclass
class CensoringOptions(OptionGroup):
    """The keyword arguments of `atrisk.fit` for informative censoring, except `tau`."""

    censoring: Annotated[
        OptionalText, declare_option('Terms for the dropout time, as in "~ age".', "TERMS")
    ] = None
    censoring_copula: Annotated[
        OptionalText,
        declare_option("Copula of event and dropout times: frank, clayton or gumbel.", "FAMILY"),
    ] = None
    censoring_dist: Annotated[
        OptionalText, declare_option("Dropout time distribution (default: --dist).", "FAMILY")
    ] = None
    administrative: Annotated[
        OptionalText,
        declare_column(
            "Administrative censoring: an indicator column, the study's end time, or false."
        ),
    ] = None

    def to_keywords(self) -> dict[str, Any]:
        keywords = super().to_keywords()
        if self.administrative is not None:
            is_administrative_false = self.administrative.strip().casefold() == "false"
            keywords["administrative"] = (
                False if is_administrative_false else parse_number_or_text(self.administrative)
            )
        return keywords


def parse_fixed_values(text: str) -> dict[str, float | str]:
    """Parse `text`, such as "shape=2; age=0.1", into values by parameter name.

    A name can contain "=", as in "I(x >= 2)", so each assignment is split at its last one.
    """
    values_by_name: dict[str, float | str] = {}
    for assignment in text.split(";"):
        name, _, value = (part.strip() for part in assignment.rpartition("="))
        if not name or name in values_by_name:
            raise ModelError(f"Write --fixed as NAME=VALUE, once for each name, not {text!r}.")
        values_by_name[name] = parse_number_or_text(value)
    return values_by_name


def _parse_time_forms(text: str) -> dict[str, str | list[float | str]]:
    """Parse `text`, such as "arm=log(t); sex=12,24", into a form or cut times by term.

    A term can contain "=", as in "I(x >= 2)", so each assignment is split at its last one.
    """
    forms_by_term: dict[str, str | list[float | str]] = {}
    for assignment in text.split(";"):
        term, _, form = (part.strip() for part in assignment.rpartition("="))
        if not (term and form) or term in forms_by_term:
            raise ModelError(f"Write --time-varying as TERM=FORM, once for each, not {text!r}.")
        cut_times = [parse_number_or_text(item) for item in form.strip(",").split(",")]
        forms_by_term[term] = form if isinstance(cut_times[0], str) else cut_times
    return forms_by_term


def _parse_count_or_locations(text: str) -> int | list[float | str]:
    """Parse `text` as a count, such as "3", or as a list of numbers, such as "12,24" or "12,"."""
    if text.isdecimal():
        return int(text)
    return [parse_number_or_text(item) for item in split_commas(text.strip(","))]


def _parse_terms(text: str) -> str | dict[str, str]:
    """Parse `text`, such as "a ~ x; b ~ y", into one-sided formulas keyed by left side.

    A `text` that is already one-sided, such as "~ x", is returned unchanged.
    """
    if not text.rpartition("~")[0].strip():
        return text
    terms_by_name = parse_assignments(text.split(";"), "~")
    return {name: f"~ {terms}" for name, terms in terms_by_name.items()}
