"""Parsing and encoding of the formulas of nuisance models."""

from collections.abc import Sequence
from functools import cached_property

import pandas as pd

from atrisk.causal.data.likelihood_factors import Factor
from atrisk.causal.nuisance.catalog import ModelCatalog
from atrisk.causal.nuisance.screening import is_treatment_persistent
from atrisk.causal.nuisance.terms import FormulaTerms
from atrisk.errors import DataError
from atrisk.formula.terms import Terms


class FormulaBuilder:
    """Parses and encodes the formulas that `catalog` specifies for the nuisance models."""

    def __init__(self, catalog: ModelCatalog) -> None:
        self._catalog = catalog
        self._study = catalog.study

    def parse_formula(self, factor: Factor) -> tuple[Terms, dict[str, str]]:
        """Return the parsed formula of `factor`, and a map from its names to study columns."""
        layout = self._study.layout
        visit = layout.visits[factor.step]
        formula_template = str(self._catalog.get_model(factor).formula)
        # R users write the response too.
        formula_text = visit.expand_template(formula_template).rpartition("~")[2]
        terms = Terms(formula_text)
        model_title = f"The {factor.role} model"
        source_columns = {
            name: layout.resolve_column(name, visit, factor.past_columns, model_title)
            for name in terms.columns
        }
        added_columns = []
        if factor.name in factor.past_columns:  # a classifier always needs the current treatment
            added_columns.append(factor.name)
            factor = factor._replace(past_columns=factor.past_columns[:-1])
        previous_treatment = self._study.get_previous_treatment(factor)
        if (
            previous_treatment
            and previous_treatment not in source_columns.values()
            and self.adds_previous_treatment(factor)
        ):
            added_columns.append(previous_treatment)
        if added_columns:
            terms = Terms(" + ".join([formula_text, *(f"`{name}`" for name in added_columns)]))
        return terms, source_columns | {name: name for name in added_columns}

    def adds_previous_treatment(self, factor: Factor) -> bool:
        """Return whether the formula of `factor` implicitly includes the previous treatment."""
        return (
            factor.role == "treatment"
            and self._catalog.get_model(factor).previous_treatment
            and not self._catalog.options.stratify
            and self._is_treatment_persistent
        )

    @cached_property
    def _is_treatment_persistent(self) -> bool:
        return is_treatment_persistent(self._study)

    def build_terms(self, factors: Sequence[Factor]) -> dict[str, FormulaTerms]:
        """Return the encoded model formula of each of `factors`, keyed by response column.

        All share the same spline knots and categories.
        """
        history = self._study.history
        formulas = [self.parse_formula(factor) for factor in factors]
        terms, formula_column_names = formulas[0]
        # Every visit's columns take the names that they have in the first visit's formula.
        source_columns_by_factor = [
            dict(zip(formula_column_names, source_columns.values(), strict=True))
            for _, source_columns in formulas
        ]
        row_counts = [self._study.at_risk_counts[factor.step] for factor in factors]
        training_columns = {
            name: _concatenate_columns(
                [
                    history.decode_column(source_columns[name], row_count, {})
                    for source_columns, row_count in zip(
                        source_columns_by_factor, row_counts, strict=True
                    )
                ]
            )
            for name in formula_column_names
        }
        try:
            shared_formula_terms = FormulaTerms(
                terms, source_columns_by_factor[0], training_columns, sum(row_counts)
            )
        except DataError as error:
            title = self._catalog.format_title(factors[0])
            raise DataError(f"{title}: {error} A list gives each visit its own formula.") from None
        return {
            factor.name: shared_formula_terms.with_source_columns(source_columns)
            for factor, source_columns in zip(factors, source_columns_by_factor, strict=True)
        }


def _concatenate_columns(columns: Sequence[pd.Series]) -> pd.Series:
    """Concatenate `columns`. Labels stay categorical even if their categories differ."""
    concatenated = pd.concat(columns, ignore_index=True)
    return concatenated if concatenated.dtype.kind == "f" else concatenated.astype("category")
