"""The estimated copula or random effect of a fit, in the summary and the report."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from atrisk.core.confidence_level import CRITICAL_VALUE_95
from atrisk.core.tables import format_interval, format_numbers, format_table
from atrisk.inference.dependence import DependenceSummary, format_independence_test
from atrisk.inference.parameters import ParameterRole, Parameters, format_estimates
from atrisk.prediction.predictor import Predictor


@dataclass(frozen=True, eq=False, kw_only=True)
class ClusterSummary(DependenceSummary):
    """The estimated dependence among the rows of each cluster."""

    def build_summary_sections(self, parameters: Parameters) -> list[list[str]]:
        estimates = parameters.tabulate_estimates(ParameterRole.DEPENDENCE)
        level_section = [*self._format_levels(), *format_independence_test(self.independence_test)]
        if all(name.startswith("theta[") for name in estimates.index):
            return [level_section]
        return [format_estimates("Parameter", estimates), level_section]

    @abstractmethod
    def _format_levels(self) -> list[str]:
        """Return the text lines of the table of dependence estimates for each cluster level.

        Notes on any estimate at the boundary of its range follow the table.
        """


@dataclass(frozen=True, eq=False, kw_only=True)
class CopulaSummary(ClusterSummary):
    """The estimates of the survival copula of the rows in each cluster."""

    saved_kind: ClassVar[str | None] = "copula_summary"

    def describe_dependence(self, predictor: Predictor) -> str:
        method_text = "The cluster contributes the joint probability of its records"
        if predictor.uses_partial_likelihood:
            method_text = "It is fitted second, with the coefficients and the baseline held fixed"
        return (
            f"Rows that share {predictor.describe_clusters()} are dependent: a "
            f"{self.title} joins their survival functions. {method_text}. The coefficients "
            "describe the population, as they would without the copula."
        )

    def _format_levels(self) -> list[str]:
        level_estimates = self.estimates_with_intervals
        rows = (
            [
                f"within {level}",
                *format_numbers(row.theta, row.theta_se),
                f"{row.tau:.3f}",
                f"{row.tau_low:.3f} to {row.tau_high:.3f}",
            ]
            for level, row in level_estimates.iterrows()
        )
        lines = format_table(["Dependence", "theta", "se", "Kendall's tau", "95% interval"], rows)
        for depth in np.flatnonzero(level_estimates["at_boundary"]).tolist():
            strength_text = "absent, or negative"
            if depth:
                strength_text = f"no stronger than within {level_estimates.index[depth - 1]}"
            lines.append(
                f"At the boundary: dependence within {level_estimates.index[depth]} "
                f"is {strength_text}."
            )
        return lines


@dataclass(frozen=True, eq=False, kw_only=True)
class RandomEffectSummary(ClusterSummary):
    """The estimates of a shared frailty, or of Gaussian random effects."""

    theta_definition: str  # as in "the frailty's variance"

    saved_kind: ClassVar[str | None] = "random_effect_summary"

    def describe_dependence(self, predictor: Predictor) -> str:
        likelihood_text = "The product of their records' probabilities"
        if predictor.uses_partial_likelihood:
            likelihood_text = "The partial likelihood"
        return (
            f"Rows that share {predictor.describe_clusters()} share an "
            f"unobserved effect ({self.title}), and are independent given it. {likelihood_text} is "
            "averaged over that effect. Coefficients compare rows of equal effect."
        )

    def count_boundary_parameters(self) -> int:
        from atrisk import frailties  # imports JAX

        # Gamma is at an end of the power variance family, and the inverse Gaussian in the middle.
        has_shape_parameter = type(self.frailty) in (
            frailties.PowerVariance,
            frailties.InverseGaussian,
        )
        return super().count_boundary_parameters() + has_shape_parameter

    def without_likelihood_ratio(self) -> Self:
        """Return the summary with Wald intervals, and without the likelihood ratio test.

        With robust standard errors, a likelihood ratio has no known distribution.
        """
        estimates = self.estimates

        @np.errstate(all="ignore")
        def compute_wald_intervals() -> dict[str, Any]:
            # Symmetric in log(theta) and in logit(tau).
            theta, tau = estimates["theta"], estimates["tau"]
            theta_error_factor = np.exp(CRITICAL_VALUE_95 * estimates["theta_se"] / theta)
            bounds = {
                "theta_low": theta / theta_error_factor,
                "theta_high": theta * theta_error_factor,
            }
            if self.frailty:
                tau_odds_error_factor = np.exp(
                    CRITICAL_VALUE_95 * estimates["tau_se"] / tau / (1 - tau)
                )
                inverse_tau_odds = 1 / tau - 1
                bounds["tau_low"] = 1 / (1 + tau_odds_error_factor * inverse_tau_odds)
                bounds["tau_high"] = 1 / (1 + 1 / tau_odds_error_factor * inverse_tau_odds)
            return bounds

        return replace(super().without_likelihood_ratio(), compute_intervals=compute_wald_intervals)

    def _format_levels(self) -> list[str]:
        level_estimates = self.estimates_with_intervals
        has_tau = bool(level_estimates["tau"].notna().all())
        header = ["Random effect", "theta", "se", "95% interval"]
        if has_tau:
            header.append("Kendall's tau")
        rows = (
            [
                str(level),
                *format_numbers(row.theta, row.theta_se),
                "-" if np.isnan(row.theta_low) else format_interval(row.theta_low, row.theta_high),
                *([f"{row.tau:.3f}"] if has_tau else []),
            ]
            for level, row in level_estimates.iterrows()
        )
        lines = format_table(header, rows)
        lines.append(
            f"theta is {self.theta_definition}. Coefficients compare rows of equal effect."
        )
        if (level_estimates["theta"] == 0).any():
            zero_variance_levels = ", ".join(level_estimates.index[level_estimates["theta"] == 0])
            lines.append(f"At the boundary: the data show no variation for {zero_variance_levels}.")
        elif level_estimates["at_boundary"].any():
            lines.append("At the boundary: the effects are perfectly correlated.")
        return lines
