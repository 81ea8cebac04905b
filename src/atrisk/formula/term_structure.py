"""The terms of a fitted model matrix, with the variables and matrix columns of each."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from atrisk.formula.model_matrix import build_label_parser
from atrisk.formula.terms import TermEncoder


class TermVariable(NamedTuple):
    """A column or call that is part of a term, such as `sex` or `ns(age, 3)`.

    Attributes:
        name: Its text in the formula.
        data_columns: The names of the data columns that it uses.
        levels: The labels of a factor's levels, or none for a numeric variable.
        is_basis: Whether it is a spline or polynomial, whose columns have no meaning alone.
    """

    name: str
    data_columns: Sequence[str] = ()
    levels: Sequence[str] = ()
    is_basis: bool = False


class ModelTerm(NamedTuple):
    """A main effect or interaction, with the columns that encode it.

    Attributes:
        variables: The variables that interact.
        codes_by_label: For each column's label, such as "arm[T.b]:age", the text in brackets after
            each variable, such as `{"arm": "T.b", "age": None}`.
    """

    variables: Sequence[TermVariable]
    codes_by_label: dict[str, dict[str, str | None]]

    @property
    def name(self) -> str:
        """The text of the term, such as "arm:age"."""
        return ":".join(variable.name for variable in self.variables)

    @property
    def labels(self) -> list[str]:
        """The labels of the term's columns, which also name its coefficients."""
        return list(self.codes_by_label)

    @property
    def data_columns(self) -> list[str]:
        """The distinct names of the data columns that the term uses."""
        names = (name for variable in self.variables for name in variable.data_columns)
        return list(dict.fromkeys(names))

    @property
    def has_basis(self) -> bool:
        """Whether a variable of the term is a spline or polynomial."""
        return any(variable.is_basis for variable in self.variables)

    def is_marginal_to(self, other: ModelTerm) -> bool:
        """Return whether `other` is an interaction of this term with further variables."""
        variable_names = {variable.name for variable in self.variables}
        return variable_names < {variable.name for variable in other.variables}


def list_model_terms(encoder: TermEncoder) -> list[ModelTerm]:
    """Return the terms of the model matrix that `encoder` builds, in the order of its columns."""
    columns_by_variable = encoder.terms.map_variables_to_columns()
    levels_by_variable = {name: list(map(str, levels)) for name, levels in encoder.levels.items()}
    for name, categories in encoder.transform_state.categories.items():
        levels_by_variable[name] = list(map(str, categories))
    parse_label = build_label_parser(columns_by_variable, chain(*levels_by_variable.values()))
    codes_by_label = {label: parse_label(label) for label in encoder.column_names}
    basis_names = {
        name
        for codes in codes_by_label.values()
        for name, code in codes.items()
        if code is not None and name not in levels_by_variable
    }
    model_terms = [
        ModelTerm(
            [
                TermVariable(
                    name,
                    columns_by_variable[name],
                    levels_by_variable.get(name, ()),
                    name in basis_names,
                )
                for name in variable_names
            ],
            {},
        )
        for variable_names in encoder.terms.list_term_variables()
    ]
    # A term spans its numeric variables times each subset of its factors. The columns are in the
    # order of the terms, and each belongs to the first term that spans it.
    term_index = 0
    for label, codes in codes_by_label.items():
        spanning_indices = (
            index
            for index in range(term_index, len(model_terms))
            if _spans_variables(model_terms[index], codes.keys())
        )
        term_index = next(spanning_indices, term_index)
        model_terms[term_index].codes_by_label[label] = codes
    return [term for term in model_terms if term.codes_by_label]


def _spans_variables(term: ModelTerm, variable_names: Collection[str]) -> bool:
    """Return whether `term` can have a column that is a product of exactly `variable_names`."""
    numeric_names = {variable.name for variable in term.variables if not variable.levels}
    return numeric_names <= set(variable_names) <= {variable.name for variable in term.variables}


def restrict_encoder(encoder: TermEncoder, data_columns: Collection[str]) -> TermEncoder:
    """Return a copy of `encoder` that builds only the terms computable from `data_columns`."""
    return replace(
        encoder,
        terms=encoder.terms.select_computable_terms(data_columns),
        levels={name: levels for name, levels in encoder.levels.items() if name in data_columns},
        column_names=[
            label
            for term in list_model_terms(encoder)
            if set(term.data_columns) <= set(data_columns)
            for label in term.labels
        ],
    )
