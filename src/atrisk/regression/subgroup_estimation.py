"""Estimation of a treatment's effect in each level of a variable, and of their interaction."""

import ast
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from atrisk.core.types import DataLike
from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.data.response import read_response
from atrisk.data.response_leakage import validate_response_not_covariate
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import DataError
from atrisk.formula.expression import Expression
from atrisk.formula.factors import as_factor
from atrisk.inference.fitted_model import FittedModel
from atrisk.io.column_types import ColumnType
from atrisk.io.table import Table
from atrisk.regression.sandwich_correction import apply_t_correction, count_event_units
from atrisk.regression.term_tests import (
    ModelRefitter,
    TermHypothesis,
    compute_likelihood_ratio_tests,
    compute_wald_test,
)

MAX_SUBGROUP_LEVELS = 50
_MAX_NUMERIC_LEVELS = 10  # a number with more values is a measurement, unless it is in factor()
_COLLINEARITY_TOLERANCE = 1e-9  # the fraction of a column's variance that others leave unexplained


class SubgroupEstimates(NamedTuple):
    """The effects of a treatment in the levels of one variable.

    Attributes:
        coefficients: The columns of `Fit.tidy`, indexed by level code and treatment coefficient.
            It omits the effects that the data do not identify.
        interaction_test: The statistic, degrees of freedom and p-value for equal effects.
    """

    coefficients: pd.DataFrame
    interaction_test: tuple[float, int, float]


def read_subgroup_factors(
    dataset: SurvivalDataset, expressions: Sequence[Expression], data: DataLike
) -> list[pd.Series]:
    """Return each of `expressions` as a factor, evaluated on the rows of `data` in `dataset`.

    Raise DataError unless `data` holds the fitted rows in their order.
    """
    formula = dataset.formula
    sampling_columns = dataset.sampling_columns
    subgroup_columns = [name for expression in expressions for name in expression.columns]
    input_table = Table(data, [*formula.columns, *sampling_columns.columns, *subgroup_columns])
    _validate_same_rows(dataset, input_table)
    validate_response_not_covariate(
        formula, sampling_columns.entry, subgroup_columns, input_table.column_names
    )
    factors = []
    for expression in expressions:
        subgroup_values = expression.read_values(input_table, ColumnType.INFERRED)[
            dataset.used_row_mask
        ]
        factor = as_factor(subgroup_values)
        if not 2 <= len(factor.cat.categories) <= MAX_SUBGROUP_LEVELS:
            raise DataError(
                f"{expression.name!r} has {len(factor.cat.categories):,} values, and subgroups "
                f"need from 2 to {MAX_SUBGROUP_LEVELS}. Group a number with a condition or cut(), "
                'as in "age >= 65".'
            )
        if (
            pd.api.types.is_numeric_dtype(subgroup_values)
            and factor.nunique() > _MAX_NUMERIC_LEVELS
        ):
            raise DataError(
                f"{expression.name!r} is a number with {factor.nunique()} values. Group it with a "
                f'condition or cut(), as in "age >= 65", or write "factor({expression.name})" for '
                "a subgroup for each value."
            )
        if isinstance(expression.tree, ast.Compare | ast.BoolOp):
            factor = factor.cat.rename_categories(["no", "yes"])
        factors.append(factor)
    return factors


def _validate_same_rows(dataset: SurvivalDataset, table: Table) -> None:
    """Raise DataError unless `table` has the rows and event times from which `dataset` was read."""
    if len(table.row_labels) == len(dataset.used_row_mask):
        response = read_response(dataset.formula, table, dataset.sampling_columns, False)
        lower_bounds, _, entry_times = response.records
        if entry_times is not None:
            lower_bounds = np.maximum(lower_bounds, entry_times)
        if np.allclose(lower_bounds[dataset.used_row_mask], dataset.records.lower, atol=0):
            return
    raise DataError(
        f"data must be the {len(dataset.used_row_mask):,} rows that the model was fitted to, in "
        "the same order."
    )


