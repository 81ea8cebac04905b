"""The attributes of a fitted regression, and the access to its training data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from atrisk.core.result import ResultBase
from atrisk.data.summary import DataSummary
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ModelError
from atrisk.inference.dependence import DependenceSummary
from atrisk.inference.parameters import Parameters
from atrisk.inference.profiled_estimates import ProfiledEstimates
from atrisk.inference.smooth_terms import SmoothTerm
from atrisk.inference.training_state import TrainingState
from atrisk.prediction.methods import PredictionMixin


@dataclass(frozen=True, eq=False, repr=False)
class FitState(PredictionMixin, ResultBase):
    """The base class of `Fit` that holds its attributes, which `Fit` documents."""

    formula: str
    loglik: float
    census: DataSummary
    parameters: Parameters
    robust: bool
    dependence_summary: DependenceSummary | None
    notes: Sequence[str]
    training_state: TrainingState | None
    _criteria: tuple[float, float] | None = None  # AIC and BIC, under sampling weights
    # The infinite or penalised coefficients, whose Wald intervals and tests are invalid.
    profiled_estimates: ProfiledEstimates = field(
        default_factory=lambda: ProfiledEstimates(frozenset()), kw_only=True
    )
    smooth_terms: Mapping[str, SmoothTerm] = field(default_factory=dict, kw_only=True)
    # In a loaded model with robust standard errors, a factor of the model-based covariance.
    _saved_independence_factor: np.ndarray | None = field(default=None, kw_only=True)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.dependence_summary is not None and not self.has_rows:
            # Cache the confidence intervals: they need the partitions, which are not pickled.
            _ = self.dependence_summary.estimates_with_intervals
        return super().__reduce__()

    @property
    def has_rows(self) -> bool:
        """Whether the fitted rows are in memory. False for a saved model or partitioned data."""
        return self.training_state is not None and not self.training_state.dataset.is_partitioned

    def get_training_state(self) -> TrainingState:
        """Return the data and optimisation state of the fit.

        Raises:
            ModelError: If the model was loaded from a file.
        """
        if self.training_state is None:
            raise ModelError(
                "That needs the fitted rows, and a saved model has none. Fit it again."
            )
        return self.training_state

    def get_dataset(self) -> SurvivalDataset:
        """Return the dataset to which the model was fitted.

        Raises:
            ModelError: If the model was loaded from a file or fitted to partitioned data.
        """
        dataset = self.get_training_state().dataset
        if dataset.is_partitioned:
            raise ModelError(
                "This needs the rows in memory, and the fit was to data in partitions. Fit a "
                "sample of them as a pandas frame."
            )
        return dataset

    def _find_dataset(self, is_required: bool) -> SurvivalDataset | None:
        return self.get_dataset() if self.has_rows else super()._find_dataset(is_required)
