"""A fitted Cox model with crossed or nested random intercepts, without its data."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from atrisk.data.covariates import Covariates
from atrisk.data.groupings import encode_grouping
from atrisk.errors import ModelError
from atrisk.models.cox.predictor import CoxPredictor
from atrisk.models.cox.simulation import invert_cumhaz
from atrisk.prediction.predictor import Predictor


@dataclass(frozen=True, eq=False, kw_only=True)
class MixedCoxPredictor(CoxPredictor):
    """A Cox model whose frailty is the product of several factors' lognormal frailties.

    Attributes:
        groupings: For each factor, the cluster columns whose combinations are its levels.
        variances: The variance of each factor's random intercepts.
    """

    groupings: list[list[str]]
    variances: np.ndarray

    saved_kind: ClassVar[str | None] = "mixed_cox"

    def contains_baseline(self, other: Predictor, varying_parameters: Collection[str]) -> bool:
        return type(other) in (CoxPredictor, MixedCoxPredictor)

    def describe_clusters(self) -> str:
        return " or ".join(" within ".join(columns[::-1]) for columns in self.groupings)

    @np.errstate(over="ignore", divide="ignore")
    def sample_event_times(
        self,
        rng: np.random.Generator,
        covariates: Covariates,
        clusters: list[np.ndarray],
        given: np.ndarray,
        draws: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        if given.any():
            raise ModelError(
                "Survival to given= would select the levels of several random intercepts at once, "
                "which cannot be simulated. Leave out given=."
            )
        codes_by_column = dict(zip(self.cluster_columns, clusters, strict=True))
        event_cumhaz = rng.exponential(size=(covariates.row_count, draws))
        for columns, variance in zip(self.groupings, self.variances, strict=True):
            level_codes = encode_grouping(codes_by_column, columns)
            frailties = rng.lognormal(0, np.sqrt(variance), (level_codes.max() + 1, draws))
            event_cumhaz /= frailties[level_codes]
        batches = self._build_curve_estimator(covariates, given).iterate_batches(elements_per_row=1)
        return invert_cumhaz(batches, event_cumhaz), self._get_end_times(covariates)
