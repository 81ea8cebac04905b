"""Harrell's and Uno's concordance, with Wolbers's pairs under competing risks."""

import numpy as np

from atrisk.errors import DataError, ModelError, get_choice
from atrisk.metrics.estimates import Estimate
from atrisk.metrics.pair_sums import rank_scores, sum_ordered_pairs
from atrisk.metrics.sample import EvaluationSample
from atrisk.numerics.tied_times import count_times_up_to


def resolve_weighting(sample: EvaluationSample, weighting: str | None) -> str:
    """Return "harrell" or "uno", as `weighting` requests or by default for `sample`."""
    needs_weights = sample.has_competing_risks or sample.has_delayed_entry
    if weighting is None:
        return "uno" if needs_weights else "harrell"
    weighting = get_choice("weighting", weighting, {"harrell": "harrell", "uno": "uno"})
    if weighting == "harrell" and needs_weights:
        design = "competing risks" if sample.has_competing_risks else "delayed entry"
        raise ModelError(
            f"Under {design}, unweighted pairs do not represent the population, so Harrell's "
            'concordance is biased. Use weighting="uno".'
        )
    return weighting


def estimate_concordance(
    sample: EvaluationSample, scores: np.ndarray, weighting: str, tau: float | None
) -> tuple[Estimate, dict[str, float]]:
    """Return the concordance of `scores` for events up to `tau`, and Harrell's counts of pairs.

    `weighting` is "harrell" or "uno". The counts are empty for "uno".
    """
    times, stop, entry = sample.ranks
    weights, row_count = sample.dataset.row_weights, len(stop)
    last_rank = len(times) if tau is None else int(count_times_up_to(times[1:], tau))
    is_case = sample.has_target_event & (stop <= last_rank)
    unit_masses: np.ndarray | float = 1.0
    if weighting == "uno":
        sample.product_limit.validate_risk_sets(last_rank)
        unit_masses = sample.product_limit.unit_masses[stop]

    # A row without the event of interest is a control for the cases at its own stop time.
    score_ranks = rank_scores(scores)
    case_weights = weights * is_case * unit_masses**2
    items = [2 * stop + ~sample.has_target_event, score_ranks, case_weights, weights]
    if entry is not None:  # a negative weight cancels the row for the cases up to its entry
        entry_items = [2 * entry + 1, score_ranks, np.zeros(row_count), -weights]
        items = [np.concatenate(pair) for pair in zip(items, entry_items, strict=True)]
    pair_sets = [sum_ordered_pairs(*items)]
    if sample.has_competing_risks:  # a competing event is a control for every later case
        masses = weights * unit_masses
        competing_masses = masses * (sample.dataset.has_event & ~sample.has_target_event)
        pair_sets.append(
            sum_ordered_pairs(len(times) - stop, score_ranks, masses * is_case, competing_masses)
        )

    pair_total = sum(pairs.case_weights @ pairs.case_totals for pairs in pair_sets)
    if not pair_total > 1e-12 * case_weights.sum() * weights.min():
        raise DataError(
            "No pair of rows is comparable: a row must have the event, by any tau, while another "
            "is still at risk."
        )
    sign_total = sum(pairs.case_weights @ pairs.case_signs for pairs in pair_sets)
    mean_sign = sign_total / pair_total
    influence, row_mass_terms = np.zeros((2, row_count))
    # Under right censoring alone, Uno's weights are treated as known, as in R's survival.
    has_estimated_weights = sample.has_competing_risks or sample.has_delayed_entry
    for set_index, pairs in enumerate(pair_sets):
        case_terms, control_terms = pairs.sum_residuals(mean_sign)
        row_indices = pairs.order if entry is None else pairs.order % row_count
        influence += np.bincount(row_indices, case_terms + control_terms, row_count)
        if has_estimated_weights:  # a pair has the case's unit mass twice, or each row's once
            terms = case_terms + (control_terms if set_index else case_terms)
            row_mass_terms += np.bincount(row_indices, terms, row_count)
    if has_estimated_weights:
        mass_terms = np.bincount(stop, row_mass_terms, len(times))
        influence += sample.product_limit.differentiate(mass_terms, np.zeros(len(times)))
    estimate = Estimate(
        float(1 + mean_sign) / 2, influence / (2 * pair_total), is_variance_corrected=False
    )
    if weighting == "uno":
        return estimate, {}
    sums = pair_sets[0]
    tied_both = sums.tied_both
    if sample.dataset.weight_type == "frequency":  # the copies of a row are tied with each other
        tied_both += float(case_weights @ (weights - 1)) / 2
    return estimate, {
        "concordant": (pair_total - sums.tied_score + sign_total) / 2,
        "discordant": (pair_total - sums.tied_score - sign_total) / 2,
        "tied_score": sums.tied_score,
        "tied_time": sums.tied_time,
        "tied_both": tied_both,
    }
