"""The terms on the right side of a formula, and their encoding as a model matrix."""

import ast
import copy
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from atrisk.errors import DataError, ModelError, format_items
from atrisk.formula import allowlist
from atrisk.formula.evaluation import Evaluator
from atrisk.formula.expansion import Term, expand_terms
from atrisk.formula.factors import (
    CodedFactor,
    apply_fitted_levels,
    as_factor,
    is_factor,
    strip_contrasts,
)
from atrisk.formula.missing_values import MissingValueRules
from atrisk.formula.model_matrix import assemble_model_matrix, build_label_parser
from atrisk.formula.scanning import find_call_spans, mask_quoted_text, replace_calls
from atrisk.formula.scope import Scope
from atrisk.formula.size_limits import (
    MAX_COLUMNS,
    validate_column_count,
    validate_formula_length,
    validate_matrix_width,
)
from atrisk.formula.slots import COLUMN_SLOT_PATTERN
from atrisk.formula.smooth_basis import SMOOTH_FUNCTION_NAME
from atrisk.formula.transform_state import TransformState
from atrisk.formula.transforms import BASIS_NAMES, compute_rounded_quantiles
from atrisk.io.hints import DATE_UNIT_HINT

type ColumnsByName = Mapping[str, pd.Series]  # float or categorical series, indexed from 0


