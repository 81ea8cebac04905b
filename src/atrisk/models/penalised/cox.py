"""The Cox model in the coordinates of a penalised fit."""

import copy

import numpy as np
import pandas as pd

from atrisk.core.lazy import LazyValue
from atrisk.core.links import IDENTITY_LINK
from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.data.sampling_units import SamplingUnits
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.inference.parameters import ParameterRole, Parameters
from atrisk.models.cox.baseline import Baseline
from atrisk.models.cox.baseline_estimation import estimate_baseline, summarise_follow_up
from atrisk.models.cox.estimation import tabulate_contributions
from atrisk.models.cox.partial_likelihood import PartialLikelihood
from atrisk.models.cox.predictor import CoxPredictor
from atrisk.models.cox.spec import CoxSpec
from atrisk.models.penalised.model import ColumnScaling, PenalisedModel, fit_unpenalised_columns
from atrisk.models.penalised.spec import PenalisedSpec
from atrisk.regression.spec import FitOptions


class WidePartialLikelihood(PartialLikelihood):
    """A partial likelihood that implements `WideLikelihood`."""

    def compute_linear_predictor(self, coefficients: np.ndarray) -> np.ndarray:
        indices = np.flatnonzero(coefficients)
        if 4 * len(indices) > len(coefficients):
            return super().compute_linear_predictor(coefficients)
        linear_predictor: np.ndarray = coefficients[indices] @ self.design_matrix[indices]
        return linear_predictor if self.offset is None else linear_predictor + self.offset

    def compute_first_order(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log partial likelihood and its gradient at the coefficients `x`."""
        linear_predictor = self.compute_linear_predictor(x)
        sums = self.compute_risk_set_sums(linear_predictor)
        observed_events = self.weights * self.is_event
        log_denominator = self.event_totals @ self.compute_log_denominators(sums)
        gradient = self.design_matrix @ (observed_events - self.compute_expected_events(sums))
        return float(observed_events @ linear_predictor - log_denominator), gradient

    def compute_information(self, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Return the information at `x` of the coefficients `indices`. The others must be 0."""
        restricted_likelihood = copy.copy(self)
        if len(indices) < len(x):
            restricted_likelihood.design_matrix = self.design_matrix[indices]
        return -restricted_likelihood(x[indices]).hessian


class PenalisedCoxModel(PenalisedModel):
    """The model `spec` of `dataset`, with a penalty on the columns that `is_penalised` marks."""

    likelihood: WidePartialLikelihood

    def __init__(self, spec: CoxSpec, dataset: SurvivalDataset, is_penalised: np.ndarray) -> None:
        self._ties = spec.ties
        self.dataset = dataset
        self.scaling = ColumnScaling.from_dataset(dataset)
        self.is_penalised = is_penalised
        self.likelihood = self.build_likelihood(dataset)
        coefficients = np.zeros(len(is_penalised))
        if not is_penalised.all():
            coefficients[~is_penalised] = fit_unpenalised_columns(spec, dataset, is_penalised).coef
        self.start = coefficients * self.scaling.scales

    def build_likelihood(self, dataset: SurvivalDataset) -> WidePartialLikelihood:
        return WidePartialLikelihood(dataset, self.scaling.standardise_columns(dataset), self._ties)

    def compute_unit_scores(self, x: np.ndarray) -> np.ndarray:
        units = SamplingUnits.from_dataset(self.dataset)
        return units.sum_by_unit(self.likelihood.compute_row_scores(x))

    def tabulate_contributions(self, x: np.ndarray) -> pd.DataFrame:
        return tabulate_contributions(self.dataset, self.likelihood, x)

    def build_estimates(
        self, x: np.ndarray, covariance_factor: np.ndarray | None, robust: bool = False
    ) -> tuple[CoxPredictor, Parameters]:
        dataset = self.dataset
        coefficients = x / self.scaling.scales
        if covariance_factor is None:
            factor = np.full((len(x), 1), np.nan)
            baseline = LazyValue(lambda: self._estimate_baseline_without_gradient(x))
        else:
            factor = covariance_factor / self.scaling.scales[:, None]
            jackknife = None
            if robust:  # the later columns of `factor` count as units without rows
                units = SamplingUnits.from_dataset(dataset)._replace(unit_count=factor.shape[1])
                jackknife = units, factor
            design = self.scaling.build_design()
            baseline = LazyValue(
                lambda: estimate_baseline(dataset, self.likelihood, x, design, jackknife)
            )
            factor = np.linalg.qr(factor.T, mode="r").T  # without a column for each unit
        predictor = CoxPredictor(
            self._ties,
            coefficients,
            factor,
            baseline,
            get_follow_up=LazyValue(lambda: summarise_follow_up(dataset)),
        )
        names = list(dataset.covariates.matrices[MAIN_MATRIX_NAME].columns)
        roles = [ParameterRole.EFFECT] * len(x)
        return predictor, Parameters(names, roles, [IDENTITY_LINK] * len(x), coefficients, factor)

    def _estimate_baseline_without_gradient(self, x: np.ndarray) -> Baseline:
        """Return the baseline hazard at `x`, with zeros for the gradient that only errors need."""
        likelihood = copy.copy(self.likelihood)
        likelihood.design_matrix = (x @ likelihood.design_matrix)[None]
        design = ColumnScaling(np.zeros(1), np.ones(1)).build_design()
        baseline = estimate_baseline(self.dataset, likelihood, np.ones(1), design)
        zero_gradient = np.zeros((len(baseline.increments.time), len(x)))
        return baseline._replace(
            increments=baseline.increments._replace(negative_gradient=zero_gradient),
            covariate_means=self.scaling.means,
        )


class PenalisedCoxSpec(PenalisedSpec, CoxSpec):
    """A Cox model with `penalty=` or smooth terms."""

    def __init__(self, options: FitOptions) -> None:
        super().__init__(options)
        self._unpenalised_spec = CoxSpec(options)

    def build_model(self, dataset: SurvivalDataset, is_penalised: np.ndarray) -> PenalisedModel:
        return PenalisedCoxModel(self._unpenalised_spec, dataset, is_penalised)
