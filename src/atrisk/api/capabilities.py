"""Selection of a model kind from the options, and the check of its supported features."""

from collections.abc import Iterable

import numpy as np

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ModelError, parse_choice
from atrisk.registry import (
    INCOMPATIBLE_FEATURES,
    MODEL_KINDS,
    OPTION_HINTS,
    PARAMETRIC_BASELINE,
    DependenceKind,
    Feature,
    ModelKind,
)
from atrisk.regression.spec import FitOptions


def select_model_kind(options: FitOptions) -> tuple[ModelKind, DependenceKind]:
    """Return the entry of `MODEL_KINDS` that `options` choose, and its kind of dependence."""
    baseline = str(options.model or options.dist).casefold()
    if (baseline, DependenceKind.NONE) not in MODEL_KINDS:
        baseline = PARAMETRIC_BASELINE
    dependence = _select_dependence(options)
    if (baseline, dependence) not in MODEL_KINDS:
        hint = 'Use dist="spline".'
        if options.model is not None:
            hint = 'Use cluster="id" for robust errors, or model="cause_specific".'
        raise ModelError(
            f"{MODEL_KINDS[baseline, DependenceKind.NONE].title} does not support {dependence}, "
            f"which needs parametric families. {hint}"
        )
    model_kind = MODEL_KINDS[baseline, dependence]
    if options.penalty is not None or options.formula.terms.has_smooth_terms:
        model_kind = model_kind.variants.get(Feature.PENALTY, model_kind)
    if options.time_varying is not None:
        model_kind = model_kind.variants.get(Feature.TIME_VARYING, model_kind)
    return model_kind, dependence


def _select_dependence(options: FitOptions) -> DependenceKind:
    has_copula = options.copula is not None
    has_random_effect = options.formula.random_term is not None or options.frailty is not None
    if has_copula and has_random_effect:
        raise ModelError("Model clusters with either a copula or a random effect, not both.")
    if options.time_at_risk and "start" not in options.formula.response:
        raise ModelError("time_at_risk=True requires Surv(start, stop, event).")
    if options.censoring is not None or options.censoring_copula is not None:
        if has_copula or has_random_effect:
            raise ModelError(
                "Informative censoring does not combine with a copula or a random effect within "
                'clusters. For robust errors, give only cluster="id".'
            )
        return DependenceKind.CENSORING
    for name in ("censoring_dist", "tau", "administrative"):
        if getattr(options, name) is not None:
            raise ModelError(f'{name}= requires a model for dropout. Add censoring="~ terms".')
    if has_copula:
        return DependenceKind.COPULA
    return DependenceKind.RANDOM_EFFECT if has_random_effect else DependenceKind.NONE


def list_option_features(options: FitOptions) -> list[Feature]:
    """Return the features that `options` use."""
    formula = options.formula
    has_slopes = any(
        term.slope_terms.columns or not term.has_intercept for term in formula.random_terms
    )
    if options.approximation is not None:
        parse_choice("approximation", options.approximation, "laplace")
    if options.penalty is None:
        for name in ("l1_ratio", "standardise", "unpenalised", "cv_folds", "cv_seed"):
            if not np.array_equal(getattr(options, name), getattr(FitOptions, name)):
                raise ModelError(f'{name}= requires a penalty, such as penalty="cv".')
    is_used_by_feature = {
        Feature.COMPETING_RISKS: options.cause is not None,
        Feature.CENSORING_GROUPS: options.censoring_groups is not None,
        Feature.VARIANCE: options.variance is not None,
        Feature.ANCILLARY: options.ancillary is not None,
        Feature.CURE: bool(options.cure),
        Feature.KNOTS: options.knots is not None,
        Feature.AFT_SCALE: options.scale == "aft",
        Feature.ODDS_SCALE: options.scale == "po",
        Feature.TIME_VARYING: options.time_varying is not None,
        Feature.EXACT_TIES: str(options.ties).casefold() == "exact",
        Feature.TIES: options.ties is not None,
        Feature.FIRTH: bool(options.firth),
        Feature.DEPENDENCE_TERMS: options.dependence is not None,
        Feature.LAPLACE: options.approximation is not None,
        Feature.BACKGROUND_HAZARD: options.background_hazard is not None,
        Feature.FIXED: options.fixed is not None,
        Feature.ENTRY: options.entry is not None,
        Feature.LANDMARK: options.landmark is not None,
        Feature.RIGHT_TRUNCATION: options.right_truncation is not None,
        Feature.START_STOP: "start" in formula.response,
        Feature.RANDOM_SLOPES: has_slopes,
        Feature.SEVERAL_RANDOM_TERMS: len(formula.random_terms) > 1,
        Feature.EFFECTS_ON: options.effects_on is not None,
        Feature.POINTS: options.points is not None,
        Feature.PENALTY: options.penalty is not None,
        Feature.SMOOTH_TERMS: formula.terms.has_smooth_terms,
        Feature.WEIGHTS: options.weights is not None,
        Feature.OFFSETS: bool(formula.offsets),
        Feature.STRATA: bool(formula.strata),
    }
    return [feature for feature, used in is_used_by_feature.items() if used]


def list_dataset_features(dataset: SurvivalDataset, robust: bool) -> list[Feature]:
    """Return the features that depend on `dataset`: interval censoring and `robust` errors."""
    record_counts = dataset.data_summary.records
    is_used_by_feature = {
        Feature.INTERVAL_CENSORING: record_counts["left-censored"]
        + record_counts["interval-censored"]
        > 0,
        Feature.ROBUST: robust,
    }
    return [feature for feature, used in is_used_by_feature.items() if used]


def validate_features(kind: ModelKind, features: Iterable[Feature]) -> None:
    """Raise ModelError for the first of `features` that `kind` does not support."""
    for feature in features:
        if feature not in kind.features:
            hint = kind.hints.get(feature) or OPTION_HINTS.get(feature, kind.default_hint)
            raise ModelError(f"{kind.title} does not support {feature}. {hint}".strip())


def remove_incompatible_features(kind: ModelKind, used_features: Iterable[Feature]) -> ModelKind:
    """Return `kind` without the features that cannot be combined with `used_features`."""
    hints: dict[Feature, str] = {}
    for feature in used_features:
        hints |= INCOMPATIBLE_FEATURES.get(feature, {})
    return kind._replace(features=kind.features.difference(hints), hints={**kind.hints, **hints})
