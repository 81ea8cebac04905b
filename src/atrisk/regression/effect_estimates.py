"""The estimates from which tables and plots of effects are built, for one fit or pooled fits."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from atrisk.core.confidence_level import compute_critical_value
from atrisk.core.hypothesis_tests import compute_normal_p_values
from atrisk.core.prediction import CurveEstimates
from atrisk.data.covariates import MAIN_MATRIX_NAME, CovariateReader
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import AtriskError
from atrisk.formula.term_structure import ModelTerm, list_model_terms
from atrisk.inference.fitted_model import FittedModel
from atrisk.regression.coefficient_terms import list_effect_terms
from atrisk.regression.contrasts import combine_coefficients
from atrisk.regression.covariate_settings import Setting, encode_settings
from atrisk.regression.term_tests import (
    ModelRefitter,
    compute_likelihood_ratio_tests,
    compute_wald_test,
    list_term_hypotheses,
)
from atrisk.regression.time_varying_ratios import (
    estimate_log_ratios_at_time,
)

RATIO_COLUMNS = ["estimate", "conf.low", "conf.high"]


class EffectEstimates(NamedTuple):
    """The coefficients of one fit or of pooled fits, with what a table of them needs.

    Attributes:
        model: The fit, or the first of the pooled fits.
        terms: The result of `list_table_terms`.
        coefficients: The `tidy` table of the coefficients, indexed by name.
        term_p_values: The p-value of each term, by name.
        combine: Maps weights, with a column for each coefficient used, to the columns
            `RATIO_COLUMNS` and p.value of their linear combinations, on the log scale.
        combine_at_time: The same for a time, and weights by column of the design matrix.
        datasets: The datasets over which counts are averaged. Empty if no rows are in memory.
    """

    model: FittedModel
    terms: Sequence[ModelTerm]
    coefficients: pd.DataFrame
    term_p_values: Mapping[str, float]
    combine: Callable[[pd.DataFrame], pd.DataFrame]
    combine_at_time: Callable[[float, pd.DataFrame], pd.DataFrame]
    datasets: Sequence[SurvivalDataset]

    @property
    def reader(self) -> CovariateReader:
        """The fitted encoder of the covariates."""
        return self.model._reader

    @staticmethod
    def from_fit(
        fit: FittedModel, level: float, refit_model: ModelRefitter | None = None
    ) -> EffectEstimates:
        """Return the estimates of `fit`, with intervals at confidence `level`.

        Infinite or penalised estimates have likelihood-ratio tests, unless `refit_model` is None.
        """
        term_p_values = {}
        for hypothesis in list_term_hypotheses(fit):
            _, p_value = compute_wald_test(fit, hypothesis)
            is_wald_invalid = math.isnan(p_value) or fit.profiled_estimates.is_penalised
            if is_wald_invalid and refit_model is not None:
                with suppress(AtriskError):
                    [(_, p_value)] = compute_likelihood_ratio_tests(fit, [hypothesis], refit_model)
            term_p_values[hypothesis.term_name] = p_value
        return EffectEstimates(
            fit,
            list_table_terms(fit),
            fit.tidy(level).set_index("term"),
            term_p_values,
            lambda weights: _tabulate_ratios(combine_coefficients(fit.parameters, weights), level),
            lambda time, weights: _tabulate_ratios(
                estimate_log_ratios_at_time(fit, time, weights), level
            ),
            [fit.get_dataset()] if fit.has_rows else [],
        )

    def select_time(self, term: ModelTerm, time: float, increment: float) -> EffectEstimates:
        """Return estimates whose coefficients are the log ratios of `term`'s columns at `time`.

        They are per unit, averaged over an `increment` in each column.
        """
        differences = pd.DataFrame(increment * np.eye(len(term.labels)), columns=term.labels)
        coefficients = self.combine_at_time(time, differences).set_axis(term.labels)
        coefficients[RATIO_COLUMNS] /= increment
        return self._replace(
            coefficients=coefficients,
            term_p_values={},
            combine=lambda weights: self.combine_at_time(time, weights),
        )

    def estimate_log_ratios(self, settings: Sequence[Setting], reference: Setting) -> pd.DataFrame:
        """Return the result of `combine` for each of `settings` against the setting `reference`.

        Only the terms that the settings' columns determine contribute.
        """
        encoder = self.reader.encoders[MAIN_MATRIX_NAME]
        main_reader = replace(
            self.reader,
            encoders={MAIN_MATRIX_NAME: encoder},
            offsets=[],
            strata=[],
            stratum_encoder=None,
        )
        matrix = encode_settings(main_reader, [reference, *settings]).matrices[MAIN_MATRIX_NAME]
        differences = matrix.iloc[1:] - matrix.iloc[0]
        return self.combine(differences.loc[:, differences.columns.isin(self.coefficients.index)])

    def get_spline_quantiles(self, term: ModelTerm) -> list[float] | None:
        """Return the stored quantiles of the one data column of the spline `term`, or else None."""
        if not (term.has_basis and len(term.variables) == len(term.data_columns) == 1):
            return None
        transform_state = self.reader.encoders[MAIN_MATRIX_NAME].transform_state
        return transform_state.get_column_quantiles(term.data_columns[0])

    def has_interaction(self, term: ModelTerm) -> bool:
        """Return whether an interaction among `terms` contains `term`."""
        return any(term.is_marginal_to(other) for other in self.terms if len(other.variables) > 1)


def list_table_terms(fit: FittedModel) -> list[ModelTerm]:
    """Return the terms of a table of `fit`. A time-varying one has its design matrix's columns."""
    if fit.predictor.time_varying_columns:
        return list_model_terms(fit._reader.encoders[MAIN_MATRIX_NAME])
    return list_effect_terms(fit)


def _tabulate_ratios(estimates: CurveEstimates, level: float) -> pd.DataFrame:
    """Return the log ratios `estimates`, with p-values and intervals at confidence `level`."""
    lower, upper = estimates.compute_confidence_bounds(compute_critical_value(level))
    with np.errstate(all="ignore"):
        z_scores = (estimates.value / estimates.standard_error).ravel()
    ratio_table = pd.DataFrame(np.hstack([estimates.value, lower, upper]), columns=RATIO_COLUMNS)
    ratio_table["p.value"] = compute_normal_p_values(z_scores)
    return ratio_table