class Terms:
    """Fixed-effect terms parsed from `text`, such as `~ age * sex + ns(dose, 3)`.

    If `is_main_formula` is true, an interaction may include `strata()`, as in `age:strata(sex)`,
    and a term may be `pspline()`.

    Attributes:
        text: The terms without the leading "~".
        scope: The mapping from the columns used to their placeholder identifiers.
        columns: The names of the columns used.
        factor_columns: The names of the columns declared to be factors, as in `C(stage)`.
        date_columns: The names of the columns that must hold dates.
        missing_value_rules: The rows in which each column is required.
        is_stateful: Whether any term depends on all training rows, as `median(x)` and `bs(x)` do.
        has_smooth_terms: Whether any term calls `pspline()`.
    """

    def __init__(self, text: str, is_main_formula: bool = False) -> None:
        if not isinstance(text, str) or "~" in mask_quoted_text(text.strip().removeprefix("~")):
            raise ModelError(f'Give the terms as text with no response, as in "~ age": {text!r}.')
        validate_formula_length(text)
        self.text = text.strip().removeprefix("~").strip()
        self.scope = Scope()
        code = self.scope.translate_to_python(self.text)
        _validate_term_syntax(code, is_main_formula)
        self.columns = list(self.scope.column_names)
        self._names_by_slot = {self.scope.get_or_assign_slot(name): name for name in self.columns}
        self._calls_by_slot: dict[str, ast.expr] = {}
        slots_by_call: dict[str, str] = {}
        stratum_slots: set[str] = set()

        def register_call(call_code: str) -> str:
            """Parse the call `call_code`, such as `log(x)`, and return an identifier for it.

            The identifier replaces the call in the formula. Equal calls share one identifier.
            """
            tree = self.scope.parse_code(call_code)
            is_stratum = isinstance(tree, ast.Call) and ast.unparse(tree.func) == "strata"
            evaluated_tree = tree
            if is_stratum:
                evaluated_tree = self.scope.parse_code(
                    call_code.replace("strata", "interaction", 1)
                )
            allowlist.validate_syntax(evaluated_tree, self.scope)
            name = self.scope.format_node(tree)
            if not allowlist.is_column(tree):
                raise ModelError(f"The term {name} is a constant. Remove it.")
            slot = slots_by_call.setdefault(ast.unparse(tree), f"_call{len(slots_by_call)}_")
            if is_stratum:
                stratum_slots.add(slot)
            self._calls_by_slot[slot] = evaluated_tree
            self._names_by_slot[slot] = name
            return slot

        expanded_terms = expand_terms(replace_calls(code, register_call), self.text)
        self._expanded_terms = [term for term in expanded_terms if not set(term) <= stratum_slots]
        self._stratum_slots = stratum_slots
        self.factor_columns = self.scope.find_factor_columns(code)
        self.date_columns = self.scope.find_date_columns(code)
        self.missing_value_rules = MissingValueRules(self.scope, _format_operands_as_tuple(code))
        self.is_stateful = any(map(allowlist.is_stateful, self._calls_by_slot.values()))
        self.has_smooth_terms = any(
            isinstance(node, ast.Call) and ast.unparse(node.func) == SMOOTH_FUNCTION_NAME
            for tree in self._calls_by_slot.values()
            for node in ast.walk(tree)
        )
        if self.has_smooth_terms and not is_main_formula:
            raise ModelError(
                "pspline() is penalised only in the main formula of fit(). Use a natural spline, "
                "as in ns(age, df=4)."
            )

    def list_term_variables(self) -> list[tuple[str, ...]]:
        """Return, for each term in the model matrix's order, the names of its columns and calls."""
        return [tuple(self._names_by_slot[slot] for slot in term) for term in self._expanded_terms]

    def map_variables_to_columns(self) -> dict[str, list[str]]:
        """Return the data columns that each variable of `list_term_variables` uses, by its name."""
        return {name: self._find_slot_columns(slot) for slot, name in self._names_by_slot.items()}

    def select_computable_terms(self, column_names: Collection[str]) -> Terms:
        """Return a copy with only the terms that use no data column outside `column_names`.

        The copy finds no missing values, so its columns must have none.
        """
        available_columns = set(column_names)
        selected_terms = copy.copy(self)
        selected_terms._expanded_terms = [
            term
            for term in self._expanded_terms
            if all(available_columns.issuperset(self._find_slot_columns(slot)) for slot in term)
        ]
        selected_terms.columns = [name for name in self.columns if name in available_columns]
        selected_terms.missing_value_rules = MissingValueRules(Scope(), "")
        return selected_terms

    def _find_slot_columns(self, slot: str) -> list[str]:
        """Return the names of the data columns that the column or call `slot` uses."""
        call = self._calls_by_slot.get(slot)
        return self.scope.find_columns(slot if call is None else ast.unparse(call))

    def _list_basis_columns(self) -> list[str]:
        """Return the names of the data columns inside a spline or polynomial basis."""
        return [
            name
            for call in self._calls_by_slot.values()
            for node in ast.walk(call)
            if isinstance(node, ast.Call) and ast.unparse(node.func) in BASIS_NAMES
            for name in self.scope.find_columns(ast.unparse(node))
        ]

    def encode_and_fit(
        self,
        columns: ColumnsByName,
        row_count: int,
        allow_constant_factors: bool = False,
        transform_state: TransformState | None = None,
    ) -> tuple[pd.DataFrame, TermEncoder]:
        """Return the model matrix of `columns` without the intercept, and an encoder for new rows.

        Args:
            columns: The training data, which includes every column that the terms use.
            row_count: The number of rows in `columns`.
            allow_constant_factors: Whether a factor may have the same level in every row.
            transform_state: The medians, knots and centres computed so far. The rest are added.
        """
        used_columns = {}
        levels_by_column = {}
        for name in self.columns:
            column = columns[name]
            used_columns[name] = column
            if column.dtype.kind in "mM":
                raise DataError(f"Column {name!r} holds dates or durations. {DATE_UNIT_HINT}")
            if is_factor(column) or name in self.factor_columns:
                factor = as_factor(column)
                if allow_constant_factors and len(factor.cat.categories) == 1:
                    factor = column  # keep its unused levels, which a condition may name
                else:
                    _validate_level_count(name, factor.cat.categories.tolist(), row_count)
                if is_factor(column):
                    used_columns[name] = factor
                    levels_by_column[name] = factor.cat.categories
        transform_state = transform_state or TransformState()
        matrix = self.build_matrix(used_columns, row_count, transform_state)
        for name in self._list_basis_columns():
            if name not in levels_by_column and name not in self.date_columns:
                quantiles = compute_rounded_quantiles(used_columns[name].to_numpy(float))
                transform_state.set_column_quantiles(name, quantiles)
        fitted_state = replace(transform_state, is_fitted=True)
        return matrix, TermEncoder(self, levels_by_column, list(matrix.columns), fitted_state)

    def build_matrix(
        self, columns: ColumnsByName, row_count: int, transform_state: TransformState
    ) -> pd.DataFrame:
        """Return the model matrix of the terms, evaluated on `columns` with `row_count` rows.

        `transform_state` holds the knots, centres and levels of the training data; if it is not
        fitted, they are computed and added to it. Too wide a matrix raises ModelError.
        """
        row_index = pd.RangeIndex(row_count)
        columns_by_slot = {
            self.scope.get_or_assign_slot(name): column
            if column.index.equals(row_index)
            else column.set_axis(row_index)
            for name, column in columns.items()
        }
        evaluator = Evaluator(self.scope.format_node, columns_by_slot, transform_state)
        values_by_slot = {}
        numeric_widths = {}
        level_counts = {}
        for slot in dict.fromkeys(slot for term in self._expanded_terms for slot in term):
            if slot in self._calls_by_slot:
                value = evaluator.evaluate_tree(self._calls_by_slot[slot])
                value = _apply_call_levels(value, self._names_by_slot[slot], transform_state)
            else:
                value = columns_by_slot[slot]
            values_by_slot[slot] = value
            if is_factor(factor := strip_contrasts(value)):
                level_counts[slot] = len(factor.cat.categories)
            elif isinstance(value, dict) or np.ndim(value) == 2:
                numeric_widths[slot] = len(value) if isinstance(value, dict) else value.shape[1]
                # Many bases could exhaust memory before the whole width is known.
                validate_column_count(sum(numeric_widths.values()) - len(numeric_widths))
            else:
                numeric_widths[slot] = 1
        # The baseline hazards span the strata. As terms, they make the coding of the others full
        # rank, and their own columns are then removed.
        stratum_terms: list[Term] = [
            tuple(slot for slot in term if slot in self._stratum_slots)
            for term in self._expanded_terms
        ]
        stratum_terms = list(dict.fromkeys(filter(None, stratum_terms)))
        all_terms = sorted([*stratum_terms, *self._expanded_terms], key=len)
        validate_matrix_width(all_terms, numeric_widths, level_counts)
        matrix = assemble_model_matrix(
            all_terms, values_by_slot, self._names_by_slot, row_count, self.text
        )
        if not stratum_terms:
            return matrix
        stratum_names = {self._names_by_slot[slot] for slot in self._stratum_slots}
        factors = [strip_contrasts(values_by_slot[slot]) for slot in level_counts]
        levels = [level for factor in factors for level in factor.cat.categories]
        parse_label = build_label_parser(self._names_by_slot.values(), levels)
        is_term_column = [
            not parse_label(label).keys() <= stratum_names for label in matrix.columns
        ]
        return matrix.loc[:, is_term_column]


