"""The terms of a regression at one visit, which build its design matrix from a history.

In every method, `replacements` holds coded treatments to use in place of the stored ones.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from atrisk.causal.data.history import History
from atrisk.causal.data.series import VariableSeries
from atrisk.causal.numerics.design_matrix import DesignMatrix
from atrisk.causal.numerics.splines import DoseBasis
from atrisk.errors import DataError
from atrisk.formula.terms import Terms


class MainTerms:
    """An intercept and a main effect of each of `column_names`.

    A dose column in `dose_bases` is encoded by that spline basis. Each (variable, count) pair in
    `running_means` adds the mean of the variable's first count measurements.
    """

    def __init__(
        self,
        column_names: Sequence[str],
        dose_bases: Mapping[str, DoseBasis],
        running_means: Sequence[tuple[VariableSeries, int]] = (),
    ) -> None:
        self.column_names = column_names
        self.dose_bases = dose_bases
        self.running_means = running_means

    def build_design(
        self, history: History, row_count: int, replacements: Mapping[str, Any]
    ) -> DesignMatrix:
        """Return the design matrix of the first `row_count` subjects in `history`.

        `replacements` maps treatment columns to values that override the stored ones.
        """
        column_indices = [0]
        replaced_columns: dict[int, Any] = {}
        for name in self.column_names:
            if name in self.dose_bases:
                continue
            variable = history.variables[name]
            if name in replacements:
                columns = variable.encode_values(replacements[name])
                replaced_columns |= dict(enumerate(columns, len(column_indices)))
            column_indices += range(variable.start_column, variable.stop_column)
        is_contiguous = column_indices[-1] == len(column_indices) - 1  # a slice avoids a copy
        column_selection = slice(len(column_indices)) if is_contiguous else column_indices
        matrix = history.matrix[:row_count, column_selection]
        derived_columns = [
            series.compute_running_mean(history, column_count, row_count, replacements)
            for series, column_count in self.running_means
        ]
        for name, basis in self.dose_bases.items():
            doses = replacements.get(name, history.values[name])[:row_count]
            derived_columns.append(basis.evaluate_basis(doses))
        if derived_columns:
            matrix = np.vstack([matrix.T, *derived_columns]).T
        return DesignMatrix(matrix, replaced_columns)

    def replace_treatments(
        self, design: DesignMatrix, history: History, replacements: Mapping[str, Any]
    ) -> DesignMatrix:
        """Return `design` with the treatments in `replacements`, sharing memory if possible."""
        if self.dose_bases or self.running_means:
            return self.build_design(history, len(design.base), replacements)
        replaced_columns = self.build_design(history, 0, replacements).replaced_columns
        return DesignMatrix(design.base, replaced_columns)


class FormulaTerms:
    """An intercept and the formula `terms`. `source_columns` maps its names to the study's columns.

    Knots, levels and scales are determined from `training_columns`, which have `row_count` rows.
    """

    def __init__(
        self,
        terms: Terms,
        source_columns: Mapping[str, str],
        training_columns: Mapping[str, Any],
        row_count: int,
    ) -> None:
        self.source_columns = source_columns
        encoded_frame, self._encoder = terms.encode_and_fit(
            training_columns, row_count, allow_constant_factors=True
        )
        term_values = encoded_frame.to_numpy(float)
        with np.errstate(invalid="ignore"):
            self._means = term_values.mean(axis=0)
            self._scales = term_values.std(axis=0)
        self._scales[self._scales <= 1e-12 * np.abs(self._means)] = 1

    def with_source_columns(self, source_columns: Mapping[str, str]) -> FormulaTerms:
        """Return a copy that applies the same encoding to `source_columns`."""
        terms = copy.copy(self)
        terms.source_columns = source_columns
        return terms

    def build_design(
        self, history: History, row_count: int, replacements: Mapping[str, Any]
    ) -> DesignMatrix:
        """Return the standardised design matrix of the first `row_count` subjects in `history`.

        `replacements` maps treatment columns to values that override the stored ones.
        """
        columns = {
            name: history.decode_column(source_column, row_count, replacements)
            for name, source_column in self.source_columns.items()
        }
        encoded_frame = self._encoder(columns, row_count)
        term_values = encoded_frame.to_numpy(float)
        is_finite = np.isfinite(term_values).all(axis=0)
        if not is_finite.all():
            raise DataError(
                f"The term {encoded_frame.columns[~is_finite][0]!r} is not finite for everybody at "
                "risk. Choose a transformation that is defined for all of its values."
            )
        matrix = np.ones((row_count, 1 + term_values.shape[1]), order="F")
        matrix[:, 1:] = (term_values - self._means) / self._scales
        return DesignMatrix(matrix)

    def replace_treatments(
        self, design: DesignMatrix, history: History, replacements: Mapping[str, Any]
    ) -> DesignMatrix:
        """Rebuild `design` from `history`, with the treatments in `replacements`."""
        return self.build_design(history, len(design.base), replacements)
