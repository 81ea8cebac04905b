"""The estimates of a fitted regression, with their confidence intervals and tests."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from atrisk.core import tables
from atrisk.core.confidence_level import compute_critical_value
from atrisk.core.hypothesis_tests import HypothesisTest, compute_normal_p_values
from atrisk.errors import ConvergenceError, ModelError, get_choice
from atrisk.inference.dependence_methods import DependenceMethods
from atrisk.inference.interpretation import Interpretation, interpret_effects
from atrisk.inference.parameters import ParameterRole, find_parameter_indices
from atrisk.inference.profiled_estimates import find_profile_offsets
from atrisk.optimize.newton import OptimizationError


@dataclass(frozen=True, eq=False, repr=False)
class FittedModel(DependenceMethods):
    """The base class of `Fit`, from which diagnostics, plots and comparisons are computed.

    `Fit` documents the attributes.
    """

    @property
    def interpretation(self) -> Interpretation:
        """The phrases that the summary, plots and report use for the coefficients."""
        return interpret_effects(self.predictor, self.parameters)

    def require_standard_errors(self, method_name: str) -> None:
        """Raise ModelError, naming `method_name`, if the estimates have no standard errors."""

    def require_maximum_likelihood(self, method_name: str) -> None:
        """Raise ModelError, naming `method_name`, if the fit has `penalty=` or smooth terms."""
        self.require_standard_errors(method_name)
        if self.smooth_terms:
            raise ModelError(
                f"{method_name} does not support pspline(), whose estimates are penalised. Replace "
                "it with a natural spline of similar degrees of freedom, as in ns(age, df=4)."
            )

    @property
    def n(self) -> int:
        """The number of rows used, regardless of their weights."""
        return sum(self.records.values())

    @property
    def records(self) -> dict[str, int]:
        """The number of rows used, by censoring type, such as "exact" or "right-censored"."""
        return dict(self.census.records)

    @property
    def event_count(self) -> float:
        """The number of events, which counts frequency weights but not sampling weights."""
        if self.census.weight_type == "sampling":
            return self.n - self.records["right-censored"]
        return self.census.event_weight

    @property
    def n_params(self) -> int:
        """The number of estimated parameters."""
        return self.parameters.estimated_count

    @property
    def effective_df(self) -> float:
        """The number of estimated parameters, with each smooth term counted by its `edf`."""
        return self.n_params - sum(
            term.column_count - term.edf for term in self.smooth_terms.values()
        )

    @property
    def aic(self) -> float:
        """Akaike's information criterion.

        Under sampling weights it is the design-based AIC, which is invariant to their scale.
        """
        if self._criteria:
            return self._criteria[0]
        return 2 * (self.effective_df - self.loglik)

    @property
    def bic(self) -> float:
        """The Bayesian information criterion.

        Its sample size is the number of rows or, for a Cox model as in R, the number of events.
        """
        if self._criteria:
            return self._criteria[1]
        uses_partial_likelihood = self.predictor.uses_partial_likelihood
        sample_size = (
            self.census.event_weight if uses_partial_likelihood else self.census.total_weight
        )
        return float(np.log(sample_size) * self.effective_df - 2 * self.loglik)

    @property
    def coef(self) -> pd.Series:
        """The log time ratios (scale "aft") or log hazard ratios (scale "ph"), by term."""
        coefficients = self.parameters.compute_estimates(ParameterRole.EFFECT)
        coefficients.name = "coef"
        return coefficients

    @property
    def se(self) -> pd.Series:
        """The standard errors of `coef`."""
        return (
            self.parameters.with_reported_covariance()
            .compute_standard_errors(ParameterRole.EFFECT)
            .rename("se")
        )

    @property
    def vcov(self) -> pd.DataFrame:
        """The covariance matrix of `coef`."""
        return self.parameters.with_reported_covariance().compute_covariance(ParameterRole.EFFECT)

    @property
    def estimates(self) -> pd.Series:
        """The estimates of all parameters, by name."""
        return self.parameters.compute_estimates(*ParameterRole)

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance matrix of `estimates`."""
        return self.parameters.compute_covariance(*ParameterRole)

    @property
    def baseline(self) -> pd.DataFrame:
        """The distribution's parameters, or a Cox model's cumulative hazard, with all terms 0."""
        table = self.predictor.tabulate_baseline()
        return (
            self.parameters.tabulate_estimates(ParameterRole.BASELINE) if table is None else table
        )

    @property
    def ancillary(self) -> pd.DataFrame:
        """The covariate effects on other distribution parameters, such as shape, on link scales."""
        return self.parameters.tabulate_estimates(ParameterRole.ANCILLARY)

    def confint(
        self,
        level: float = 0.95,
        method: str | None = None,
        terms: str | Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """Compute confidence intervals for the coefficients or other parameters.

        Args:
            level: The confidence level.
            method: "wald", or "profile" for profile likelihood intervals. The default is "wald",
                or "profile" with `firth=True`. An infinite estimate always has a profile bound.
            terms: Names from `estimates`, other than dependence parameters. By default, those of
                `coef`.

        Returns:
            A table with the columns conf.low and conf.high, indexed by name.

        Raises:
            ModelError: If an argument is invalid, or `method="profile"` is used for the intercept,
                a saved model, robust standard errors, or a Cox model with a frailty or copula.
            ConvergenceError: If the profile likelihood cannot be maximised near an endpoint.
        """
        self.require_standard_errors("confint()")
        parameters = self.parameters
        critical_value = compute_critical_value(level)
        parameter_indices = find_parameter_indices(parameters, terms)
        endpoint_functions_by_method = {
            "wald": self._compute_wald_offsets,
            "profile": self._compute_profile_offsets,
        }
        compute_endpoint_offsets = get_choice(
            "method", "wald" if method is None else method, endpoint_functions_by_method
        )
        intervals = []
        with np.errstate(over="ignore"):
            for index in parameter_indices:
                if self._is_profiled(index, method):
                    profiled = self.profiled_estimates
                    intervals.append(profiled.get_interval(self.training_state, index, level))
                    continue
                if not np.isfinite(parameters.values[index]):
                    intervals.append(np.full(2, np.nan))
                    continue
                endpoints = parameters.values[index] + compute_endpoint_offsets(
                    index, critical_value
                )
                intervals.append(parameters.links[index].inverse(endpoints))
        names = [parameters.names[index] for index in parameter_indices]
        return pd.DataFrame(np.reshape(intervals, (-1, 2)), names, ["conf.low", "conf.high"])

    def _is_profiled(self, index: int, method: str | None) -> bool:
        """Return whether `profiled_estimates` has the interval of parameter `index` by `method`."""
        if index not in self.profiled_estimates.indices:
            return False
        return not (self.profiled_estimates.is_penalised and str(method).casefold() == "wald")

    def _compute_wald_offsets(self, index: int, critical_value: float) -> np.ndarray:
        """Return the Wald confidence bounds of parameter `index`, minus its estimate.

        They are on the link scale, for the normal quantile `critical_value`.
        """
        standard_error = np.linalg.norm(self.parameters.covariance_factor[index])
        return np.array([-critical_value, critical_value]) * standard_error

    def _compute_profile_offsets(self, index: int, critical_value: float) -> np.ndarray:
        """Return the profile likelihood bounds of parameter `index`, minus its estimate.

        They are on the link scale, for the normal quantile `critical_value`.
        """
        self.require_maximum_likelihood('method="profile"')
        name = self.parameters.names[index]
        if name in self.parameters.fixed_names:
            return np.zeros(2)
        training_state = self.get_training_state()
        if training_state.problem is None:
            raise ModelError('With a frailty or a copula, a Cox model takes only method="wald".')
        if self.robust:
            raise ModelError(
                "Profile likelihood intervals assume independent rows. With robust standard "
                'errors, use method="wald".'
            )
        if name == "Intercept" and self.parameters.roles[index] is ParameterRole.BASELINE:
            raise ModelError('The intercept has only a Wald interval. Use method="wald".')
        try:
            return find_profile_offsets(training_state, index, critical_value)
        except OptimizationError:
            raise ConvergenceError(
                f"With {name!r} fixed near an endpoint of its confidence interval, another "
                'parameter has no finite estimate. Use a simpler model, or method="wald".'
            ) from None

    def tidy(
        self, level: float = 0.95, method: str | None = None, exponentiate: bool = False
    ) -> pd.DataFrame:
        """Tabulate the coefficients, with the columns of `tidy` in R's broom.

        Args:
            level: The confidence level.
            method: The method of the confidence intervals, as in `confint`.
            exponentiate: Whether estimates and intervals are ratios, not their logarithms.

        Returns:
            A row for each term, with the columns term, estimate, std.error, statistic, p.value,
            conf.low and conf.high. For an infinite estimate, and by default with `firth=True`, the
            statistic is the signed root of a likelihood-ratio statistic.

        Raises:
            ModelError: If `confint` rejects `level` or `method`.
            ConvergenceError: If a profile likelihood interval cannot be computed.
        """
        to_reported_scale = np.exp if exponentiate else np.asarray
        coef = self.coef
        standard_errors = self.parameters.compute_standard_errors(ParameterRole.EFFECT)
        is_fixed = coef.index.isin(self.parameters.fixed_names)
        z_scores = (coef / standard_errors.mask(is_fixed)).to_numpy(copy=True)
        intervals = self.confint(level, method)
        effect_indices = self.parameters.get_indices(ParameterRole.EFFECT).tolist()
        for row_index, index in enumerate(effect_indices):
            if self._is_profiled(index, method):
                z_scores[row_index] = self.profiled_estimates.get_signed_root(
                    self.training_state, index
                )
        columns = {
            "term": coef.index,
            "estimate": to_reported_scale(coef.to_numpy()),
            "std.error": self.se.to_numpy(),
            "statistic": z_scores,
            "p.value": compute_normal_p_values(z_scores),
            "conf.low": to_reported_scale(intervals["conf.low"].to_numpy()),
            "conf.high": to_reported_scale(intervals["conf.high"].to_numpy()),
        }
        return pd.DataFrame(columns)

    def glance(self) -> pd.DataFrame:
        """Summarise the model, with the columns of `glance` in R's broom.

        Returns:
            One row with the columns nobs, nevent, df, df.residual, logLik, AIC and BIC, and the
            statistic and p.value of `test_terms`.

        Raises:
            ModelError: If the model was loaded from a file.
        """
        test = self.test_terms()
        sample_size = self.census.sample_size
        row = {
            "nobs": sample_size,
            "nevent": self.event_count,
            "df": self.effective_df,
            "df.residual": sample_size - self.effective_df,
            "logLik": self.loglik,
            "AIC": self.aic,
            "BIC": self.bic,
            "statistic": test.statistic,
            "p.value": test.p_value,
        }
        return pd.DataFrame([row])

    def test_terms(self) -> HypothesisTest:
        """Test the null hypothesis that every estimated element of `coef` is 0.

        Returns:
            A likelihood-ratio test. It is a Wald test if the standard errors are robust, or if the
            likelihood cannot be maximised under the null hypothesis.

        Raises:
            ModelError: If the model was loaded from a file.
        """
        self.require_standard_errors("test_terms()")
        effect_indices = self.parameters.get_indices(ParameterRole.EFFECT)
        coefficient_indices = self.parameters.exclude_fixed(effect_indices)
        training_state = self.get_training_state()
        if not len(coefficient_indices):
            return HypothesisTest("No terms to test", np.nan, 0, np.nan)
        if not self.robust and training_state.problem is not None:
            with suppress(OptimizationError):  # the null model can lack a finite estimate
                null_solution = training_state.problem.maximise_with_linear_constraints(
                    training_state.solution, training_state.jacobian[coefficient_indices]
                )
                statistic = 2 * (training_state.solution.value - null_solution.value)
                return HypothesisTest.from_chi_squared(
                    "Penalised likelihood-ratio test"
                    if self.profiled_estimates.is_penalised
                    else "Likelihood-ratio test",
                    statistic,
                    len(coefficient_indices),
                )
        if not np.isfinite(self.parameters.values[coefficient_indices]).all():
            return HypothesisTest("Wald test", np.nan, len(coefficient_indices), np.nan)
        covariance_factor = self.parameters.covariance_factor[coefficient_indices]
        standard_errors = np.linalg.norm(covariance_factor, axis=1)
        z_scores = self.parameters.values[coefficient_indices] / standard_errors
        covariance = covariance_factor @ covariance_factor.T
        correlation = covariance / np.outer(standard_errors, standard_errors)
        statistic = float(z_scores @ np.linalg.solve(correlation, z_scores))
        shrunken_df = sum(term.column_count - term.df for term in self.smooth_terms.values())
        df = len(coefficient_indices) - shrunken_df
        return HypothesisTest.from_chi_squared("Wald test", statistic, df)

    def contributions(self) -> pd.DataFrame:
        """Compute the log-likelihood contribution of each row, or of each dependent cluster.

        Returns:
            A table whose column loglik is `weight * (log_numerator - log_denominator)`. The
            numerator is the density or probability of the observation, and the denominator is
            its probability of selection under truncation.

        Raises:
            ModelError: If the fitted rows are not available.
        """
        table = self.get_training_state().compute_contributions()
        return table.assign(loglik=table.weight * (table.log_numerator - table.log_denominator))

    def to_dict(self) -> dict[str, Any]:
        """Return the estimates and summary statistics as plain values for JSON."""
        json_values: dict[str, Any] = {
            "formula": self.formula,
            "dist": self.predictor.title,
            "scale": self.predictor.scale,
            "effects": self.interpretation.title,
            **self.census.to_dict(),
            "robust": self.robust,
            "notes": self.notes,
            "loglik": self.loglik,
            "n_params": self.n_params,
            "aic": None if np.isnan(self.aic) else self.aic,
            "bic": None if np.isnan(self.bic) else self.bic,
            "coef": tables.replace_nonfinite_with_none(self.coef.to_frame("coef"))[
                "coef"
            ].to_dict(),
            "se": tables.replace_nonfinite_with_none(self.se.to_frame("se"))["se"].to_dict(),
        }
        if self.profiled_estimates.indices:
            intervals = tables.replace_nonfinite_with_none(self.confint())
            json_values["intervals"] = intervals.to_dict("index")
            json_values["firth"] = self.profiled_estimates.is_penalised
            json_values["infinite"] = self.coef[np.isinf(self.coef)].astype(str).to_dict()
        if self.smooth_terms:
            json_values["smooth"] = {
                name: term._asdict() for name, term in self.smooth_terms.items()
            }
        if self.parameters.fixed_names:
            json_values["fixed"] = self.parameters.compute_fixed_values()
        for role in (ParameterRole.BASELINE, ParameterRole.ANCILLARY):
            json_values[role.name.lower()] = tables.replace_nonfinite_with_none(
                self.parameters.tabulate_estimates(role)
            ).to_dict("index")
        if (dependence := self.dependence_summary) is not None:
            tau = self.tau
            json_values |= {
                "joined_by": dependence.title,
                "tau": tau.to_dict() if isinstance(tau, pd.Series) else tau,
                "dependence": tables.replace_nonfinite_with_none(
                    dependence.estimates_with_intervals
                ).to_dict("index"),
                "independence": tables.replace_nonfinite_with_none(
                    pd.DataFrame([dependence.independence_test])
                )
                .iloc[0]
                .to_dict(),
            }
        return json_values
