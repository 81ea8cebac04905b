"""Assembly of a model matrix from terms whose columns and calls have been evaluated."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from atrisk.errors import ModelError
from atrisk.formula.expansion import Term
from atrisk.formula.factors import CodedFactor, is_factor
from atrisk.formula.slots import COLUMN_OR_CALL_SLOT_PATTERN
from atrisk.numerics.sparse_columns import MIN_SPARSE_COLUMN_COUNT

MIN_SPARSE_ELEMENT_COUNT = 2**22  # rows times indicator columns


def assemble_model_matrix(
    terms: Sequence[Term],
    values_by_slot: Mapping[str, Any],
    names_by_slot: Mapping[str, str],
    row_count: int,
    terms_text: str,
) -> pd.DataFrame:
    """Return the float model matrix of `terms`, with `row_count` rows and no intercept.

    Args:
        terms: For each term, the slots (placeholder identifiers) of its columns and calls.
        values_by_slot: The column, factor or basis matrix of each slot.
        names_by_slot: The name of each slot, from which the matrix's columns are named.
        row_count: The number of rows in each value.
        terms_text: The terms as the user wrote them, for error messages.
    """
    if sparse_factors := _select_sparse_factors(terms, values_by_slot, row_count):
        placeholders = dict.fromkeys(sparse_factors, np.zeros(row_count))
        dense_matrix = assemble_model_matrix(
            terms, {**values_by_slot, **placeholders}, names_by_slot, row_count, terms_text
        )
        factors_by_name = {names_by_slot[slot]: factor for slot, factor in sparse_factors.items()}
        return _insert_sparse_indicators(dense_matrix, factors_by_name)

    # Importing and calling formulaic takes longer than a small fit, so simple terms bypass it.
    has_only_main_effects = all(len(term) == 1 for term in terms)
    if has_only_main_effects and all(map(_is_plain_column, values_by_slot.values())):
        columns = {names_by_slot[slot]: value for slot, value in values_by_slot.items()}
        return _build_main_effects_matrix(columns, row_count)

    def restore_column_names(label: str) -> str:
        return COLUMN_OR_CALL_SLOT_PATTERN.sub(
            lambda match: names_by_slot.get(match[0], match[0]), label
        )

    matrix = _build_formulaic_matrix(terms, values_by_slot, row_count, terms_text)
    return matrix.rename(columns=restore_column_names)


def build_label_parser(
    variable_names: Iterable[str], levels: Iterable[object]
) -> Callable[[str], dict[str, str | None]]:
    """Return a function that splits a model matrix's column label into its `variable_names`.

    It maps "arm[T.b]:age" to `{"arm": "T.b", "age": None}`, and a label of other variables to `{}`.
    `levels` holds the levels of all factors, since a level can itself contain a bracket.
    """
    bracketed_levels = sorted((str(level) for level in levels if "]" in str(level)), key=len)
    code_patterns = [rf"(?:T\.)?{re.escape(level)}" for level in reversed(bracketed_levels)]
    code_pattern = "|".join([*code_patterns, ".*?"])
    sorted_names = sorted(variable_names, key=len, reverse=True)
    name_pattern = "|".join(map(re.escape, sorted_names))
    variable_pattern = re.compile(
        rf"({name_pattern})(?:\[({code_pattern})\])?(?:\Z|:(?={name_pattern}))", re.DOTALL
    )

    def parse_label(label: str) -> dict[str, str | None]:
        codes_by_variable = {}
        start_index = 0
        while start_index < len(label):
            variable_match = variable_pattern.match(label, start_index)
            if variable_match is None:
                return {}
            codes_by_variable[variable_match[1]] = variable_match[2]
            start_index = variable_match.end()
        return codes_by_variable

    return parse_label


def _is_plain_column(value: Any) -> bool:
    """Return whether `value` is one-dimensional and carries no contrasts or formulaic metadata."""
    return type(value) in (pd.Series, np.ndarray) and value.ndim == 1


def _select_sparse_factors(
    terms: Sequence[Term], values_by_slot: Mapping[str, Any], row_count: int
) -> dict[str, pd.Series]:
    """Return by slot the factors whose indicator columns are too large to store densely.

    Each has treatment contrasts, and is a main effect among `terms` but in no interaction.
    """
    sparse_factors = {}
    for slot, value in values_by_slot.items():
        if isinstance(value, CodedFactor) and value.contrasts is None and value.spans_intercept:
            value = value.factor
        column_count = len(value.cat.categories) - 1 if is_factor(value) else 0
        if (
            column_count >= MIN_SPARSE_COLUMN_COUNT
            and column_count * row_count >= MIN_SPARSE_ELEMENT_COUNT
            and all(len(term) == 1 for term in terms if slot in term)
        ):
            sparse_factors[slot] = value
    return sparse_factors


def _insert_sparse_indicators(
    matrix: pd.DataFrame, factors_by_name: Mapping[str, pd.Series]
) -> pd.DataFrame:
    """Return `matrix` with each column in `factors_by_name` replaced by its indicators."""
    columns: dict[str, Any] = {}
    for name in matrix.columns:
        if name not in factors_by_name:
            columns[name] = matrix[name].to_numpy()
            continue
        factor = factors_by_name[name].cat
        codes = factor.codes.to_numpy()
        for code, level in enumerate(factor.categories[1:], start=1):
            indicators = pd.arrays.SparseArray(codes == code, fill_value=False)
            columns[f"{name}[T.{level}]"] = indicators.astype(pd.SparseDtype(float, 0.0))
    return pd.DataFrame(columns, copy=False).set_axis(pd.Index(list(columns), dtype=object), axis=1)


def _build_main_effects_matrix(columns: Mapping[str, Any], row_count: int) -> pd.DataFrame:
    """Return the model matrix of `columns`, with treatment contrasts for each factor."""
    matrix_columns: dict[str, np.ndarray] = {}
    for name, column in columns.items():
        if is_factor(column):
            codes = column.cat.codes.to_numpy()
            for code, level in enumerate(column.cat.categories[1:], start=1):
                matrix_columns[f"{name}[T.{level}]"] = codes == code
        else:
            matrix_columns[name] = column if isinstance(column, np.ndarray) else column.to_numpy()
    column_labels: pd.Index = pd.Index(list(matrix_columns), dtype=object)
    transposed_matrix = np.array(list(matrix_columns.values()), float).reshape(
        len(column_labels), row_count
    )
    return pd.DataFrame(transposed_matrix.T, columns=column_labels, copy=False)


def _build_formulaic_matrix(
    terms: Sequence[Term], values_by_slot: Mapping[str, Any], row_count: int, terms_text: str
) -> pd.DataFrame:
    """Build the model matrix of `terms` with formulaic, with `row_count` rows and no intercept.

    Each term is a tuple of placeholder identifiers, which `values_by_slot` maps to evaluated
    columns, so formulaic evaluates no user text. `terms_text` is quoted in error messages.
    """
    from formulaic import SimpleFormula
    from formulaic.parser.types import Factor
    from formulaic.parser.types import Term as FormulaicTerm
    from formulaic.transforms import C

    formulaic_terms = [FormulaicTerm([Factor("1", eval_method="literal")])]
    for term in terms:
        formulaic_terms.append(FormulaicTerm([Factor(slot, eval_method="lookup") for slot in term]))
    formula = SimpleFormula(formulaic_terms)
    formulaic_context = dict(values_by_slot)
    for slot, value in values_by_slot.items():
        if isinstance(value, CodedFactor):
            formulaic_context[slot] = C(
                value.factor, value.contrasts, spans_intercept=value.spans_intercept
            )
    empty_frame = pd.DataFrame(index=pd.RangeIndex(row_count))
    try:
        with np.errstate(all="ignore"):
            matrix = formula.get_model_matrix(
                empty_frame, context=formulaic_context, na_action="ignore"
            )
    except Exception as error:  # contrasts raise various types for invalid options
        raise ModelError(f"Cannot use the terms {terms_text!r}: {error}") from None
    return pd.DataFrame(matrix).iloc[:, 1:].astype(float)
