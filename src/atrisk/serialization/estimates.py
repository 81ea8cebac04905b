"""The saved forms of what a summary shows: the data counts, the parameters and the dependence."""

from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from atrisk.core.hypothesis_tests import HypothesisTest
from atrisk.core.links import IDENTITY_LINK, LOG_LINK, LOGIT_LINK, Link
from atrisk.data.response import SamplingColumns
from atrisk.data.summary import RECORD_TYPES, DataSummary
from atrisk.inference.dependence import DependenceSummary
from atrisk.inference.parameters import ParameterRole, Parameters
from atrisk.inference.profiled_estimates import SAVED_LEVEL, ProfiledEstimates
from atrisk.inference.training_state import TrainingState
from atrisk.serialization.codec import CustomMargins, SavedObject, SavedStruct
from atrisk.serialization.fields import (
    FloatMatrix,
    FloatVector,
    find_builtin_name,
    validate_lengths,
)

type LinkName = Literal["identity", "log", "logit"]
type RoleName = Literal["baseline", "effect", "ancillary", "dependence"]

LINKS: dict[LinkName, Link] = {"identity": IDENTITY_LINK, "log": LOG_LINK, "logit": LOGIT_LINK}
_ROLES: dict[RoleName, ParameterRole] = {
    "baseline": ParameterRole.BASELINE,
    "effect": ParameterRole.EFFECT,
    "ancillary": ParameterRole.ANCILLARY,
    "dependence": ParameterRole.DEPENDENCE,
}


class SavedDataSummary(SavedStruct, frozen=True):
    """The counts of the training rows, and the columns that describe how they were sampled."""

    record_counts: dict[str, int]  # by record type
    dropped_row_count: int
    missing_counts: list[tuple[str, int]]  # by column; a list, so that sorting keys keeps its order
    total_weight: float
    event_weight: float
    cluster_count: int
    entry: str | None
    right_truncation: str | None
    weights: str | None
    weight_type: Literal["sampling", "frequency"] | None
    notes: list[str]
    background_hazard: str | None = None

    def __post_init__(self) -> None:
        if self.record_counts.keys() != set(RECORD_TYPES):
            raise ValueError(f"`record_counts` must have the keys {RECORD_TYPES}")

    @classmethod
    def from_object(cls, summary: DataSummary) -> Self:
        return cls(
            record_counts=summary.records,
            dropped_row_count=summary.dropped_count,
            missing_counts=list(summary.missing_counts.items()),
            total_weight=float(summary.total_weight),
            event_weight=float(summary.event_weight),
            cluster_count=summary.cluster_count,
            entry=summary.sampling_columns.entry,
            right_truncation=summary.sampling_columns.right_truncation,
            weights=summary.sampling_columns.weights,
            weight_type=summary.weight_type,
            notes=list(summary.notes),
            background_hazard=summary.sampling_columns.background_hazard,
        )

    def to_object(self) -> DataSummary:
        return DataSummary(
            records={record_type: self.record_counts[record_type] for record_type in RECORD_TYPES},
            dropped_count=self.dropped_row_count,
            missing_counts=dict(self.missing_counts),
            total_weight=self.total_weight,
            event_weight=self.event_weight,
            cluster_count=self.cluster_count,
            sampling_columns=SamplingColumns(
                entry=self.entry,
                right_truncation=self.right_truncation,
                weights=self.weights,
                background_hazard=self.background_hazard,
            ),
            notes=self.notes,
            weight_type=self.weight_type,
        )


class SavedParameters(SavedStruct, frozen=True):
    """The estimates on their link scales, and a factor R of their covariance R @ R.T."""

    names: list[str]
    roles: list[RoleName]
    links: list[LinkName]
    values: FloatVector
    covariance_factor: FloatMatrix
    conditional_errors: bool  # whether standard errors omit the last column of R
    fixed_names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        validate_lengths(
            len(self.names),
            roles=self.roles,
            links=self.links,
            values=self.values,
            covariance_factor=self.covariance_factor,
        )

    @classmethod
    def from_object(cls, parameters: Parameters) -> Self:
        return cls(
            names=parameters.names,
            roles=[find_builtin_name("role", role, _ROLES) for role in parameters.roles],
            links=[find_builtin_name("link", link, LINKS) for link in parameters.links],
            values=np.asarray(parameters.values),
            covariance_factor=np.asarray(parameters.covariance_factor),
            conditional_errors=parameters.reports_conditional_errors,
            fixed_names=parameters.fixed_names,
        )

    def to_object(self) -> Parameters:
        return Parameters(
            names=self.names,
            roles=[_ROLES[role] for role in self.roles],
            links=[LINKS[link] for link in self.links],
            values=self.values,
            covariance_factor=self.covariance_factor,
            reports_conditional_errors=self.conditional_errors,
            fixed_names=self.fixed_names,
        )


