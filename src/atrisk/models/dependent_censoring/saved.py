"""The saved form of a `DependentCensoringSummary`."""

from typing import Self

from atrisk.models.dependent_censoring.summary import DependentCensoringSummary
from atrisk.models.parametric.saved import SavedFamily
from atrisk.serialization.codec import CustomMargins
from atrisk.serialization.estimates import SavedDependenceSummary


class SavedDependentCensoringSummary(SavedDependenceSummary, frozen=True):
    """The dependence between the event and dropout, and the distribution of dropout times."""

    dropout_description: str
    dropout_family: SavedFamily
    tau_fixed: bool

    @classmethod
    def from_object(cls, summary: DependentCensoringSummary) -> Self:
        return cls._from_summary(
            summary,
            dropout_description=summary.dropout_description,
            dropout_family=SavedFamily.from_object(summary.dropout_family),
            tau_fixed=summary.is_tau_fixed,
        )

    def to_object(self, custom_margins: CustomMargins) -> DependentCensoringSummary:
        return DependentCensoringSummary(
            title=self.title,
            estimates=self._build_estimates_table(),
            independence_test=self.test.to_object(),
            is_null_on_boundary=self.null_on_boundary,
            dropout_description=self.dropout_description,
            dropout_family=self.dropout_family.to_object(custom_margins),
            is_tau_fixed=self.tau_fixed,
        )
