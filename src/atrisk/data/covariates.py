"""Design matrices, offsets and strata, read from training data or from new data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from atrisk.core.row_violations import RowViolation
from atrisk.data.response import to_float_array
from atrisk.errors import DataError
from atrisk.formula.expression import Expression
from atrisk.formula.factors import apply_fitted_levels, as_factor, get_factor_column_type
from atrisk.formula.terms import TermEncoder, Terms
from atrisk.formula.transform_state import TransformState
from atrisk.io.column_types import ColumnType
from atrisk.io.table import Table
from atrisk.numerics.sparse_columns import has_sparse_columns

MAIN_MATRIX_NAME = "linear"  # the name of the design matrix of the main formula's terms


class Covariates(NamedTuple):
    """The encoded covariates of a set of rows.

    Attributes:
        row_count: The number of rows.
        matrices: The design matrices, by name.
        offset: The sum of each row's offsets, or None if the formula has none.
        stratum_indices: The index of each row's stratum, or None if the formula has no strata.
    """

    row_count: int
    matrices: dict[str, pd.DataFrame]
    offset: np.ndarray | None
    stratum_indices: np.ndarray | None

    def get_stratum_indices(self) -> np.ndarray:
        """Return the index of each row's stratum, which is 0 if there are no strata."""
        return (
            np.zeros(self.row_count, np.intp)
            if self.stratum_indices is None
            else self.stratum_indices
        )

    def select_rows(self, selection: slice | np.ndarray) -> Covariates:
        """Return the covariates of the rows in `selection`, a slice or an array of indices."""
        indices = range(self.row_count)[selection] if isinstance(selection, slice) else selection
        return Covariates(
            len(indices),
            {name: matrix.iloc[selection] for name, matrix in self.matrices.items()},
            None if self.offset is None else self.offset[selection],
            None if self.stratum_indices is None else self.stratum_indices[selection],
        )


@dataclass(frozen=True, eq=False)
class StratumEncoder:
    """A mapping from the observed combinations of stratification variables to stratum indices.

    Attributes:
        levels: The levels of each variable.
        combinations: For each stratum, the index into `levels` of each variable's value.
        labels: The label of each stratum, such as "sex=female, arm=1".
    """

    levels: list[pd.Index]
    combinations: pd.MultiIndex
    labels: list[str]

    @staticmethod
    def encode_and_fit(columns: Sequence[pd.Series]) -> tuple[np.ndarray, StratumEncoder]:
        """Return the stratum index of each row of `columns`, and the fitted encoder."""
        factors = [as_factor(column).cat for column in columns]
        stratum_indices = np.zeros(1, int)
        for factor in factors:
            level_combination_codes = stratum_indices * len(
                factor.categories
            ) + factor.codes.to_numpy(int)
            stratum_indices = pd.factorize(level_combination_codes, sort=True)[0]
        representative_row_indices = np.zeros(stratum_indices.max() + 1, int)
        representative_row_indices[stratum_indices] = np.arange(len(columns[0]))
        level_codes = [factor.codes.to_numpy()[representative_row_indices] for factor in factors]
        labels_by_column = [
            [f"{column.name}={level}" for level in factor.categories[codes]]
            for column, factor, codes in zip(columns, factors, level_codes, strict=True)
        ]
        labels = [
            ", ".join(variable_labels) for variable_labels in zip(*labels_by_column, strict=True)
        ]
        levels = [factor.categories for factor in factors]
        return stratum_indices, StratumEncoder(
            levels, pd.MultiIndex.from_arrays(level_codes), labels
        )

    def find_stratum_indices(self, columns: Sequence[pd.Series]) -> np.ndarray:
        """Return the stratum index of each row of `columns`. Raise DataError for a new stratum."""
        level_codes = [
            apply_fitted_levels(column, levels).cat.codes
            for column, levels in zip(columns, self.levels, strict=True)
        ]
        stratum_indices = self.combinations.get_indexer(pd.MultiIndex.from_arrays(level_codes))
        if (is_unknown_stratum := stratum_indices < 0).any():
            row_index = int(is_unknown_stratum.argmax())
            stratum_label = ", ".join(
                f"{column.name}={column.iloc[row_index]}" for column in columns
            )
            raise DataError(
                f"The fit never saw the stratum {stratum_label}, so it has no baseline."
            )
        return stratum_indices