class SavedProfile(SavedStruct, frozen=True):
    """The 95% profile likelihood interval and the likelihood-ratio test of one coefficient."""

    index: int  # in the parameters
    lower: float
    upper: float
    signed_root: float


class SavedProfiledEstimates(SavedStruct, frozen=True):
    """The intervals and tests of infinite or penalised coefficients, which need the fitted rows."""

    is_penalised: bool = False
    profiles: tuple[SavedProfile, ...] = ()

    @classmethod
    def from_object(cls, estimates: ProfiledEstimates, state: TrainingState | None) -> Self:
        profiles = []
        for index in sorted(estimates.indices):
            lower, upper = estimates.get_interval(state, index, SAVED_LEVEL).tolist()
            signed_root = estimates.get_signed_root(state, index)
            profiles.append(
                SavedProfile(index=index, lower=lower, upper=upper, signed_root=signed_root)
            )
        return cls(is_penalised=estimates.is_penalised, profiles=tuple(profiles))

    def to_object(self) -> ProfiledEstimates:
        return ProfiledEstimates(
            frozenset(profile.index for profile in self.profiles),
            self.is_penalised,
            intervals={
                (profile.index, SAVED_LEVEL): np.array([profile.lower, profile.upper])
                for profile in self.profiles
            },
            signed_roots={profile.index: profile.signed_root for profile in self.profiles},
        )


class SavedTest(SavedStruct, frozen=True):
    """The result of a hypothesis test."""

    name: str
    statistic: float
    df: int
    p_value: float

    @classmethod
    def from_object(cls, test: HypothesisTest) -> Self:
        return cls(
            name=test.name, statistic=float(test.statistic), df=test.df, p_value=float(test.p_value)
        )

    def to_object(self) -> HypothesisTest:
        return HypothesisTest(
            name=self.name, statistic=self.statistic, df=self.df, p_value=self.p_value
        )


class SavedColumn(SavedStruct, frozen=True):
    """A numeric column of a table."""

    name: str
    values: FloatVector


class SavedDependenceSummary(SavedObject, frozen=True):
    """The serialised fields common to all summaries of a fitted copula or random effect."""

    title: str
    levels: list[str]
    estimates: list[SavedColumn]  # with their confidence intervals, by level
    at_boundary: list[bool]  # by level
    test: SavedTest  # against independence
    null_on_boundary: bool

    def __post_init__(self) -> None:
        validate_lengths(len(self.levels), at_boundary=self.at_boundary)
        validate_lengths(
            len(self.levels), **{column.name: column.values for column in self.estimates}
        )

    def to_object(self, custom_margins: CustomMargins) -> DependenceSummary:
        raise NotImplementedError

    @classmethod
    def _from_summary(cls, summary: DependenceSummary, **subclass_fields: Any) -> Self:
        """Serialise the dependence `summary`, adding the subclass's own `subclass_fields`."""
        return cls(
            title=summary.title,
            levels=summary.estimates_with_intervals.index.tolist(),
            estimates=[
                SavedColumn(name=str(name), values=column.to_numpy(float))
                for name, column in summary.estimates_with_intervals.drop(
                    columns="at_boundary"
                ).items()
            ],
            at_boundary=summary.estimates_with_intervals["at_boundary"].tolist(),
            test=SavedTest.from_object(summary.independence_test),
            null_on_boundary=summary.is_null_on_boundary,
            **subclass_fields,
        )

    def _build_estimates_table(self) -> pd.DataFrame:
        """Return the table of dependence estimates, with a row for each cluster level."""
        columns = {column.name: column.values for column in self.estimates}
        table = pd.DataFrame(columns, index=pd.Index(self.levels, name="level"))
        return table.assign(at_boundary=self.at_boundary)