class SubgroupEstimator(NamedTuple):
    """Refits `fit` by `refit_model`, with the coefficients `treatment_names` varying by level.

    `is_wald` selects Wald tests of interaction instead of likelihood-ratio tests, and `level` is
    the confidence level.
    """

    fit: FittedModel
    refit_model: ModelRefitter
    treatment_names: list[str]
    is_wald: bool
    level: float

    def estimate_effects(self, level_codes: np.ndarray) -> SubgroupEstimates:
        """Return the treatment effects by level, for the rows' `level_codes` (-1 for no level).

        Such rows are omitted, as are the levels without events.
        """
        dataset = self.fit.get_dataset()
        informative_codes = np.unique(level_codes[dataset.has_event & (level_codes >= 0)])
        row_mask = np.isin(level_codes, informative_codes)
        if not row_mask.any():
            raise DataError("No row with a level has an event.")
        main_matrix = dataset.covariates.matrices[MAIN_MATRIX_NAME][row_mask].reset_index(drop=True)
        indicators = {code: 1.0 * (level_codes[row_mask] == code) for code in informative_codes}
        adjustment_columns = main_matrix.drop(columns=self.treatment_names).assign(
            **{f"subgroup[{code}]": indicator for code, indicator in indicators.items()}
        )
        column_names = {
            (int(code), name): f"{name}:subgroup[{code}]"
            for code in indicators
            for name in self.treatment_names
        }
        effect_columns = pd.DataFrame(
            {
                column_name: main_matrix[name] * indicators[code]
                for (code, name), column_name in column_names.items()
            }
        )
        level_fit = self._fit_columns(row_mask, [adjustment_columns, effect_columns])
        coefficients = level_fit.tidy(self.level).set_index("term")
        # If a level lacks the reference treatment, its remaining coefficients compare other ones.
        confounded_codes = {
            code
            for (code, _), column_name in column_names.items()
            if column_name not in coefficients.index and effect_columns[column_name].any()
        }
        keys = [
            key
            for key, column_name in column_names.items()
            if column_name in coefficients.index and key[0] not in confounded_codes
        ]
        level_coefficients = coefficients.loc[[column_names[key] for key in keys]]
        if level_fit.robust:
            unit_counts = [count_event_units(dataset, level_codes == code) for code, _ in keys]
            level_coefficients = apply_t_correction(
                level_coefficients, np.array(unit_counts), self.level
            )
        common_columns = [adjustment_columns, main_matrix[self.treatment_names]]
        interaction_fit = self._fit_columns(row_mask, [*common_columns, effect_columns])
        return SubgroupEstimates(
            level_coefficients.set_axis(pd.MultiIndex.from_tuples(keys, names=["code", "name"])),
            self._test_columns(interaction_fit, row_mask, effect_columns.columns),
        )

    def _fit_columns(self, row_mask: np.ndarray, blocks: list[pd.DataFrame]) -> FittedModel:
        """Return a fit to the rows in `row_mask`, with the independent columns of `blocks`."""
        matrix = pd.concat(blocks, axis=1)
        # On the accelerated failure time scale, strata share one intercept.
        has_stratum_intercepts = self.fit.predictor.scale != "aft"
        intercept_codes = self.fit.get_dataset().stratum_indices[row_mask] * has_stratum_intercepts
        centred_matrix = matrix - matrix.groupby(intercept_codes).transform("mean")
        is_independent = _find_independent_columns(centred_matrix.to_numpy())
        return self.refit_model(row_mask, matrix.loc[:, is_independent])

    def _test_columns(
        self, fit: FittedModel, row_mask: np.ndarray, column_names: pd.Index
    ) -> tuple[float, int, float]:
        """Return (statistic, df, p-value) for 0 coefficients of the `column_names` in `fit`.

        `row_mask` marks the rows of `fit` among those of the original fit.
        """
        indices = np.flatnonzero(pd.Index(fit.parameters.names).isin(column_names)).tolist()
        if not indices:
            return math.nan, 0, math.nan
        hypothesis = TermHypothesis("interaction", indices, [])
        statistic, p_value = compute_wald_test(fit, hypothesis)
        if not self.is_wald or (math.isnan(p_value) and not fit.robust):
            [(statistic, p_value)] = compute_likelihood_ratio_tests(
                fit, [hypothesis], lambda _, matrix: self.refit_model(row_mask, matrix)
            )
        return statistic, len(indices), p_value


def _find_independent_columns(matrix: np.ndarray) -> np.ndarray:
    """Return whether each column of `matrix` is linearly independent of the columns before it."""
    residual_products = matrix.T @ matrix
    thresholds = _COLLINEARITY_TOLERANCE * residual_products.diagonal()
    is_independent = np.zeros(len(thresholds), bool)
    for index, threshold in enumerate(thresholds):
        pivot_row = residual_products[index].copy()
        is_independent[index] = pivot_row[index] > threshold
        if is_independent[index]:
            residual_products -= np.outer(pivot_row, pivot_row / pivot_row[index])
    return is_independent
