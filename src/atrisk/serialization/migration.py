"""Conversion of a saved model's content from an earlier format to the current one.

These functions edit parsed JSON in place, and their result is validated like any other content.
"""

import re
from typing import Any

import numpy as np

from atrisk.serialization.document import JsonObject


class MigrationError(Exception):
    """Raised when content lacks the keys or types of the format that its file declares."""


def migrate_content(content: JsonObject, version: int) -> JsonObject:
    """Convert the JSON `content` of a model file from format `version` to the current format."""
    if version >= 3:  # format 4 only adds keys, which have defaults
        return content
    # Earlier formats have no schema, so invalid content shows only as a failed operation.
    try:
        is_competing = content["kind"] == "competing"
        fits = [cause["fit"] for cause in content["causes"]] if is_competing else [content]
        for fit in fits:
            if version == 1:
                _migrate_fit_from_format_1(fit, is_competing)
            _migrate_fit_from_format_2(fit, is_competing)
    except KeyError as error:
        raise MigrationError(f"it lacks the key {error} of format {version}") from None
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise MigrationError(f"a value is invalid for format {version} ({error})") from None
    return content


def _rename_keys(fields: JsonObject, **new_names: str) -> None:
    """Rename keys of `fields` in place. Each keyword is an old key, and its value the new key."""
    for old_name, new_name in new_names.items():
        fields[new_name] = fields.pop(old_name)


def _migrate_fit_from_format_2(fit: JsonObject, is_competing: bool) -> None:
    """Convert the JSON object `fit` in place from file format 2 to 3, mainly by renaming keys.

    `is_competing` is whether it is one cause of a competing risks model.
    """
    if is_competing:
        del fit["kind"]
    _rename_keys(fit, association="dependence", criteria="information_criteria")
    fit["cluster"] = fit["data"].pop("cluster")
    fit["recurrent_events"] = fit["data"].pop("recurrent_events")
    _rename_keys(
        fit["data"],
        records="record_counts",
        dropped="dropped_row_count",
        missing="missing_counts",
        total="total_weight",
        events="event_weight",
        clusters="cluster_count",
    )
    _rename_keys(fit["parameters"], covariance_root="covariance_factor")
    if fit["dependence"] is not None:
        _migrate_dependence_summary(fit["dependence"])

    matrices = fit["covariates"]["matrices"]
    for index, matrix in enumerate(matrices):
        matrix["name"] = f"matrix_{index}" if index else "linear"
    model = fit["model"]
    _rename_keys(model, covariance_root="covariance_factor", levels="cluster_columns")
    if model["kind"] == "cox":
        _migrate_cox_model(model)
    else:
        _migrate_parametric_model(model, [matrix["name"] for matrix in matrices])


def _migrate_dependence_summary(summary: JsonObject) -> None:
    """Convert the JSON dependence `summary` in place from file format 2 to 3.

    Its new "kind" key is inferred from which old keys are not null.
    """
    _rename_keys(summary, bounded="null_on_boundary")
    _rename_keys(summary["test"], p="p_value")
    dropout = summary.pop("dropout")
    theta_definition = summary.pop("meaning")
    frailty = summary.pop("law")
    if dropout is not None:
        _migrate_family(dropout["family"])
        _rename_keys(dropout, description="dropout_description", family="dropout_family")
        summary.update(dropout, kind="censoring_summary")
    elif theta_definition is not None:
        if frailty is not None:
            _rename_keys(frailty, law="name")
        summary.update(
            kind="random_effect_summary", theta_definition=theta_definition, frailty=frailty
        )
    else:
        summary["kind"] = "copula_summary"


def _migrate_family(family: JsonObject) -> None:
    _rename_keys(family, custom="custom_parameters")


def _migrate_cluster_model(model: JsonObject) -> None:
    """Convert the JSON `model` of a copula or random effect in place from file format 2 to 3."""
    match model["kind"]:
        case "copula":
            _rename_keys(model, points="component_count", logged="log_scale", varies="has_terms")
        case "frailty":
            _rename_keys(model, law="distribution", points="point_count", fixed="fixed_parameters")
        case "normal":
            _rename_keys(model, on="predictor_index")


def _migrate_parametric_model(model: JsonObject, matrix_names: list[str]) -> None:
    """Convert a parametric `model` in place from file format 2 to 3.

    Each linear predictor's design matrix index is replaced by its name in `matrix_names`.
    """
    _rename_keys(model, predictors="linear_predictors", sharing="cluster_model")
    _migrate_family(model["family"])
    for predictor in model["linear_predictors"]:
        if predictor["matrix"] is not None:
            predictor["matrix"] = matrix_names[predictor["matrix"]]
    if model["cluster_model"] is not None:
        _migrate_cluster_model(model["cluster_model"])


