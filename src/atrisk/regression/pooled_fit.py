"""`PooledFit`, the result of `atrisk.pool`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from atrisk.core import tables
from atrisk.core.prediction import CurveEstimates
from atrisk.core.report_content import PlotSpec
from atrisk.core.result import ResultBase
from atrisk.inference.multiple_imputation import compute_pooled_wald_test, pool_scalars
from atrisk.prediction.new_data import NewData
from atrisk.regression.contrasts import combine_coefficients
from atrisk.regression.covariate_settings import Setting
from atrisk.regression.effect_estimates import RATIO_COLUMNS, EffectEstimates, list_table_terms
from atrisk.regression.effect_plots import list_effect_plots
from atrisk.regression.effect_tables import build_coefficient_table
from atrisk.regression.pooled_predictions import pool_prediction_tables
from atrisk.regression.publication_table import PublicationTable
from atrisk.regression.result import Fit
from atrisk.regression.sandwich_correction import compute_corrected_factor
from atrisk.regression.term_tests import list_term_hypotheses
from atrisk.regression.time_varying_ratios import estimate_log_ratios_at_time


@dataclass(frozen=True, eq=False, repr=False)
class PooledFit(ResultBase):
    """A regression pooled over multiple imputations, as returned by `atrisk.pool`.

    Attributes:
        fits: The fit to each completed dataset.
    """

    fits: Sequence[Fit]

    @property
    def coef(self) -> pd.Series:
        """The mean of the imputations' coefficients, by term."""
        return self.tidy().set_index("term")["estimate"].rename("coef").rename_axis(None)

    @property
    def se(self) -> pd.Series:
        """The standard errors of `coef`, which include the variation between imputations."""
        return self.tidy().set_index("term")["std.error"].rename("se").rename_axis(None)

    @property
    def vcov(self) -> pd.DataFrame:
        """The covariance matrix of `coef`."""
        names = self.fits[0].coef.index
        within_covariance = np.mean([fit.covariance.loc[names, names] for fit in self.fits], axis=0)
        between_covariance = pd.DataFrame([fit.coef for fit in self.fits]).cov()
        return within_covariance + (1 + 1 / len(self.fits)) * between_covariance

    @property
    def complete_data_df(self) -> float:
        """The residual degrees of freedom of one fit.

        They are the number of rows, or of events for a Cox model, minus the number of parameters.
        With clusters they are at most the number of clusters minus 1.
        """
        fit = self.fits[0]
        sample_size = fit.census.sample_size
        if fit.predictor.uses_partial_likelihood:
            sample_size = float(np.mean([imputed_fit.event_count for imputed_fit in self.fits]))
        cluster_df = fit.census.cluster_count - 1 if fit.census.cluster_count else np.inf
        return float(max(min(sample_size - fit.n_params, cluster_df), 1))

    def tidy(self, level: float = 0.95, exponentiate: bool = False) -> pd.DataFrame:
        """Tabulate the pooled coefficients.

        Args:
            level: The confidence level.
            exponentiate: Whether estimates and intervals are ratios, not their logarithms.

        Returns:
            The columns of `Fit.tidy`, with df (Barnard and Rubin's degrees of freedom) and fmi (the
            fraction of missing information).
        """
        names = self.fits[0].coef.index
        pooled_coefficients = self._pool_combinations(
            level, pd.DataFrame(np.eye(len(names)), columns=names)
        )
        pooled_coefficients.insert(0, "term", names)
        if exponentiate:
            pooled_coefficients[RATIO_COLUMNS] = np.exp(pooled_coefficients[RATIO_COLUMNS])
        return pooled_coefficients

    def _pool_combinations(self, level: float, weights: pd.DataFrame) -> pd.DataFrame:
        """Return the `pool_scalars` table at `level` for each row of coefficient `weights`."""
        combinations = [combine_coefficients(fit.parameters, weights) for fit in self.fits]
        return self._pool_estimates(level, combinations)

    def _pool_ratios_at_time(
        self, level: float, time: float, differences: pd.DataFrame
    ) -> pd.DataFrame:
        """Pool at `level` the result of `estimate_log_ratios_at_time` for the other arguments."""
        log_ratios = [estimate_log_ratios_at_time(fit, time, differences) for fit in self.fits]
        return self._pool_estimates(level, log_ratios)

    def _pool_estimates(self, level: float, combinations: Sequence[CurveEstimates]) -> pd.DataFrame:
        """Return the `pool_scalars` table at `level` of each fit's (rows, 1) `combinations`."""
        estimates = np.hstack([combination.value for combination in combinations])
        standard_errors = np.hstack([combination.standard_error for combination in combinations])
        return pool_scalars(estimates.T, standard_errors.T, self.complete_data_df, level)

    def anova(self, *, sequential: bool = False) -> pd.DataFrame:
        """Test each term by the pooled Wald test D1, with the hypotheses of `Fit.anova`.

        Args:
            sequential: Whether to test each term after only those before it.

        Returns:
            A table indexed by term, with the F statistic, its df and df.residual, and the p.value.
        """
        all_estimates = np.array([fit.parameters.values for fit in self.fits])
        tests_by_term = {}
        for hypothesis in list_term_hypotheses(self.fits[0], sequential):
            indices = hypothesis.constrained_indices
            factors = [fit.parameters.covariance_factor[indices] for fit in self.fits]
            within_factor = np.hstack(factors) / np.sqrt(len(factors))
            contrast_matrix = hypothesis.build_contrast_matrix(within_factor)
            contrast_factor = np.hstack(
                [compute_corrected_factor(fit, indices, contrast_matrix) for fit in self.fits]
            )
            statistic, residual_df, p_value = compute_pooled_wald_test(
                all_estimates[:, indices] @ contrast_matrix.T,
                contrast_factor @ contrast_factor.T / len(self.fits),
                self.complete_data_df,
            )
            tests_by_term[hypothesis.term_name] = (
                statistic,
                len(contrast_matrix),
                residual_df,
                p_value,
            )
        columns = ["statistic", "df", "df.residual", "p.value"]
        return pd.DataFrame.from_dict(tests_by_term, "index", columns=columns).rename_axis("term")

    def predict(
        self,
        newdata: NewData | None = None,
        kind: str = "survival",
        *,
        times: ArrayLike | None = None,
        p: ArrayLike | None = None,
        given: float | str = 0.0,
        effect: str = "marginal",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Pool `Fit.predict`: probabilities on the log-log scale, and times on the log scale.

        Args:
            newdata: The rows to predict for.
            kind: A quantity that `Fit.predict` accepts, other than a parameter.
            times: The times at which to predict.
            p: The probabilities of the quantiles.
            given: A time, or a column of times, to which the rows are known to have survived.
            effect: "marginal" or "conditional", under a random effect.
            level: The confidence level.

        Returns:
            The table of `Fit.predict`. A quantile of a Cox model has no interval.

        Raises:
            ModelError: If an argument is invalid.
            DataError: If `newdata` lacks a column or has an invalid value.
        """
        predictions = [
            fit.predict(newdata, kind, times=times, p=p, given=given, effect=effect)
            for fit in self.fits
        ]
        return pool_prediction_tables(predictions, kind, self.complete_data_df, level)

    def contrast(
        self,
        a: Setting,
        b: Setting,
        times: ArrayLike | None = None,
        *,
        kind: str | None = None,
        given: float = 0.0,
        effect: str = "marginal",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Pool `Fit.contrast`, whose curves are averaged over each imputation's own rows.

        Args:
            a: The values of some covariates.
            b: The reference values of the same covariates.
            times: The times at which to also compare curves.
            kind: One quantity to compare. By default, all that apply.
            given: A time to which both settings are known to have survived.
            effect: "marginal" or "conditional", under a random effect.
            level: The confidence level.

        Returns:
            The table of `Fit.contrast`. Ratios are pooled on the log scale.

        Raises:
            ModelError: If an argument is invalid, or the settings omit a covariate that matters.
            DataError: If a setting has an invalid value or an unknown level.
        """
        contrasts = [
            fit.contrast(a, b, times, kind=kind, given=given, effect=effect) for fit in self.fits
        ]
        pooled_tables = []
        for scale in ("ratio", "difference"):
            selections = [
                contrast[contrast["quantity"].str.endswith(scale)] for contrast in contrasts
            ]
            pooled_tables.append(
                pool_prediction_tables(selections, scale, self.complete_data_df, level)
            )
        return pd.concat(pooled_tables).sort_index()

    def table(
        self,
        labels: Mapping[str, str] | None = None,
        *,
        per: Mapping[str, float] | None = None,
        times: ArrayLike | None = None,
        level: float = 0.95,
        digits: int = 2,
    ) -> PublicationTable:
        """Format the pooled effects for a paper, with counts averaged over the imputations.

        Args:
            labels: Text for columns and levels, as in `{"sex": "Sex", "sex=f": "Female"}`.
            per: The increment of each numeric term's ratio, as in `{"age": 10}`.
            times: The times at which to show a smoothly time-varying term. By default, the
                quartiles of the event times.
            level: The confidence level.
            digits: The number of decimals of a ratio.

        Returns:
            A table with the methods `to_html`, `to_markdown`, `to_latex` and `write`.

        Raises:
            ModelError: If an argument is invalid.
        """
        estimates = self._estimate_effects(level)
        publication_table = build_coefficient_table(estimates, labels, per, times, level, digits)
        note = f"Pooled over {len(self.fits)} imputations by Rubin's rules."
        return replace(publication_table, notes=[*publication_table.notes, note])

    def _estimate_effects(self, level: float) -> EffectEstimates:
        """Return the pooled estimates for tables and plots, with intervals at `level`."""
        has_rows = all(fit.has_rows for fit in self.fits)
        return EffectEstimates(
            self.fits[0],
            list_table_terms(self.fits[0]),
            self.tidy(level).set_index("term"),
            {str(term): p_value for term, p_value in self.anova()["p.value"].items()},
            partial(self._pool_combinations, level),
            partial(self._pool_ratios_at_time, level),
            [fit.get_dataset() for fit in self.fits if has_rows],
        )

    def summary(self) -> tables.Summary:
        """Return the model, the pooled effects and the fractions of missing information as text."""
        fit = self.fits[0]
        title = f"{fit.predictor.title} regression, pooled over {len(self.fits)} imputations"
        diagnostics = self.tidy()[["term", "estimate", "std.error", "df", "fmi"]]
        return tables.Summary.from_sections(
            [
                [title, fit.formula, *fit.census.format_lines()],
                self.table().format_lines(),
                tables.format_data_frame(diagnostics.rename(columns={"estimate": "coef"})),
            ]
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the pooled coefficients and tests as plain values for JSON."""
        return {
            "formula": self.fits[0].formula,
            "imputations": len(self.fits),
            "coefficients": tables.replace_nonfinite_with_none(self.tidy()).to_dict("records"),
            "terms": tables.replace_nonfinite_with_none(self.anova()).to_dict("index"),
        }

    def list_plots(self) -> dict[str, PlotSpec]:
        """Return the forest plot and the plots of splines, by name."""
        return list_effect_plots(self.fits[0], self._estimate_effects)
