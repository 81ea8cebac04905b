"""Limits on the size of a formula and its model matrix, checked before memory is allocated."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations

from atrisk.errors import ModelError

MAX_COLUMNS = 2_000  # in a model matrix, excluding the intercept
MAX_FORMULA_LENGTH = 20_000  # in characters


def validate_formula_length(text: str) -> None:
    """Raise ModelError if `text` has more than `MAX_FORMULA_LENGTH` characters."""
    if len(text) > MAX_FORMULA_LENGTH:
        raise ModelError(
            f"The formula has {len(text):,} characters, which is over the limit of "
            f"{MAX_FORMULA_LENGTH:,} characters."
        )


def validate_column_count(column_count: int) -> None:
    """Raise ModelError if a model matrix's `column_count` exceeds `MAX_COLUMNS`."""
    if column_count > MAX_COLUMNS:
        raise ModelError(
            f"The terms expand to at least {column_count:,} columns; the limit is "
            f"{MAX_COLUMNS:,}. Use fewer interactions, levels or degrees of freedom."
        )


def validate_matrix_width(
    terms: Iterable[Sequence[str]],
    numeric_widths: Mapping[str, int],
    level_counts: Mapping[str, int],
) -> None:
    """Raise ModelError if the full-rank model matrix of `terms` has over `MAX_COLUMNS` columns.

    Each term is a sequence of variable identifiers. `numeric_widths` holds the column count of each
    numeric variable, and `level_counts` the level count of each factor.
    """
    contrast_counts = {slot: max(count - 1, 1) for slot, count in level_counts.items()}
    counted_interactions = {frozenset[str]()}
    column_count = 0
    for term in terms:  # a term spans its numeric part times every subset of its factors
        numeric_slots = [slot for slot in term if slot in numeric_widths]
        factor_slots = [slot for slot in term if slot in level_counts]
        numeric_column_count = math.prod(max(numeric_widths[slot], 1) for slot in numeric_slots)
        for factor_subset_size in range(len(factor_slots) + 1):
            for factor_subset in combinations(factor_slots, factor_subset_size):
                interaction = frozenset([*numeric_slots, *factor_subset])
                if interaction not in counted_interactions:
                    counted_interactions.add(interaction)
                    contrast_count = math.prod(contrast_counts[slot] for slot in factor_subset)
                    column_count += numeric_column_count * contrast_count
                    validate_column_count(column_count)
