"""Conversion of text columns to factors, with checks for inconsistently spelled levels."""

import re
import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd

from atrisk.errors import DataError, format_items
from atrisk.io.column_types import ColumnType
from atrisk.io.hints import format_category_hint

# The other types keep similar labels as distinct levels.
_SPELL_CHECKED_TYPES = (
    ColumnType.INFERRED,
    ColumnType.IDENTIFIER,
)


def find_case_variants(text: pd.Series) -> dict[str, str]:
    """Map each case variant of a word in `text`, such as Male or MALE, to the most frequent one.

    Short codes are not mapped, because case distinguishes codes such as the genotypes AB and Ab.
    """
    canonical_labels: dict[str, str] = {}
    canonical_by_variant = {}
    for label in text.value_counts().index:
        lowercase_label = label.lower()
        letters = {character for character in lowercase_label if character.isalpha()}
        is_word = len(letters) > 2 or lowercase_label == "no"
        has_conventional_capitalisation = label in (
            lowercase_label,
            label.upper(),
            label.capitalize(),
            label.title(),
        )
        if is_word and has_conventional_capitalisation:
            canonical_label = canonical_labels.setdefault(lowercase_label, label)
            if canonical_label != label:
                canonical_by_variant[label] = canonical_label
    return canonical_by_variant


def build_factor(text: pd.Series, column_type: ColumnType) -> pd.Series:
    """Convert the stripped `text` to a categorical with levels in alphabetical order.

    If `column_type` is INFERRED or IDENTIFIER, raise a DataError for labels that differ only in
    case, spacing or zero padding.
    """
    levels = sorted(text.dropna().unique(), key=lambda level: (level.casefold(), level))
    if column_type in _SPELL_CHECKED_TYPES:
        is_spelling_variant = pd.Series(list(map(_normalize_label, levels))).duplicated(keep=False)
        if is_spelling_variant.any():
            hint = (
                f" {format_category_hint(text.name)}" if column_type is ColumnType.INFERRED else ""
            )
            raise DataError(
                f"Column {text.name!r} has labels that differ only in case, spacing or formatting: "
                f"{format_items(np.array(levels, object)[is_spelling_variant])}. Use one spelling "
                f"for each level, and distinct spellings for distinct levels.{hint}"
            )
    return text.astype(pd.CategoricalDtype(levels))


def strip_categories(column: pd.Series, column_type: ColumnType) -> pd.Series:
    """Return the categorical `column` with whitespace stripped from its levels, in the same order.

    Blank values become missing. If `column_type` is INFERRED or IDENTIFIER, raise a DataError for
    levels that differ only in case, such as Male and MALE.
    """
    levels = column.cat.categories
    if levels.inferred_type != "string":
        return column
    stripped_levels = levels.str.strip()
    dtype = pd.CategoricalDtype(stripped_levels[stripped_levels != ""].unique())
    new_code_by_old_code = np.append(dtype.categories.get_indexer(stripped_levels), -1)
    codes = new_code_by_old_code[column.cat.codes]
    if column_type in _SPELL_CHECKED_TYPES:
        is_level_used = np.bincount(codes + 1, minlength=len(dtype.categories) + 1)[1:] > 0
        if case_variants := find_case_variants(pd.Series(dtype.categories[is_level_used])):
            case_variant, canonical_label = next(iter(case_variants.items()))
            hint = (
                f" {format_category_hint(column.name)}"
                if column_type is ColumnType.INFERRED
                else ""
            )
            raise DataError(
                f"Column {column.name!r} has categories that differ only in case, such as "
                f"{canonical_label!r} and {case_variant!r}. Use one spelling for each level.{hint}"
            )
    return pd.Series(pd.Categorical.from_codes(codes, dtype=dtype), name=column.name)


def _normalize_label(label: str) -> object:
    """Return a comparison key for `label`, which ignores case, spacing and zero padding.

    Invisible characters and trailing full stops are ignored too.
    """
    if label.isdecimal() or re.fullmatch(r"\d+\.0*", label):
        return Decimal(label)
    visible_text = "".join(
        character for character in label if unicodedata.category(character) != "Cf"
    )
    normalised_text = unicodedata.normalize("NFKC", visible_text).casefold().rstrip(".")
    return " ".join(normalised_text.split())
