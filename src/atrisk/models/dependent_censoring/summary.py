"""The estimated dependence between event and dropout, in the summary and the report."""

from dataclasses import dataclass
from typing import ClassVar

from atrisk.inference.dependence import DependenceSummary, format_independence_test
from atrisk.inference.parameters import ParameterRole, Parameters, format_estimates
from atrisk.models.parametric.families import RegressionFamily
from atrisk.prediction.predictor import Predictor

DROPOUT_PREFIX = "dropout:"  # begins the name of each parameter of the time to dropout


@dataclass(frozen=True, eq=False, kw_only=True)
class DependentCensoringSummary(DependenceSummary):
    """The fitted copula between each row's event time and dropout time."""

    dropout_description: str  # the counts of dropouts and of independently censored rows
    dropout_family: RegressionFamily
    is_tau_fixed: bool

    saved_kind: ClassVar[str | None] = "censoring_summary"
    is_within_clusters: ClassVar[bool] = False
    truncation_unit_label: ClassVar[str] = "each row's follow-up and"

    def displays_parameter(self, name: str) -> bool:
        """Return whether `name` is a dropout parameter, which this summary's own table shows."""
        return name.startswith(DROPOUT_PREFIX)

    def describe_dependence(self, predictor: Predictor) -> str:
        """Return the report's text on the dropout model and its dependence with the event time."""
        return (
            f"The time to dropout is modelled jointly with the event time: {self.title}. "
            "Each row contributes the probability that its follow-up ended when and how it did."
        )

    def build_summary_sections(self, parameters: Parameters) -> list[list[str]]:
        """Return two lists of text lines: the dropout model's `parameters`, and Kendall's tau."""
        ancillary = parameters.tabulate_estimates(ParameterRole.ANCILLARY)
        estimates = ancillary.loc[[self.displays_parameter(name) for name in ancillary.index]]
        dropout_table = format_estimates(
            "Dropout", estimates.rename(lambda name: name.removeprefix(DROPOUT_PREFIX))
        )
        dependence = self.estimates_with_intervals.iloc[0]
        prefix = "Kendall's tau between event and dropout is"
        if self.is_tau_fixed:
            return [dropout_table, [f"{prefix} held at {dependence.tau:.3f}"]]
        interval = f"{dependence.tau_low:.3f} to {dependence.tau_high:.3f}"
        lines = [f"{prefix} {dependence.tau:.3f}, 95% interval {interval}"]
        if dependence.at_boundary:
            lines.append("At the boundary: dependence is absent, or negative.")
        lines += format_independence_test(self.independence_test)
        lines.append(
            "The estimate of tau depends on the two families. sensitivity() shows what it changes."
        )
        return [dropout_table, lines]