def _migrate_cox_model(model: JsonObject) -> None:
    """Convert the JSON object of a Cox `model` in place from file format 2 to 3."""
    if (frailty := model["frailty"]) is not None:
        _rename_keys(frailty, law="name")
        frailty["kind"] = "frailty_distribution"
    if (copula := model["copula"]) is not None:
        _rename_keys(copula, form="sampler", coordinates="parameters")
        _migrate_cluster_model(copula["sampler"])
    _rename_keys(
        model["baseline"],
        drift="negative_gradient",
        stratum="stratum_index",
        centre="covariate_centre",
        shift="linear_predictor_shift",
        start="start_times",
        end="end_times",
        gaps="empty_risk_intervals",
        subjects="subject_counts",
        stable_starts="stable_start_times",
    )
    baseline_errors = model["baseline"]["errors"]
    if baseline_errors["kind"] == "segments":
        _rename_keys(baseline_errors, segment="segment_index", proportion="variance_proportion")
        loadings = baseline_errors.pop("loadings")
        coefficient_count = len(model["coefficients"])
        baseline_errors["coefficient_loadings"] = loadings[:coefficient_count]
        baseline_errors["segment_loadings"] = loadings[coefficient_count:]
    elif baseline_errors["kind"] == "jackknife":
        _rename_keys(
            baseline_errors["rows"],
            stratum="stratum_index",
            first="start_index",
            last="stop_index",
            unit="unit_index",
        )


def _migrate_fit_from_format_1(fit: JsonObject, is_competing: bool) -> None:
    """Convert the JSON object `fit` in place from file format 1 to 2, by adding missing keys.

    `is_competing` is whether it is one cause of a competing risks model.
    """
    data = fit["data"]
    model = fit["model"]
    # Format 1 took weights as frequencies, unless standard errors were robust.
    data["weight_type"] = data["weights"] and ("sampling" if fit["robust"] else "frequency")
    data["cluster"] = next(iter(model["levels"]), None)
    data["recurrent_events"] = False
    fit["criteria"] = None
    fit["cause_specific"] = is_competing
    fit["parameters"]["conditional_errors"] = False
    fit["covariates"] = _replace_exp10(fit["covariates"]) | {"expressions": {}, "missing_codes": []}
    if model["kind"] == "cox":
        _migrate_baseline_from_format_1(model["baseline"])


def _migrate_baseline_from_format_1(baseline: JsonObject) -> None:
    """Convert the JSON of a Cox `baseline` hazard in place from file format 1 to 2.

    Format 1 lacks subject counts, so they are estimated from the weighted counts.
    """
    stratum_count = len(baseline["strata"])
    baseline["errors"] = {"kind": "independent", "variance": baseline.pop("variance")}
    baseline["omitted"] = False
    baseline["stable_starts"] = [0.0] * stratum_count
    at_risk_weights = np.array(baseline["at_risk"], float)
    event_weights = np.array(baseline["events"], float)
    smallest_weight = min(event_weights.min(), 1)
    max_at_risk_by_stratum = np.zeros(stratum_count)
    np.maximum.at(max_at_risk_by_stratum, baseline["stratum"], at_risk_weights)
    weighted_counts = {
        "at_risk": at_risk_weights,
        "events": event_weights,
        "by_stratum": max_at_risk_by_stratum,
    }
    baseline["subjects"] = {
        name: (counts / smallest_weight).tolist() for name, counts in weighted_counts.items()
    }


def _replace_exp10(value: Any) -> Any:
    """Return the JSON `value` with `exp10(x)` replaced by `np.power(x, 10)` in every string.

    That is how models in file format 1 evaluated `exp10` when they were fitted.
    """
    if isinstance(value, dict):
        return {_replace_exp10(key): _replace_exp10(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_exp10(item) for item in value]
    while isinstance(value, str) and (call_match := re.search(r"(?<![\w.])exp10\(", value)):
        text_after_call = value[call_match.end() :]
        parenthesis_depths = np.cumsum(
            [(character == "(") - (character == ")") for character in text_after_call]
        )
        closing_index = np.flatnonzero(parenthesis_depths < 0)[0]
        exp10_argument = text_after_call[:closing_index]
        value = (
            f"{value[: call_match.start()]}np.power({exp10_argument}, 10)"
            f"{text_after_call[closing_index + 1 :]}"
        )
    return value
