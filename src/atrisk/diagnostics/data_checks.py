"""Checks for few events, missing values, rounded times, unlikely rows and influential rows."""

import numpy as np
import pandas as pd

from atrisk.diagnostics.context import CheckContext, Finding
from atrisk.diagnostics.residuals import compute_dfbetas
from atrisk.diagnostics.rounding import tabulate_rounding_shifts
from atrisk.errors import ModelError, format_items
from atrisk.inference.parameters import ParameterRole

_MIN_EVENTS_PER_TERM = 10
_MAX_DROPPED_FRACTION = 0.05
_MIN_INFLUENCE_TABLE_ROWS = 10


def check_records(context: CheckContext) -> Finding:
    """Flag a fit with few events per term, or with many rows dropped for missing values."""
    fit = context.fit
    data_summary = fit.census
    sentences = [f"The fit uses {data_summary.format_lines()[0]}."]
    has_few_events = fit.event_count < _MIN_EVENTS_PER_TERM * max(len(fit.coef), 1)
    if has_few_events:
        sentences.append(
            f"With only {fit.event_count:,.10g} events, confidence intervals and tests are "
            "approximate: use fewer terms, or profile likelihood intervals."
        )
    infinite_terms = fit.coef.index[~np.isfinite(fit.coef)].tolist()
    if infinite_terms:
        sentences.append(
            f"A level has no events, so {format_items(infinite_terms)} has no finite estimate: "
            'report the confidence bound, merge levels, or use dist="cox" with firth=True.'
        )
    dropped_count = data_summary.dropped_count
    has_many_dropped_rows = dropped_count > _MAX_DROPPED_FRACTION * (dropped_count + fit.n)
    if has_many_dropped_rows:
        sentences.append(
            f"Missing values in {format_items(data_summary.missing_counts)} left out "
            f"{dropped_count:,} more: compare those rows with the rest, or impute."
        )
    dependence = fit.dependence_summary
    assumes_noninformative_censoring = dependence is None or dependence.is_within_clusters
    if data_summary.records["right-censored"] and assumes_noninformative_censoring:
        sentences.append(
            "No test can show that censoring is noninformative: if rows dropped out, try "
            "sensitivity()."
        )
    counts = pd.DataFrame(data_summary.records.items(), columns=["kind", "rows"])
    is_flagged = has_few_events or has_many_dropped_rows or bool(infinite_terms)
    return Finding(is_flagged, " ".join(sentences), details=counts)


def check_rounding(context: CheckContext) -> Finding | None:
    """Flag rounded event times if allowing for the rounding changes an estimate."""
    if context.fit.predictor.has_discrete_times or context.rounded_times is None:
        return None
    description = f"The events fall on only {len(context.rounded_times):,} distinct times"
    hint = (
        "If the times are rounded, write the interval that holds each event, as in "
        "Interval(lower, upper) with an empty upper for censored rows"
        + context.diagnostics.rounding_hint
    )
    try:
        estimates = tabulate_rounding_shifts(context.fit, context.rounded_refit)
    except ModelError:
        return Finding(True, f"{description}, which can bias this model. {hint}.")
    standardised_shifts = estimates["shift"].abs()
    if not (standardised_shifts > context.thresholds.influence).any():
        message = f"{description}, but allowing for rounding hardly moves the estimates."
        return Finding(False, message, details=estimates)
    message = (
        f"{description}. Allowing for rounding moves {standardised_shifts.idxmax()} by "
        f"{standardised_shifts.max():.1f} standard errors. {hint}."
    )
    return Finding(True, message, details=estimates)


def check_selection(context: CheckContext) -> Finding | None:
    """Flag truncated rows or clusters whose fitted probability of selection is very small."""
    dataset = context.dataset
    # Subjects with recurrent events are not selected by having had none.
    if dataset.has_recurrent_events or (
        context.entry_times is None and dataset.right_truncation_times is None
    ):
        return None
    unit_name, log_probabilities = _compute_log_selection_probabilities(context)
    table = pd.DataFrame({"probability": np.exp(log_probabilities.sort_values())})
    threshold = context.thresholds.tiny
    low_probability_units = table[table["probability"] < threshold]
    min_probability = table["probability"].min()
    if low_probability_units.empty:
        message = (
            f"Every {unit_name} had a fitted probability of {min_probability:.2g} or more of being "
            "selected."
        )
        return Finding(False, message, details=low_probability_units)
    labels = format_items(low_probability_units.index.tolist(), 5)
    message = (
        f"The fitted probability of being selected is below {threshold:g} for "
        f"{len(low_probability_units):,} of the {unit_name}s ({labels}), and as low as "
        f"{min_probability:.2g}. Check their times and units, and predict only with given= inside "
        "the data."
    )
    return Finding(True, message, details=low_probability_units)


