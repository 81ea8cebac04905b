"""The table of model kinds: the features that each supports, and where it is implemented.

Implementations are named by "module:attribute" paths, so that only the model in use is imported.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple


class Feature(StrEnum):
    """An option or a property of the data that a model may not support. Its value is its label."""

    AFT_SCALE = 'scale="aft"'
    ANCILLARY = "ancillary="
    BACKGROUND_HAZARD = "background_hazard="
    CENSORING_GROUPS = "censoring_groups="
    COMPETING_RISKS = "competing risks"
    CURE = "cure="
    DEPENDENCE_TERMS = "dependence="
    EFFECTS_ON = "effects_on="
    ENTRY = "entry="
    EXACT_TIES = 'ties="exact"'
    FIRTH = "firth=True"
    FIXED = "fixed="
    INTERVAL_CENSORING = "left or interval censoring"
    KNOTS = "knots="
    LANDMARK = "landmark="
    LAPLACE = 'approximation="laplace"'
    ODDS_SCALE = 'scale="po"'
    OFFSETS = "offset()"
    PARTITIONS = "data in partitions"
    PENALTY = "penalty="
    POINTS = "points="
    RANDOM_SLOPES = "random slopes"
    RIGHT_TRUNCATION = "right truncation"
    ROBUST = "robust errors"
    SEVERAL_RANDOM_TERMS = "several random terms"
    SMOOTH_TERMS = "pspline()"
    START_STOP = "start-stop rows"
    STRATA = "strata()"
    TIES = "ties="
    TIME_VARYING = "time_varying="
    VARIANCE = "variance="
    WEIGHTS = "weights"


class DependenceKind(StrEnum):
    """The kind of dependence that a model has. Its value is its label."""

    NONE = "independent rows"
    COPULA = "a copula"
    RANDOM_EFFECT = "a random effect"
    CENSORING = "informative censoring"


class ModelKind(NamedTuple):
    """A supported model: its implementation, its `features`, and hints for unsupported ones."""

    title: str  # the subject of an error message
    spec_path: str  # the "module:attribute" path of its `ModelSpec` class
    features: frozenset[Feature]
    default_hint: str = ""  # what to use for an unsupported feature
    hints: Mapping[Feature, str] = {}  # replace `default_hint`
    variants: Mapping[Feature, ModelKind] = {}  # the kinds that implement some of `features`


PARAMETRIC_BASELINE = "parametric"  # the baseline of every `dist` that has no entry of its own

_COMMON_FEATURES = frozenset({Feature.OFFSETS, Feature.STRATA})
_WEIGHTED_MODEL_FEATURES = _COMMON_FEATURES | {Feature.WEIGHTS, Feature.ROBUST}
_PARAMETRIC_FEATURES = _WEIGHTED_MODEL_FEATURES | {
    Feature.AFT_SCALE,
    Feature.ANCILLARY,
    Feature.CURE,
    Feature.KNOTS,
    Feature.ODDS_SCALE,
    Feature.ENTRY,
}
_GENERAL_PARAMETRIC_FEATURES = _PARAMETRIC_FEATURES | {
    Feature.INTERVAL_CENSORING,
    Feature.RIGHT_TRUNCATION,
    Feature.PARTITIONS,
    Feature.FIXED,
    Feature.TIME_VARYING,
}

_USE_SPLINE_HINT = (
    'Use dist="spline", a parametric family whose baseline hazard is nearly as flexible.'
)
_ONE_ROW_PER_SUBJECT_HINT = (
    "Write Surv(time, event) with one row for each subject, and entry= for delayed entry."
)
_IN_MEMORY_HINT = "It needs the rows in memory. Pass a pandas frame"

# Hints for options that belong to another kind of model, unless the kind has a hint of its own.
OPTION_HINTS = {
    Feature.PENALTY: "It applies to one event type without a model of dependence. To keep clusters "
    'together in cross-validation, give only cluster="id".',
    Feature.SMOOTH_TERMS: "Use a natural spline, as in ns(age, df=4).",
    Feature.SEVERAL_RANDOM_TERMS: 'For crossed random intercepts, use dist="cox". Otherwise write '
    "one random term, such as (1 + x | id) or (1 | centre/patient).",
    Feature.EXACT_TIES: 'Leave out ties=, or use dist="cox" with constant effects and '
    "independent rows.",
    Feature.FIRTH: 'It applies to dist="cox" with constant effects, independent rows and no '
    "interval censoring.",
    Feature.BACKGROUND_HAZARD: 'It needs a parametric family, such as dist="spline", without a '
    'model of dependence. For robust errors, give only cluster="id".',
    Feature.FIXED: "To fix a coefficient, write its term as an offset, as in offset(0.5 * x).",
    Feature.TIES: 'ties= requires dist="cox". A parametric likelihood needs no rule for ties.',
    Feature.DEPENDENCE_TERMS: 'dependence= gives terms for a copula. Add copula="clayton".',
    Feature.EFFECTS_ON: "effects_on= needs a random term, such as + (1 | id).",
    Feature.POINTS: 'points= requires frailty="discrete" or copula="mixture".',
    Feature.LAPLACE: 'It applies only to dist="cox" with a random term such as + (1 | id). '
    "Leave it out.",
    Feature.PARTITIONS: f'{_IN_MEMORY_HINT}, or instead of a Cox model use dist="spline".',
    Feature.COMPETING_RISKS: 'For robust errors, give only cluster="id". For one cause, use fit() '
    'with Surv(time, status == "that cause").',
    Feature.LANDMARK: 'It needs dist="cox" without a random effect, or model="fine_gray". '
    "Otherwise condition the predictions with given=.",
    Feature.CENSORING_GROUPS: 'It applies only to model="fine_gray".',
    Feature.VARIANCE: 'It applies only to model="fine_gray".',
}

# The features that no kind of model supports together with another, and the hint for each.
INCOMPATIBLE_FEATURES = {
    Feature.PENALTY: {
        Feature.SMOOTH_TERMS: "It cannot be combined with penalty=. Use a natural spline, as in "
        "ns(age, df=4)."
    },
    Feature.COMPETING_RISKS: {
        Feature.PARTITIONS: "Competing risks need the rows in memory. Pass a pandas frame."
    },
}

_TIME_VARYING_COX = ModelKind(
    "A Cox model with time_varying=",
    "atrisk.models.cox.time_varying.spec:TimeVaryingCoxSpec",
    _WEIGHTED_MODEL_FEATURES
    | {Feature.TIES, Feature.ENTRY, Feature.START_STOP, Feature.TIME_VARYING}
    | {Feature.COMPETING_RISKS, Feature.LANDMARK},
    _USE_SPLINE_HINT,
)

_INTERVAL_CENSORED_COX_KIND = ModelKind(
    "A Cox model with left or interval censoring",
    "atrisk.models.cox.interval.spec:IntervalCoxSpec",
    _WEIGHTED_MODEL_FEATURES | {Feature.ENTRY, Feature.INTERVAL_CENSORING},
    _USE_SPLINE_HINT,
    {Feature.TIES: "Its full likelihood needs no rule for ties. Leave it out."},
)

_PENALTY_FEATURES = frozenset({Feature.PENALTY, Feature.SMOOTH_TERMS})
_REMOVE_PENALTY_HINT = "Leave out penalty=, and replace any pspline() with ns()."

_PENALISED_PARAMETRIC_KIND = ModelKind(
    "A penalised parametric model",
    "atrisk.models.penalised.parametric:PenalisedParametricSpec",
    _PARAMETRIC_FEATURES
    | _PENALTY_FEATURES
    | {Feature.INTERVAL_CENSORING, Feature.RIGHT_TRUNCATION, Feature.START_STOP}
    | {Feature.BACKGROUND_HAZARD},
    _REMOVE_PENALTY_HINT,
)

_PENALISED_COX_KIND = ModelKind(
    "A penalised Cox model",
    "atrisk.models.penalised.cox:PenalisedCoxSpec",
    _WEIGHTED_MODEL_FEATURES
    | _PENALTY_FEATURES
    | {Feature.TIES, Feature.ENTRY, Feature.START_STOP},
    _USE_SPLINE_HINT,
    dict.fromkeys([Feature.EXACT_TIES, Feature.FIRTH, Feature.TIME_VARYING], _REMOVE_PENALTY_HINT),
)

MODEL_KINDS: dict[tuple[str, DependenceKind], ModelKind] = {
    (PARAMETRIC_BASELINE, DependenceKind.NONE): ModelKind(
        "A parametric model of independent rows",
        "atrisk.models.parametric.spec:ParametricSpec",
        _GENERAL_PARAMETRIC_FEATURES
        | _PENALTY_FEATURES
        | {Feature.BACKGROUND_HAZARD, Feature.START_STOP, Feature.COMPETING_RISKS},
        variants={Feature.PENALTY: _PENALISED_PARAMETRIC_KIND},
    ),
    (PARAMETRIC_BASELINE, DependenceKind.COPULA): ModelKind(
        "A parametric model with a copula",
        "atrisk.models.clustered.spec:CopulaSpec",
        _GENERAL_PARAMETRIC_FEATURES | {Feature.DEPENDENCE_TERMS, Feature.POINTS},
        f"A copula requires one row per cluster member. {_ONE_ROW_PER_SUBJECT_HINT}",
    ),
    (PARAMETRIC_BASELINE, DependenceKind.RANDOM_EFFECT): ModelKind(
        "A parametric model with a random effect",
        "atrisk.models.clustered.spec:RandomEffectSpec",
        _GENERAL_PARAMETRIC_FEATURES
        | {Feature.START_STOP, Feature.RANDOM_SLOPES, Feature.EFFECTS_ON, Feature.POINTS}
        | {Feature.COMPETING_RISKS},
    ),
    (PARAMETRIC_BASELINE, DependenceKind.CENSORING): ModelKind(
        "A model of informative censoring",
        "atrisk.models.dependent_censoring.spec:DependentCensoringSpec",
        _PARAMETRIC_FEATURES,
        f"It needs the time at which each subject's follow-up ended. {_ONE_ROW_PER_SUBJECT_HINT}",
        {Feature.TIME_VARYING: "Give the terms in ancillary= instead."},
    ),
    ("cox", DependenceKind.NONE): ModelKind(
        "A Cox model",
        "atrisk.models.cox.spec:CoxSpec",
        _WEIGHTED_MODEL_FEATURES
        | _PENALTY_FEATURES
        | {
            Feature.EXACT_TIES,
            Feature.FIRTH,
            Feature.TIES,
            Feature.ENTRY,
            Feature.INTERVAL_CENSORING,
            Feature.START_STOP,
            Feature.COMPETING_RISKS,
        }
        | {Feature.TIME_VARYING, Feature.LANDMARK},
        _USE_SPLINE_HINT,
        {Feature.AFT_SCALE: 'It needs a parametric family, such as dist="weibull".'},
        variants={
            Feature.INTERVAL_CENSORING: _INTERVAL_CENSORED_COX_KIND,
            Feature.PENALTY: _PENALISED_COX_KIND,
            Feature.TIME_VARYING: _TIME_VARYING_COX,
        },
    ),
    ("cox", DependenceKind.COPULA): ModelKind(
        "A Cox model with a copula",
        "atrisk.models.cox.clustered_spec:CoxCopulaSpec",
        _WEIGHTED_MODEL_FEATURES | {Feature.TIES, Feature.POINTS},
        _USE_SPLINE_HINT,
        {
            Feature.ENTRY: "Margins that are fitted first are biased by the selection of their "
            f"clusters. {_USE_SPLINE_HINT}",
            Feature.START_STOP: "A copula requires one row per cluster member. "
            f"{_ONE_ROW_PER_SUBJECT_HINT}",
            Feature.DEPENDENCE_TERMS: _USE_SPLINE_HINT,
        },
    ),
    ("cox", DependenceKind.RANDOM_EFFECT): ModelKind(
        "A Cox model with a random effect",
        "atrisk.models.cox.random_effect_spec:CoxFrailtySpec",
        _COMMON_FEATURES
        | {
            Feature.TIES,
            Feature.START_STOP,
            Feature.COMPETING_RISKS,
            Feature.LAPLACE,
            Feature.SEVERAL_RANDOM_TERMS,
        },
        _USE_SPLINE_HINT,
        {
            Feature.ENTRY: "Conditioning on entry needs the hazard before entry. "
            f"{_USE_SPLINE_HINT} If entry does not select clusters, as with centres or regions, "
            "write Surv(entry, time, event) with time_at_risk=True, as in R's coxme.",
            Feature.EFFECTS_ON: _USE_SPLINE_HINT,
            Feature.POINTS: _USE_SPLINE_HINT,
        },
    ),
    ("fine_gray", DependenceKind.NONE): ModelKind(
        "A Fine-Gray model",
        "atrisk.models.fine_gray.spec:FineGraySpec",
        _WEIGHTED_MODEL_FEATURES
        | {Feature.TIES, Feature.ENTRY, Feature.COMPETING_RISKS}
        | {Feature.CENSORING_GROUPS, Feature.VARIANCE, Feature.LANDMARK},
        'Use model="cause_specific".',
        {
            Feature.START_STOP: "Its weights need each subject's whole follow-up. "
            f"{_ONE_ROW_PER_SUBJECT_HINT}"
        },
    ),
}

# The `SavedObject` subclass of each `saved_kind`, which is an object's "kind" in a saved model.
CODECS = {
    "fit": "atrisk.regression.saved:SavedFit",
    "competing": "atrisk.models.competing_risks.saved:SavedCompetingFit",
    "parametric": "atrisk.models.parametric.saved:SavedParametricPredictor",
    "cox": "atrisk.models.cox.saved:SavedCoxPredictor",
    "cox_time_varying": "atrisk.models.cox.time_varying.saved:SavedTimeVaryingCoxPredictor",
    "mixed_cox": "atrisk.models.cox.mixed.saved:SavedMixedCoxPredictor",
    "interval_cox": "atrisk.models.cox.interval.saved:SavedIntervalCoxPredictor",
    "fine_gray": "atrisk.models.fine_gray.saved:SavedFineGrayPredictor",
    "copula": "atrisk.models.clustered.saved:SavedCopula",
    "frailty": "atrisk.models.clustered.saved:SavedSharedFrailty",
    "frailty_distribution": "atrisk.models.clustered.saved:SavedFrailtyDistribution",
    "normal": "atrisk.models.clustered.saved:SavedGaussianEffects",
    "copula_summary": "atrisk.models.clustered.saved:SavedCopulaSummary",
    "random_effect_summary": "atrisk.models.clustered.saved:SavedRandomEffectSummary",
    "censoring_summary": "atrisk.models.dependent_censoring.saved:SavedDependentCensoringSummary",
}
