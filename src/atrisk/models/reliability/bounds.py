"""Estimates and confidence bounds of life quantities, from a fit or from a test with no failure."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from atrisk.core.links import IDENTITY_LINK, LOG_LINK
from atrisk.core.prediction import CurveEstimates
from atrisk.data.covariates import MAIN_MATRIX_NAME, Covariates
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ConvergenceError, DataError, ModelError, format_items
from atrisk.models.parametric.fixed_parameters import parse_fixed_value
from atrisk.models.reliability.likelihood_surface import LikelihoodSurface
from atrisk.models.reliability.profile import QuantityProfile
from atrisk.models.reliability.quantities import LifeQuantity
from atrisk.regression.result import Fit
from atrisk.regression.spec import FitOptions

METHOD_TITLES = {
    "adjusted": "adjusted likelihood ratio (r*)",
    "profile": "likelihood ratio",
    "wald": "Wald",
}


class LifeEstimator(ABC):
    """A method of bounding life quantities."""

    title: str  # the name of the method
    level: float
    bound: str  # "two-sided", "lower" or "upper"

    @abstractmethod
    def estimate_quantity(self, covariates: Covariates, quantity: LifeQuantity) -> CurveEstimates:
        """Return `quantity` for the one row of `covariates`, with explicit link-scale bounds."""

    def list_assumptions(self) -> list[str]:
        """Return summary lines on the values that the method assumes, if no fit reports them."""
        return []


class FittedEstimator(LifeEstimator):
    """Bounds from a parametric fit, by a method of `METHOD_TITLES`."""

    def __init__(self, fit: Fit, method: str, level: float, bound: str) -> None:
        if infinite_names := list(fit.estimates.index[~np.isfinite(fit.estimates)]):
            raise ConvergenceError(
                f"There is no finite estimate for {format_items(infinite_names)}, since a group "
                "has no failures. Use the stress as a number, or analyse that group separately."
            )
        self._fit = fit
        self._method = method
        self.title = METHOD_TITLES[method]
        self.level = level
        self.bound = bound

    @cached_property
    def _surface(self) -> LikelihoodSurface:
        return LikelihoodSurface(self._fit)

    def estimate_quantity(self, covariates: Covariates, quantity: LifeQuantity) -> CurveEstimates:
        """Return `quantity` for the one row of `covariates`. A bound that is not found is NaN."""
        request = quantity.build_request()
        try:
            estimates = self._fit.predictor.estimate_curves(request, covariates, np.zeros(1), None)
        except ModelError:  # a mean that cannot be computed accurately
            estimates = CurveEstimates(np.full((1, 1), np.nan), np.full((1, 1, 1), np.nan))
        estimate = estimates.value.item()
        standard_error = estimates.standard_error.item()
        is_two_sided = self.bound == "two-sided"
        critical_value = NormalDist().inv_cdf((1 + self.level) / 2 if is_two_sided else self.level)

        profile = None
        if self._method != "wald" and np.isfinite(estimate) and 0 < standard_error < np.inf:
            profile = QuantityProfile(self._surface, covariates, quantity, estimate)

        def find_bound(normal_quantile: float) -> float:
            if profile is None:
                return float(estimate - normal_quantile * standard_error)
            try:
                return profile.find_bound(
                    normal_quantile, standard_error, self._method == "adjusted"
                )
            except ConvergenceError:
                return np.nan

        # Reliability decreases in its link, so its lower bound is the link's upper bound.
        needs_link_lower = (self.bound == "lower") != (quantity.kind == "survival")
        lower = find_bound(critical_value) if is_two_sided or needs_link_lower else -np.inf
        upper = find_bound(-critical_value) if is_two_sided or not needs_link_lower else np.inf
        return estimates._replace(explicit_bounds=(np.array([[lower]]), np.array([[upper]])))


class _KnownEffects(NamedTuple):
    """A Weibull shape and log time ratios that are given, and not estimated."""

    shape: float
    coefficients: np.ndarray

    def compute_log_time_ratios(self, covariates: Covariates) -> np.ndarray:
        """Return the linear predictor of each row of `covariates`, without an intercept."""
        log_time_ratios = covariates.matrices[MAIN_MATRIX_NAME].to_numpy(float) @ self.coefficients
        return log_time_ratios if covariates.offset is None else log_time_ratios + covariates.offset


class ZeroFailureEstimator(LifeEstimator):
    """Lower bounds for a Weibull life of known shape when no unit failed (Nelson 1985).

    The bound is the scale at which the probability of no failure is 1 - `level`.
    """

    title = "Weibayes"
    bound = "lower"

    def __init__(self, dataset: SurvivalDataset, options: FitOptions, level: float) -> None:
        from scipy.special import logsumexp  # slow to import

        self.level = level
        self._effects = _read_known_effects(dataset, options)
        self.shape = self._effects.shape
        self._fixed_values = {"shape": self.shape, **(options.fixed or {})}
        times, _, entry = dataset.records
        entry = np.zeros(len(times)) if entry is None else entry
        is_exposed = times > entry
        if not is_exposed.any():
            raise DataError("No row has any time at risk, so there is no bound on life.")
        log_time_ratios = self._effects.compute_log_time_ratios(dataset.covariates)[is_exposed]
        times, entry = times[is_exposed], entry[is_exposed]
        log_exposure = logsumexp(
            self.shape * (np.log(times) - log_time_ratios),
            b=dataset.row_weights[is_exposed] * (1 - (entry / times) ** self.shape),
        )
        self._log_scale = float(log_exposure - np.log(-np.log1p(-level))) / self.shape

    def list_assumptions(self) -> list[str]:
        assignments = (f"{name} = {value:.6g}" for name, value in self._fixed_values.items())
        return [f"Weibull life, assuming {', '.join(assignments)}"]

    def estimate_quantity(self, covariates: Covariates, quantity: LifeQuantity) -> CurveEstimates:
        """Return the bound on `quantity` for the one row of `covariates`, with a NaN estimate."""
        log_scale = self._log_scale + self._effects.compute_log_time_ratios(covariates)[:, None]
        infinity = np.full((1, 1), np.inf)
        if quantity.kind == "survival":
            bounds = -infinity, self.shape * (np.log(quantity.point) - log_scale)
        elif quantity.kind == "quantile":
            bounds = log_scale + np.log(-np.log1p(-quantity.point)) / self.shape, infinity
        else:
            bounds = log_scale + math.lgamma(1 + 1 / self.shape), infinity
        return CurveEstimates(np.full((1, 1), np.nan), np.full((1, 1, 1), np.nan), bounds)


def _read_known_effects(dataset: SurvivalDataset, options: FitOptions) -> _KnownEffects:
    """Return the shape and coefficients of `options.fixed`, which must have exactly those."""
    dist = str(options.dist).casefold()
    term_names = list(dataset.covariates.matrices[MAIN_MATRIX_NAME].columns)
    required_names = ["shape", *term_names] if dist == "weibull" else term_names
    has_constant_shape = options.ancillary is None and not dataset.formula.strata
    if dist not in ("weibull", "exponential") or not has_constant_shape or options.knots:
        raise ModelError(
            'With no failures, a bound needs dist="exponential", or dist="weibull" with one known '
            'shape, as in fixed={"shape": 2}.'
        )
    fixed = options.fixed or {}
    if set(fixed) != set(required_names):
        raise ModelError(
            "With no failures, only the scale can be bounded, so fixed= must give exactly these "
            f'values: {format_items(required_names) or "none"}. An example is fixed={{"shape": 2}}.'
        )
    shape = math.exp(parse_fixed_value("shape", fixed.get("shape", 1), LOG_LINK))
    coefficients = [parse_fixed_value(name, fixed[name], IDENTITY_LINK) for name in term_names]
    return _KnownEffects(shape, np.array(coefficients))
