"""Estimates with their joint uncertainty, and contrasts between them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import expit, logit, stdtrit

from atrisk.causal.estimation.variance import Inference
from atrisk.causal.numerics.arrays import Array
from atrisk.core.confidence_level import validate_confidence_level
from atrisk.errors import ModelError, format_suggestion, parse_choice

type ContrastScale = Literal["difference", "ratio", "odds_ratio"]

CONTRAST_SCALES: tuple[ContrastScale, ...] = ("difference", "ratio", "odds_ratio")


@dataclass(frozen=True)
class Contrast:
    """A comparison of two regimes.

    Attributes:
        name: The regimes compared, such as "always vs never".
        scale: "difference", "ratio" or "odds_ratio".
        estimate: The contrast on that scale.
        se: Its standard error, which for a ratio or odds ratio is that of the logarithm.
        ci: The lower and upper bounds of the confidence interval.
        p_value: The two-sided p-value for no effect, which agrees with the confidence interval.
    """

    name: str
    scale: str
    estimate: float
    se: float
    ci: tuple[float, float]
    p_value: float


class Estimates:
    """Named estimates with their covariance, confidence intervals and contrasts.

    Args:
        names: The name of each estimate.
        inference: The estimates, covariance, degrees of freedom and variance methods.
        are_risks: Whether the estimates are probabilities.
        uses_logit_intervals: Whether confidence intervals are computed on the logit scale.
    """

    def __init__(
        self,
        names: Sequence[str],
        inference: Inference,
        are_risks: bool = False,
        uses_logit_intervals: bool = False,
    ) -> None:
        self._names = names
        self._values = inference.values
        self._covariance = inference.covariance
        self._df = inference.df
        self._variance_methods = inference.variance_methods
        self._are_risks = are_risks
        self._uses_logit_intervals = uses_logit_intervals

    def _to_series(self, values: Any, name: str) -> pd.Series:
        return pd.Series(values, list(self._names), name=name)

    @property
    def estimate(self) -> pd.Series:
        """The point estimates."""
        return self._to_series(self._values, "estimate")

    @property
    def se(self) -> pd.Series:
        """The standard errors."""
        return self._to_series(np.sqrt(self._covariance.diagonal()), "se")

    @property
    def vcov(self) -> pd.DataFrame:
        """The covariance matrix of the estimates."""
        return pd.DataFrame(self._covariance, list(self._names), list(self._names))

    @property
    def df(self) -> pd.Series:
        """The degrees of freedom of each confidence interval, infinite for a normal interval."""
        return self._to_series(self._df, "df")

    @property
    def variance(self) -> pd.Series:
        """The name of the variance method of each standard error."""
        return self._to_series(self._variance_methods, "variance")

    @property
    def ci(self) -> pd.Series:
        """The 95% confidence intervals, as (lower, upper) pairs."""
        return self._to_series(list(self.confint().itertuples(index=False, name=None)), "ci")

    def confint(self, level: float = 0.95) -> pd.DataFrame:
        """Compute a confidence interval for each estimate.

        Args:
            level: The confidence level, between 0 and 1.

        Returns:
            A row for each estimate, with the columns "conf.low" and "conf.high".

        Raises:
            ModelError: If `level` is out of range.
        """
        bounds = self._values + self._compute_interval_offsets(1 - validate_confidence_level(level))
        table = pd.DataFrame(bounds.T, list(self._names), ["conf.low", "conf.high"])
        return table.clip(0, 1) if self._are_risks else table

    def _compute_interval_offsets(self, alpha: float, scale: str = "difference") -> Array:
        """Return the 1 - `alpha` confidence bounds minus the estimates, of shape (2, estimates).

        For a `scale` of "ratio" or "odds_ratio", the offsets are on the log or logit scale.
        """
        values = self._values
        standard_errors = np.sqrt(self._covariance.diagonal())
        wald_offsets = np.outer([1, -1], stdtrit(self._df, alpha / 2) * standard_errors)
        with np.errstate(all="ignore"):
            transformed_values, derivatives = _to_additive_scale(values, scale)
            if not self._uses_logit_intervals:
                return wald_offsets * derivatives
            # A risk's standard error decreases toward 0 and 1, so Wald intervals undercover.
            logit_offsets = np.clip(wald_offsets / (values * (1 - values)), -25, 25)
            bounds = _to_additive_scale(expit(logit(values) + logit_offsets), scale)[0]
            is_far_from_boundary = standard_errors < 2 * np.minimum(values, 1 - values)
            return np.where(
                is_far_from_boundary, bounds - transformed_values, wald_offsets * derivatives
            )

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """Tabulate the estimates with the column names of R's broom.

        Args:
            level: The confidence level, between 0 and 1.

        Returns:
            The columns "term", "estimate", "std.error", "conf.low" and "conf.high".

        Raises:
            ModelError: If `level` is out of range.
        """
        table = pd.concat([self.estimate, self.se.rename("std.error"), self.confint(level)], axis=1)
        return table.rename_axis("term").reset_index()

    def contrast(
        self, first: str, second: str, scale: ContrastScale = "difference", level: float = 0.95
    ) -> Contrast:
        """Compare two estimates.

        Args:
            first: The name of the estimate to compare.
            second: The name of the reference estimate.
            scale: "difference", "ratio" or "odds_ratio".
            level: The confidence level, between 0 and 1.

        Returns:
            The contrast, with its standard error, confidence interval and p-value.

        Raises:
            ModelError: If a name is unknown or repeated, or `scale` is undefined for the estimates.
            DataError: If the data do not support one of the regimes.
        """
        scale_name = parse_choice("scale", scale, *CONTRAST_SCALES)
        for name in (first, second):
            self._validate_estimate_name(name)
        if first == second:
            raise ModelError("A contrast needs two different regimes.")
        indices = [self._names.index(first), self._names.index(second)]
        self._validate_scale(self._values[indices], scale_name)
        transformed_values, derivatives = _to_additive_scale(self._values[indices], scale_name)
        covariance = self._covariance[np.ix_(indices, indices)] * np.outer(derivatives, derivatives)
        effect = transformed_values[0] - transformed_values[1]
        standard_error = float(np.sqrt(max(covariance @ [1, -1] @ [1, -1], 0)))
        correlation_adjustment = standard_error / (np.sqrt(covariance.trace()) or 1)

        def compute_interval(alpha: float) -> Array:
            # Each bound combines the two offsets that move the contrast in its direction. If the
            # offsets are symmetric, this is the Wald interval.
            interval_offsets = self._compute_interval_offsets(alpha, scale_name)[:, indices]
            half_widths = np.hypot(interval_offsets[:, 0], interval_offsets[::-1, 1])
            return effect + correlation_adjustment * half_widths * [-1, 1]

        effect_and_bounds = np.append(
            effect, compute_interval(1 - validate_confidence_level(level))
        )
        if scale_name != "difference":
            effect_and_bounds = np.exp(effect_and_bounds)
        elif self._are_risks:
            effect_and_bounds = effect_and_bounds.clip(-1, 1)
        estimate, lower, upper = effect_and_bounds.tolist()
        p_value = _compute_p_value_from_interval(compute_interval)
        return Contrast(
            f"{first} vs {second}", scale_name, estimate, standard_error, (lower, upper), p_value
        )

    def _validate_estimate_name(self, name: str) -> None:
        """Raise unless there is an estimate called `name`."""
        if name not in self._names:
            raise ModelError(
                f"There is no {name!r}. {format_suggestion(name, map(str, self._names))}"
            )

    def _validate_scale(self, values: Array, scale: str) -> None:
        """Raise unless a contrast on `scale` is defined for the two `values`."""
        is_odds_ratio = scale == "odds_ratio"
        if is_odds_ratio and not self._are_risks:
            raise ModelError("An odds ratio needs a binary or survival outcome. Use a difference.")
        tolerance = 1e-7 if self._are_risks else 0.0
        if (scale != "difference" and values.min() <= tolerance) or (
            is_odds_ratio and values.max() >= 1 - tolerance
        ):
            raise ModelError(
                f"Estimates of {values[0]:.3g} and {values[1]:.3g} have no usable "
                f"{scale.replace('_', ' ')}. Use a difference."
            )

    def __repr__(self) -> str:
        return repr(self.tidy())


def _to_additive_scale(values: Array, scale: str) -> tuple[Array, Array]:
    """Return `values` on the scale where a contrast is a difference, and the derivatives there.

    The transformation is the identity, log or logit for a `scale` of "difference", "ratio" or
    "odds_ratio". The derivatives are those of that transformation at `values`.
    """
    if scale == "difference":
        return values, np.ones_like(values)
    denominators = 1 - values if scale == "odds_ratio" else 1
    return np.log(values / denominators), 1 / (values * denominators)


def _compute_p_value_from_interval(compute_interval: Callable[[float], Array]) -> float:
    """Return the p-value: the largest alpha for which `compute_interval(alpha)` contains 0."""
    lower_log10_alpha = -100.0
    upper_log10_alpha = 0.0
    for _ in range(40):
        log10_alpha = (lower_log10_alpha + upper_log10_alpha) / 2
        if compute_interval(10**log10_alpha).prod() <= 0:
            lower_log10_alpha = log10_alpha
        else:
            upper_log10_alpha = log10_alpha
    return float(10**upper_log10_alpha)
