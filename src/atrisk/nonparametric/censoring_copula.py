"""The assumed copula between event and dropout times, from which curves are estimated."""

from typing import NamedTuple

import numpy as np

from atrisk.copulas.stirling_kernel import StirlingKernel
from atrisk.core.records import Records
from atrisk.errors import ModelError, get_choice
from atrisk.nonparametric.censoring_families import CENSORING_COPULA_FAMILIES, convert_tau_to_theta
from atrisk.nonparametric.copula_graphic import CopulaGraphic
from atrisk.nonparametric.weighted_records import WeightedRecords
from atrisk.numerics.tied_times import TIE_TOLERANCE


class CensoringCopula(NamedTuple):
    """The assumed dependence between event and dropout times."""

    family: type[StirlingKernel]
    tau: float
    theta: float

    @staticmethod
    def from_options(family_name: str | None, tau: float | None) -> CensoringCopula:
        """Return the copula of `family_name` (by default Frank) with Kendall's `tau`.

        Raises:
            ModelError: If `family_name` is unknown, or `tau` is missing or out of range.
        """
        if tau is None:
            raise ModelError(
                "The dependence between event and dropout times is not identifiable without a "
                "parametric model. Give Kendall's tau, as in tau=0.3."
            )
        family = get_choice(
            "censoring_copula",
            "frank" if family_name is None else family_name,
            CENSORING_COPULA_FAMILIES,
        )
        return CensoringCopula(family, tau, convert_tau_to_theta(family, tau))

    def build_step_function(
        self, weighted_records: WeightedRecords, dropout_mask: np.ndarray, start_time: float
    ) -> CopulaGraphic:
        """Return the copula-graphic curve of `weighted_records`; `dropout_mask` marks dropouts.

        If `start_time` is positive, follow-up before it is excluded.
        """
        if start_time:
            ends_after_start = weighted_records.records.lower > start_time * (1 + TIE_TOLERANCE)
            weighted_records = weighted_records.select_rows(ends_after_start)
            dropout_mask = dropout_mask[ends_after_start]
            lower, upper, entry = weighted_records.records
            weighted_records = weighted_records._replace(
                records=Records(lower, upper, np.maximum(entry, start_time))
            )
        return CopulaGraphic(
            weighted_records.records,
            weighted_records.weights,
            dropout_mask,
            self.family,
            self.theta,
            weighted_records.units,
        )

    def format_summary_line(self) -> str:
        """Return the summary line that reports the copula."""
        return f"A {self.family.__name__} copula joins event and dropout, with tau {self.tau:g}"