@dataclass(frozen=True, eq=False)
class TermEncoder:
    """Builds the model matrix of new rows with the levels, knots and centres of the training data.

    Attributes:
        terms: The terms to encode.
        levels: The fitted levels of each categorical column, by column name.
        column_names: The names of the model matrix's columns.
        transform_state: The knots, centres and medians of the training data.
    """

    terms: Terms
    levels: dict[str, pd.Index]
    column_names: list[str]
    transform_state: TransformState

    def __call__(self, columns: ColumnsByName, row_count: int) -> pd.DataFrame:
        """Return the model matrix of `columns`, with `row_count` rows and no intercept."""
        columns = self.recode_factors_to_fitted_levels(columns)
        matrix = self.terms.build_matrix(columns, row_count, self.transform_state)
        if list(matrix.columns) != self.column_names:
            raise DataError(
                f"The new rows give the terms {format_items(matrix.columns)}, but the fit has "
                f"{format_items(self.column_names)}. Give each column the type that it had in the "
                "fitted data."
            )
        return matrix

    def recode_factors_to_fitted_levels(self, columns: ColumnsByName) -> ColumnsByName:
        """Return the `columns` that the terms use, with factors recoded to the training levels."""
        used_columns = {name: columns[name] for name in self.terms.columns}
        for name, levels in self.levels.items():
            used_columns[name] = apply_fitted_levels(used_columns[name], levels)
        return used_columns


