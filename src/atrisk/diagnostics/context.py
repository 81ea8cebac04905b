"""The inputs and the output that every model check shares."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from atrisk.core.hypothesis_tests import HypothesisTest
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.diagnostics.base import ModelDiagnostics, RoundedRefit, RowDiagnostics
from atrisk.diagnostics.entry import find_entry_times
from atrisk.diagnostics.rounding import find_rounded_times
from atrisk.diagnostics.scores import IndependentUnits
from atrisk.errors import ModelError

_MIN_CLUSTER_COUNT = 20


class CheckThresholds(NamedTuple):
    """The options of `Fit.check`, with their defaults."""

    alpha: float = 0.05  # the significance level of the tests
    tiny: float = 1e-3  # the selection probability below which a row is flagged
    influence: float = 0.5  # the change in an estimate, in standard errors, that is flagged


class Finding(NamedTuple):
    """The outcome of one check."""

    is_flagged: bool
    message: str
    test: HypothesisTest | None = None
    details: pd.DataFrame | None = None


class CheckContext:
    """A fit with its thresholds, and cached intermediate results that several checks use.

    A check is a function of this context. It returns a `Finding`, or None if it does not apply to
    the fit, and raises ModelError if it applies but cannot be run.
    """

    def __init__(self, diagnostics: ModelDiagnostics, thresholds: CheckThresholds) -> None:
        self.diagnostics = diagnostics
        self.thresholds = thresholds
        self.fit = diagnostics.fit
        self.fit.get_training_state()  # raises for a saved model, on which no check can run

    @property
    def dataset(self) -> SurvivalDataset:
        """The fitted dataset. Access raises ModelError if the data is partitioned."""
        return self.fit.get_dataset()

    @cached_property
    def rows(self) -> RowDiagnostics:
        """The calculator of each row's residuals and scores under the original fit."""
        return self.diagnostics.build_row_diagnostics()

    @cached_property
    def entry_times(self) -> np.ndarray | None:
        """The entry time of each row's subject, or None without delayed entry."""
        return find_entry_times(self.dataset)

    @cached_property
    def rounded_times(self) -> np.ndarray | None:
        """The distinct event times, or None unless they are coarsely rounded."""
        return find_rounded_times(self.dataset)

    @cached_property
    def rounded_refit(self) -> RoundedRefit:
        """The model refitted with interval-censored times. The event times must be rounded."""
        assert self.rounded_times is not None
        return self.diagnostics.refit_for_rounded_times(self.rounded_times)

    @cached_property
    def score_test_diagnostics(self) -> RowDiagnostics:
        """The calculator of each row's scores, from a refit if the event times are rounded."""
        rows = self.rows  # raises if the model has no row diagnostics
        if self.rounded_times is None or not self.diagnostics.refits_rounded_times:
            return rows
        return self.rounded_refit.rows

    @cached_property
    def independent_units(self) -> IndependentUnits | None:
        """The rows or clusters for a robust score test, or None to use the model-based variance."""
        cluster_codes = self.dataset.cluster_codes
        weight_type = self.dataset.weight_type
        corrects_leverage = weight_type == "sampling"
        if cluster_codes is None:
            # A row with a frequency weight represents many units, so it cannot be summed as one.
            if not self.fit.robust or weight_type == "frequency":
                return None
            return IndependentUnits(np.arange(len(self.dataset)), corrects_leverage)
        if not (self.fit.robust or self.fit.dependence_summary):
            return None
        cluster_count = cluster_codes.max() + 1
        if cluster_count < _MIN_CLUSTER_COUNT:
            raise ModelError(
                f"A robust test needs {_MIN_CLUSTER_COUNT} clusters, not {cluster_count}."
            )
        return IndependentUnits(cluster_codes, corrects_leverage)