def check_influence(context: CheckContext) -> Finding | None:
    """Flag rows or clusters whose deletion changes an estimate by many standard errors."""
    if not context.fit.n_params:
        return None
    dfbetas = _compute_unit_dfbetas(context)
    unit_name = "row" if context.dataset.cluster_codes is None else "cluster"
    max_abs_dfbetas = np.abs(dfbetas.to_numpy()).max(1)
    order = np.argsort(-max_abs_dfbetas, kind="stable")
    # The squared dfbetas sum to about 1, so among few units every one has a large value.
    threshold = max(context.thresholds.influence, 4 / np.sqrt(len(max_abs_dfbetas)))
    flagged_indices = order[max_abs_dfbetas[order] > threshold]
    details = dfbetas.iloc[order[: max(len(flagged_indices), _MIN_INFLUENCE_TABLE_ROWS)]]
    if not len(flagged_indices):
        message = (
            f"No {unit_name} moves an estimate by more than {max_abs_dfbetas.max():.2f} standard "
            "errors."
        )
        return Finding(False, message, details=details)
    first_label, *other_labels = dfbetas.index[flagged_indices].tolist()
    term = dfbetas.iloc[flagged_indices[0]].abs().idxmax()
    other_units_clause = (
        f", and {format_items(other_labels, 4)} also stand out" if other_labels else ""
    )
    message = (
        f"The {unit_name} {first_label!r} moves {term} by roughly {max_abs_dfbetas.max():.1f} "
        f"standard errors{other_units_clause}. Look for a mistake in the data, and "
        "compare a fit without them."
    )
    return Finding(True, message, details=details)


def _compute_log_selection_probabilities(context: CheckContext) -> tuple[str, pd.Series]:
    """Return ("row" or "cluster", each one's log probability of being sampled under truncation)."""
    fit = context.fit
    dataset = context.dataset
    if (
        fit.dependence_summary
        and not fit.predictor.uses_partial_likelihood
        and not dataset.is_start_stop
    ):
        contributions = fit.contributions()
        log_probabilities = contributions["log_denominator"]
        if "kind" in contributions:
            return "row", log_probabilities
        # A cluster's probability is reported as the geometric mean over its members.
        return "cluster", log_probabilities / contributions[list(fit.records)].sum(axis=1)
    log_probabilities = pd.Series(
        context.rows.compute_log_selection_probabilities(), dataset.row_labels
    )
    if context.entry_times is None:
        return "row", log_probabilities
    is_first_row = context.entry_times == dataset.records.entry
    return "row", log_probabilities[is_first_row]


def _compute_unit_dfbetas(context: CheckContext) -> pd.DataFrame:
    """Return the dfbetas of the coefficients, by cluster if the fit has clusters and else by row.

    A model without coefficients uses its baseline parameters.
    """
    parameters = context.fit.parameters
    dataset = context.dataset
    role = ParameterRole.EFFECT if len(context.fit.coef) else ParameterRole.BASELINE
    indices = parameters.get_indices(role)
    dfbetas = compute_dfbetas(context.diagnostics)
    # A parameter on its boundary has a standard error of 0, and no row changes it.
    is_free = parameters.compute_standard_errors(*ParameterRole).to_numpy()[indices] != 0
    dfbetas = dfbetas.iloc[:, indices[is_free & np.isfinite(parameters.values[indices])]]
    if dfbetas.empty or not np.isfinite(dfbetas.to_numpy()).all():
        raise ModelError("The estimates have no finite standard errors, so dfbetas are undefined.")
    if dataset.cluster_codes is not None and dfbetas.index.equals(dataset.row_labels):
        return dfbetas.groupby(dataset.cluster_codes).sum().set_axis(dataset.cluster_labels)
    if dataset.cluster_codes is None and dataset.weight_type == "frequency":
        # A row with a frequency weight represents that many units.
        return dfbetas.div(np.maximum(dataset.row_weights, 1), axis=0)
    return dfbetas