def _apply_call_levels(value: Any, call_text: str, transform_state: TransformState) -> Any:
    """Convert `value`, the result of the formula call `call_text`, to a factor unless numeric.

    If `transform_state` is fitted, it supplies the levels. Otherwise the levels are stored in it.
    """
    if isinstance(value, CodedFactor):
        return value._replace(factor=_apply_call_levels(value.factor, call_text, transform_state))
    if not isinstance(value, pd.Series) or value.dtype.kind != "O":
        return value
    if (missing_count := value.isna().sum()) > 0:
        raise DataError(
            f"The factor {call_text} has no level in {missing_count:,} rows. Correct those rows."
        )
    if transform_state.is_fitted:
        levels = pd.Index(transform_state.categories.get(call_text, []))
        return apply_fitted_levels(value.rename(call_text), levels)
    factor = value.astype("category")
    transform_state.categories[call_text] = factor.cat.categories.tolist()
    return factor


def _validate_level_count(column_name: str, levels: list[Any], row_count: int) -> None:
    """Raise DataError if a factor has fewer than two `levels`, or too many for `row_count` rows."""
    if len(levels) < 2:
        raise DataError(f"Column {column_name!r} is {levels[0]!r} in every row used. Remove it.")
    if len(levels) > min(MAX_COLUMNS, max(row_count // 2, 20)):
        raise DataError(
            f"Column {column_name!r} has {len(levels):,} different labels in {row_count:,} rows "
            f"({format_items(levels, max_count=3)}), too many for a factor. If these are "
            "quantities or dates, write them as plain numbers; if they identify clusters, use "
            "cluster=."
        )


def _mask_calls(code: str) -> str:
    """Return `code` with each outermost function call replaced by a placeholder name."""
    return replace_calls(code, lambda _: "x")


def _format_operands_as_tuple(code: str) -> str:
    """Return Python source for a tuple of the calls and columns in `code`, a formula's right side.

    For example, `a:log(b)` gives a tuple of `log(b)` and `a`. Unlike `code`, it parses as Python.
    """
    calls = [code[span] for span in find_call_spans(code)]
    column_slots = [match[0] for match in COLUMN_SLOT_PATTERN.finditer(_mask_calls(code))]
    return ", ".join([*calls, *column_slots])


def _validate_term_syntax(code: str, is_main_formula: bool) -> None:
    """Raise ModelError if the formula terms in `code` use unsupported or misplaced syntax.

    That is `strata`, `offset`, `cluster`, `frailty`, `(1 | id)`, ".", or a condition outside `I()`.
    If `is_main_formula` is true, `strata()` is misplaced only inside another call.
    """
    if is_main_formula:
        code = replace_calls(code, lambda call: re.sub(r"^strata\s*\(", "interaction(", call))
    code_outside_calls = _mask_calls(code)
    special_term_match = re.search(
        r"\b(strata|offset|cluster|frailty)\s*\(", mask_quoted_text(code)
    )
    if special_term_match and special_term_match[1] == "frailty":
        raise ModelError(
            'Write a frailty as + (1 | id), with frailty="gamma" or another distribution.'
        )
    if special_term_match and special_term_match[1] == "strata":
        raise ModelError(
            "strata() can only be added, as a term of its own or in an interaction such as "
            "age:strata(sex), to the main formula of a fit."
        )
    if special_term_match or " or " in code_outside_calls:  # "|" has been translated to "or"
        special_term = f"{special_term_match[1]}()" if special_term_match else "(1 | id)"
        raise ModelError(
            f"{special_term} can only be added, as a term of its own, to the main formula of a fit."
        )
    if re.search(r"(?<!\d)\.", code_outside_calls):
        raise ModelError('List the covariates by name; "." is not supported as a term.')
    if re.search(r"[<>={]| (and|not|in) ", code_outside_calls):
        raise ModelError("Put a condition or arithmetic inside I(), as in I(age > 60).")
