"""A working marginal structural model (MSM), which projects the regimes' means on a few terms."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal, NotRequired, TypedDict

import numpy as np

from atrisk.causal.data.regimes import Regime
from atrisk.causal.data.study import Study
from atrisk.causal.estimation.ipw import compute_weighted_outcomes, estimate_ipw
from atrisk.causal.estimation.point_estimate import PointEstimate
from atrisk.causal.estimation.tmle import run_iterated_regression
from atrisk.causal.nuisance.fits import NuisanceFits
from atrisk.causal.numerics.arrays import Array
from atrisk.causal.numerics.families import LINEAR, LOGISTIC
from atrisk.causal.numerics.glm import fit_glm
from atrisk.errors import ConvergenceError, ModelError, format_items, parse_choice

_EXAMPLE_OPTIONS = '{"terms": {"duration": {"never": 0, "always": 3}}}'


class WorkingModelOptions(TypedDict):
    """The `msm` argument of the estimators.

    Attributes:
        terms: For each term, its value under each regime.
        link: "logit", the default for a risk, or "identity".
        regime_weights: "equal", the default, or a positive weight for each regime.
    """

    terms: Mapping[str, Mapping[str, float]]
    link: NotRequired[Literal["logit", "identity"]]
    regime_weights: NotRequired[Literal["equal"] | Mapping[str, float]]


class WorkingModel:
    """A validated working marginal structural model, which regresses regime means on `terms`.

    `terms` has the shape (regimes, coefficients).
    """

    def __init__(self, options: Any, regimes: Sequence[Regime], study: Study) -> None:
        if not isinstance(options, Mapping) or not isinstance(options.get("terms"), Mapping):
            raise ModelError(
                f"msm must give each term's value by regime, as in {_EXAMPLE_OPTIONS}."
            )
        for key in options:
            parse_choice("msm option", key, "terms", "link", "regime_weights")
        self.regimes = regimes
        self.coefficient_names = ["intercept", *options["terms"]]
        default_link = "logit" if study.has_binary_outcome else "identity"
        self.link = parse_choice("link", options.get("link", default_link), "logit", "identity")
        if self.link == "logit" and (study.outcome_offset, study.outcome_scale) != (0, 1):
            raise ModelError('A logit link needs an outcome from 0 to 1. Use the "identity" link.')
        term_columns = [
            self._parse_regime_values(f"The term {name!r}", values)
            for name, values in options["terms"].items()
        ]
        self.terms = np.column_stack([np.ones(len(regimes)), *term_columns])
        self.regime_weights = np.ones(len(regimes))
        weights = options.get("regime_weights", "equal")
        if not (isinstance(weights, str) and weights == "equal"):
            option_description = 'regime_weights, unless "equal",'
            self.regime_weights = self._parse_regime_values(option_description, weights)
        if (self.regime_weights <= 0).any():
            raise ModelError("regime_weights must be positive. To exclude a regime, remove it.")
        if np.linalg.matrix_rank(self.terms) < len(self.coefficient_names):
            raise ModelError(
                f"The msm terms {format_items(self.coefficient_names)} are collinear over these "
                "regimes. Drop a term."
            )

    def _parse_regime_values(self, option_description: str, values: Any) -> Array:
        """Return each regime's finite number from the mapping `values`, or raise `ModelError`.

        The error message starts with `option_description`.
        """
        names = [regime.name for regime in self.regimes]
        try:
            return np.asarray_chkfinite([values[name] for name in names], float)
        except KeyError, TypeError, ValueError, IndexError:
            raise ModelError(
                f"{option_description} needs a number for each of {format_items(names)}."
            ) from None

    def estimate_by_tmle(self, fits: NuisanceFits, horizon: int) -> list[PointEstimate]:
        """Estimate the coefficients at step `horizon`, with one targeting step for all regimes.

        Regimes with few followers therefore borrow information from the others.
        """
        targeting_terms = self.terms * self.regime_weights[:, None]
        means = run_iterated_regression(fits, self.regimes, horizon, targeting_terms)
        return self.project_means(fits, means)

    def estimate_by_ipw(self, fits: NuisanceFits, horizon: int) -> list[PointEstimate]:
        """Estimate the coefficients at step `horizon` by a weighted regression of the outcome.

        The regression is equivalent to one with a row for each subject and regime followed.
        """
        subject_weights = np.array(
            [compute_weighted_outcomes(fits, regime, horizon)[1] for regime in self.regimes]
        )
        means = [estimate_ipw(fits, regime, horizon) for regime in self.regimes]
        return self.project_means(fits, means, subject_weights)

    def project_means(
        self, fits: NuisanceFits, means: list[PointEstimate], subject_weights: Array | None = None
    ) -> list[PointEstimate]:
        """Regress the regimes' estimated `means` on the MSM's terms, and return the coefficients.

        `subject_weights` holds the weights of an IPW fit, of shape (regimes, subjects).
        """
        family = LOGISTIC if self.link == "logit" else LINEAR
        mean_values = np.nan_to_num([mean.value for mean in means])
        weights = self.regime_weights
        if subject_weights is not None:
            weights = weights * subject_weights.mean(axis=1)
        fit = fit_glm(family, self.terms, mean_values, weights)
        if fit.is_separated:
            raise ConvergenceError("The working model has no finite estimate: a risk is 0 or 1.")
        coefficients = fit.coefficients.copy()
        outcome_scale = 1.0
        if family is LINEAR:
            outcome_scale = fits.study.outcome_scale
            coefficients *= outcome_scale
            coefficients[0] += fits.study.outcome_offset
        influence_functions = [mean.compute_influence for mean in means if mean.compute_influence]
        if len(influence_functions) < len(means):
            return [PointEstimate(coefficient) for coefficient in coefficients]
        information = family.compute_information(self.terms, self.regime_weights, fit.fitted_values)
        jacobian = outcome_scale * np.linalg.solve(information, self.terms.T * self.regime_weights)

        def compute_influence(gradient: Array) -> Array:
            mean_influences = np.array(
                [influence_function() for influence_function in influence_functions]
            )
            if subject_weights is not None:
                mean_influences += subject_weights * (mean_values - fit.fitted_values)[:, None]
            return gradient @ mean_influences

        return [
            PointEstimate(coefficient, partial(compute_influence, gradient))
            for coefficient, gradient in zip(coefficients, jacobian, strict=True)
        ]
