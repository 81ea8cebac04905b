"""Every entry of `MODEL_KINDS` has a case, and rejects the features that it does not list."""

import re

import dask.dataframe as dd
import pytest

import atrisk as ar
from atrisk.api.capabilities import select_model_kind
from atrisk.api.runner import prepare_model
from atrisk.registry import MODEL_KINDS, DependenceKind, Feature
from tests.support.result_cases import RESULT_CASES, RegressionCase

FIT_CASES = {
    name: case
    for name, case in RESULT_CASES.items()
    if isinstance(case, RegressionCase) and (case.command == "fit" or "model" in case.options)
}
OPTIONS_BY_FEATURE = {
    Feature.AFT_SCALE: {"scale": "aft"},
    Feature.ANCILLARY: {"ancillary": "~ risk"},
    Feature.CENSORING_GROUPS: {"censoring_groups": "~ type"},
    Feature.COMPETING_RISKS: {"cause": "type"},
    Feature.BACKGROUND_HAZARD: {"background_hazard": "risk"},
    Feature.FIXED: {"fixed": {"shape": 2}},
    Feature.CURE: {"cure": True},
    Feature.DEPENDENCE_TERMS: {"dependence": "~ type"},
    Feature.EFFECTS_ON: {"effects_on": "hazard"},
    Feature.ENTRY: {"entry": "start"},
    Feature.EXACT_TIES: {"ties": "exact"},
    Feature.FIRTH: {"firth": True},
    Feature.KNOTS: {"knots": 2},
    Feature.LANDMARK: {"landmark": 1},
    Feature.LAPLACE: {"approximation": "laplace"},
    Feature.ODDS_SCALE: {"scale": "po"},
    Feature.PARTITIONS: {},
    Feature.PENALTY: {"penalty": 0.1},
    Feature.POINTS: {"points": 2},
    Feature.RIGHT_TRUNCATION: {"right_truncation": "time"},
    Feature.ROBUST: {"robust": True},
    Feature.TIES: {"ties": "breslow"},
    Feature.TIME_VARYING: {"time_varying": {"treated": "log(t)"}},
    Feature.VARIANCE: {"variance": "known_weights"},
    Feature.WEIGHTS: {"weights": "risk"},
}
# The text to replace in a formula, and its replacement.
FORMULA_EDITS_BY_FEATURE = {
    Feature.INTERVAL_CENSORING: ("Surv(time, event)", "Interval(lower, upper)"),
    Feature.OFFSETS: ("~", "~ offset(risk) +"),
    Feature.RANDOM_SLOPES: ("(1 | id)", "(1 + treated | id)"),
    Feature.SEVERAL_RANDOM_TERMS: ("(1 | id)", "(1 | id) + (1 | risk)"),
    Feature.SMOOTH_TERMS: ("~", "~ pspline(risk) +"),
    Feature.START_STOP: ("Surv(time", "Surv(start, time"),
    Feature.STRATA: ("~", "~ strata(type) +"),
}


def test_every_model_kind_has_a_case():
    covered_kinds = [case.model_kind for case in FIT_CASES.values()]
    assert [key for key, kind in MODEL_KINDS.items() if kind not in covered_kinds] == []


def test_every_feature_has_an_example():
    assert OPTIONS_BY_FEATURE.keys() | FORMULA_EDITS_BY_FEATURE.keys() == set(Feature)


@pytest.mark.parametrize("case_name", FIT_CASES)
def test_unsupported_features_are_rejected(case_name, subtests):
    case = FIT_CASES[case_name]
    model_kind, dependence = select_model_kind(case.build_fit_options())
    unsupported_features = set(Feature) - model_kind.features
    if dependence is not DependenceKind.RANDOM_EFFECT:
        # A random term selects another kind.
        unsupported_features -= {Feature.RANDOM_SLOPES, Feature.SEVERAL_RANDOM_TERMS}
    if "time_varying" in case.options:  # these select a penalised kind, which rejects that option
        unsupported_features -= {Feature.PENALTY, Feature.SMOOTH_TERMS}
    data = case.load_data()
    for feature in sorted(unsupported_features):
        formula = case.formula.replace(*FORMULA_EDITS_BY_FEATURE.get(feature, ("", "")))
        overrides = {"entry": None} | OPTIONS_BY_FEATURE.get(feature, {})
        source = dd.from_pandas(data, npartitions=2) if feature is Feature.PARTITIONS else data
        message = re.escape(f"{model_kind.title} does not support {feature}.")
        with subtests.test(feature.name), pytest.raises(ar.ModelError, match=message):
            prepare_model(case.build_fit_options(formula, **overrides), source)