@dataclass(frozen=True, eq=False)
class CovariateReader:
    """A reader that converts the columns of a table to `Covariates`.

    An unfitted reader estimates factor levels and spline knots from the rows that it encodes. The
    fitted reader that it returns applies them to new data.

    Attributes:
        terms: The terms of each design matrix, by matrix name.
        offsets: The offset expressions.
        strata: The stratification expressions.
        encoders: The fitted encoder of each design matrix. It is empty before fitting.
        stratum_encoder: The fitted strata, or None.
        missing_codes: The missing-value codes of the training data, which also apply to new data.
    """

    terms: Mapping[str, Terms]
    offsets: Sequence[Expression]
    strata: Sequence[Expression]
    encoders: Mapping[str, TermEncoder] = field(default_factory=dict)
    stratum_encoder: StratumEncoder | None = None
    missing_codes: Sequence[float | str] = ()

    @property
    def formula_components(self) -> list[Terms | Expression]:
        """The terms of each design matrix, followed by the offsets and the strata."""
        return [*self.terms.values(), *self.offsets, *self.strata]

    @property
    def columns(self) -> list[str]:
        """The names of the columns that the reader needs, without duplicates."""
        return list(
            dict.fromkeys(
                name for component in self.formula_components for name in component.columns
            )
        )

    def without_matrix(self, name: str) -> CovariateReader:
        """Return a reader that neither builds the design matrix `name` nor needs its columns."""
        remaining_terms = {key: terms for key, terms in self.terms.items() if key != name}
        remaining_encoders = {key: self.encoders[key] for key in remaining_terms}
        return replace(self, terms=remaining_terms, encoders=remaining_encoders)

    def read_values(self, table: Table) -> dict[str, pd.Series]:
        """Return the covariate, offset and stratum columns of `table` by name, for all rows."""
        return self.read_and_fit(table)[0]

    def read_and_fit(self, table: Table) -> tuple[dict[str, pd.Series], CovariateReader]:
        """Return the covariate, offset and stratum columns of `table` by name, and a new reader.

        The new reader's offset and stratum expressions are fitted to `table`.
        """
        stratum_column_types = [ColumnType.INFERRED] * len(self.strata)
        if self.stratum_encoder is not None:
            stratum_column_types = [
                get_factor_column_type(levels) for levels in self.stratum_encoder.levels
            ]
        offset_values_and_expressions = [
            offset.read_and_fit(table, ColumnType.NUMBER) for offset in self.offsets
        ]
        stratum_values_and_expressions = [
            expression.read_and_fit(table, column_type)
            for expression, column_type in zip(self.strata, stratum_column_types, strict=True)
        ]
        columns_by_name = {
            expression.name: column
            for column, expression in (
                *offset_values_and_expressions,
                *stratum_values_and_expressions,
            )
        }
        for name, column_type in self._resolve_term_column_types().items():
            columns_by_name[name] = table.read_column(name, column_type)
        return columns_by_name, replace(
            self,
            offsets=[expression for _, expression in offset_values_and_expressions],
            strata=[expression for _, expression in stratum_values_and_expressions],
        )

    def _resolve_term_column_types(self) -> dict[str, ColumnType]:
        """Return the `ColumnType` with which to read each column of the formula terms, by name."""
        declared_column_types: dict[str, ColumnType] = {}
        for terms in self.terms.values():
            declared_column_types |= dict.fromkeys(terms.factor_columns, ColumnType.CATEGORY)
        for encoder in self.encoders.values():
            for name, levels in encoder.levels.items():
                declared_column_types[name] = get_factor_column_type(levels)
        for terms in self.terms.values():
            declared_column_types |= dict.fromkeys(terms.date_columns, ColumnType.DATE)
        default_column_type = ColumnType.NUMBER if self.encoders else ColumnType.INFERRED
        return {
            name: declared_column_types.get(name, default_column_type)
            for terms in self.terms.values()
            for name in terms.columns
        }

    def compute_missing_masks(self, values: Mapping[str, pd.Series]) -> dict[str, np.ndarray]:
        """Return, by column name, a mask of the rows whose covariate, offset or stratum is missing.

        `values` holds the columns by name. A value in an `ifelse` branch not taken may be missing.
        """
        missing_masks = {
            expression.name: pd.isna(values[expression.name].array)
            for expression in (*self.offsets, *self.strata)
        }
        for matrix_name, terms in self.terms.items():
            missing_value_rules = terms.missing_value_rules
            columns = values
            transform_state = TransformState()
            if self.encoders:
                encoder = self.encoders[matrix_name]
                transform_state = encoder.transform_state
                if missing_value_rules.conditional_columns:
                    columns = encoder.recode_factors_to_fitted_levels(values)
            for name, mask in missing_value_rules.compute_missing_masks(
                columns, transform_state
            ).items():
                missing_masks[name] = missing_masks.get(name, False) | mask
        return missing_masks

    def encode_rows(
        self, table: Table, values: Mapping[str, pd.Series], row_mask: np.ndarray
    ) -> tuple[Covariates, CovariateReader]:
        """Build the design matrices, offset and strata for the rows of `table` in `row_mask`.

        `values` holds the columns of `table` by name. Return the covariates and the fitted reader.
        """
        row_count = int(row_mask.sum())
        transform_states = {} if self.encoders else self._fit_condition_states(values)
        if row_count < len(row_mask):
            values = {
                name: column[row_mask].reset_index(drop=True) for name, column in values.items()
            }

        encoders = dict(self.encoders)
        matrices = {name: encoder(values, row_count) for name, encoder in encoders.items()}
        for name, transform_state in transform_states.items():
            matrices[name], encoders[name] = self.terms[name].encode_and_fit(
                values, row_count, transform_state=transform_state
            )

        stratum_indices = None
        stratum_encoder = self.stratum_encoder
        if stratum_columns := [values[expression.name] for expression in self.strata]:
            if stratum_encoder is None:
                stratum_indices, stratum_encoder = StratumEncoder.encode_and_fit(stratum_columns)
            else:
                stratum_indices = stratum_encoder.find_stratum_indices(stratum_columns)

        offsets = {offset.name: to_float_array(values[offset.name]) for offset in self.offsets}
        for matrix in matrices.values():
            _validate_finite(table, matrix, row_mask)
        total_offset = None
        if offsets:
            _validate_finite(table, pd.DataFrame(offsets), row_mask)
            total_offset = np.sum(list(offsets.values()), axis=0)

        fitted_reader = CovariateReader(
            self.terms, self.offsets, self.strata, encoders, stratum_encoder, table.missing_codes
        )
        return Covariates(row_count, matrices, total_offset, stratum_indices), fitted_reader

    def _fit_condition_states(self, values: Mapping[str, pd.Series]) -> dict[str, TransformState]:
        """Return, by design matrix name, the statistics of `values` that `ifelse` conditions use.

        A condition such as `x > median(x)` determines which rows are complete. Its median must come
        from all rows, since recomputing it on the complete rows could change the result.
        """
        transform_states = {name: TransformState() for name in self.terms}
        for name, terms in self.terms.items():
            if terms.is_stateful and terms.missing_value_rules.conditional_columns:
                terms.missing_value_rules.compute_missing_masks(values, transform_states[name])
        return transform_states


def _validate_finite(table: Table, matrix: pd.DataFrame, row_mask: np.ndarray) -> None:
    """Raise DataError if the design `matrix` has an infinite or NaN value.

    Its rows are those of `table` where `row_mask` is true, which the error message identifies.
    """
    if has_sparse_columns(matrix):  # indicators are finite
        matrix = matrix.loc[:, [not isinstance(dtype, pd.SparseDtype) for dtype in matrix.dtypes]]
    is_finite_column = np.isfinite(matrix.to_numpy()).all(0)
    for column_index in np.flatnonzero(~is_finite_column).tolist():
        term_name = matrix.columns[column_index]
        term_values = np.zeros(len(row_mask))
        term_values[row_mask] = matrix.iloc[:, column_index]
        hint = "Correct those rows, or choose a transformation that is defined for them."
        violation = RowViolation(~np.isfinite(term_values), f"have no finite {term_name!r}", hint)
        table.raise_for_violations([violation], {term_name: term_values})
