"""The role and visit of each column of a study."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from atrisk.causal.data.history import PRE_STUDY_PREFIX
from atrisk.causal.data.lags import parse_lag, quote_lags
from atrisk.errors import ModelError, format_items

type ColumnNames = str | Sequence[str | None] | None


@dataclass(frozen=True)
class Visit:
    """One visit of a study, with the names of the columns recorded at it or in the next interval.

    For long data, `aliases` maps each original column name to this visit's wide column, and
    `recorded_time` is the value in the time column, whose name is `time_name`.
    """

    number: int
    covariates: tuple[str, ...] = ()
    treatment: str | None = None
    censoring: str | None = None
    competing: str | None = None
    outcome: str | None = None
    aliases: Mapping[str, str] = field(default_factory=dict)
    recorded_time: float | None = None
    time_name: str = "visit"

    @property
    def time(self) -> float:
        """The recorded time for long data, and the visit number for wide data."""
        return self.number if self.recorded_time is None else self.recorded_time

    @property
    def label(self) -> str:
        """The visit's name in messages, such as "visit 2" or "month 6"."""
        return f"{self.time_name} {self.time:.10g}"

    @property
    def columns(self) -> list[str]:
        """The names of the visit's columns, in time order."""
        optional_columns = (self.treatment, self.censoring, self.competing, self.outcome)
        return [*self.covariates, *filter(None, optional_columns)]

    def expand_template(self, template: str) -> str:
        """Return the rule or formula `template` with {t} replaced by the visit number.

        Each call of `lag` becomes a quoted column name.
        """
        return quote_lags(template.replace("{t}", str(self.number)))


@dataclass(frozen=True)
class Layout:
    """The baseline columns and visits of a study, and whether its outcome is an event time."""

    baseline: tuple[str, ...]
    visits: tuple[Visit, ...]
    is_survival: bool
    end_time: float | None = None  # of the last interval; None for wide data

    def __post_init__(self) -> None:
        if duplicates := [name for name, count in Counter(self.columns).items() if count > 1]:
            raise ModelError(
                f"The study lists {format_items(duplicates)} more than once. List each column at "
                "the visit where it is first measured; every later model can use it."
            )

    @property
    def columns(self) -> list[str]:
        """The names of all columns, in time order."""
        return [*self.baseline, *(name for visit in self.visits for name in visit.columns)]

    @property
    def visit_count(self) -> int:
        """The number of distinct visits. In long data, `visits` can list a visit twice."""
        return self.visits[-1].number + 1

    @property
    def interval_ends(self) -> list[float]:
        """The time at which the interval after each visit ends."""
        times = list({visit.number: visit.time for visit in self.visits}.values())
        return [*times[1:], self.visit_count if self.end_time is None else self.end_time]

    def is_repeated_visit(self, step: int) -> bool:
        """Return whether entry `step` of `visits` has the same visit number as the previous one."""
        return step > 0 and self.visits[step].number == self.visits[step - 1].number

    @cached_property
    def _long_format_sources(self) -> dict[str, tuple[str, Visit]]:
        """The original name and the visit of each wide column that was made from long data."""
        return {
            name: (alias, visit)
            for visit in reversed(self.visits)
            for alias, name in visit.aliases.items()
            if name in visit.columns
        }

    def get_source_name(self, name: str) -> str:
        """Return the name that the original data has for the study's column `name`."""
        return self._long_format_sources[name][0] if name in self._long_format_sources else name

    def describe_column(self, name: str) -> str:
        """Return the study's column `name` as a message shows it, such as "'L' at month 6"."""
        if name not in self._long_format_sources:
            return repr(name)
        alias, visit = self._long_format_sources[name]
        return f"{alias!r} at {visit.label}"

    @cached_property
    def repeated_columns(self) -> list[dict[int, str]]:
        """The column names by visit number of each time-varying covariate, then of the treatment.

        Wide columns are matched by their names without digits, or else by their order in a visit.
        """
        visits_with_covariates = [visit for visit in self.visits if visit.covariates]
        name_stems_by_visit = [
            [
                self.get_source_name(name) if visit.aliases else re.sub(r"\d+", "", name)
                for name in visit.covariates
            ]
            for visit in visits_with_covariates
        ]
        matches_by_position = len(set(map(len, name_stems_by_visit))) == 1 and not set(
            name_stems_by_visit[0]
        ) & set(name_stems_by_visit[-1])
        columns_by_covariate: dict[object, dict[int, str]] = {}
        for visit, name_stems in zip(visits_with_covariates, name_stems_by_visit, strict=True):
            for index, (name, name_stem) in enumerate(
                zip(visit.covariates, name_stems, strict=True)
            ):
                covariate_key = (
                    index
                    if matches_by_position
                    else (name_stem, name_stems[:index].count(name_stem))
                )
                columns_by_covariate.setdefault(covariate_key, {})[visit.number] = name
        treatment_columns = {
            visit.number: visit.treatment for visit in self.visits if visit.treatment
        }
        return [*columns_by_covariate.values(), treatment_columns]

    def resolve_column(
        self, name: str, visit: Visit, past_columns: Sequence[str], error_prefix: str
    ) -> str:
        """Return the one of `past_columns` that `name` denotes in a rule or formula at `visit`.

        Raise `ModelError`, starting with `error_prefix`, if there is none.
        """
        if lag := parse_lag(name):
            name = self._resolve_lag(*lag, visit, error_prefix)
            if name.startswith(PRE_STUDY_PREFIX):
                return name
        else:
            name = visit.aliases.get(name, name)
        if name in past_columns:
            return name
        if name in self.columns:
            reason = "which is not part of the history at that point"
        elif name == visit.time_name:
            reason = "the time column. Write {t} for the visit's number, counted from 0"
        else:
            reason = "which is not a column of the study"
        available_names = dict.fromkeys(map(self.get_source_name, reversed(past_columns)))
        raise ModelError(
            f"{error_prefix} at {visit.label} uses {self.get_source_name(name)!r}, {reason}. It "
            "can use only earlier covariates and treatments: "
            f"{format_items(available_names) or 'there are none'}."
        )

    def _resolve_lag(self, name: str, lag: int, visit: Visit, error_prefix: str) -> str:
        """Return the column that holds the value of `name` from `lag` visits before `visit`.

        Before its first record, a treatment is 0 and a covariate has its first value. Raise
        `ModelError`, starting with `error_prefix`, if `name` is neither.
        """
        column = visit.aliases.get(name, name)
        if column in self.baseline:
            return column
        for columns_by_visit in self.repeated_columns:
            visit_numbers = [
                visit_number
                for visit_number, visit_column in columns_by_visit.items()
                if visit_column == column
            ]
            if not visit_numbers:
                continue
            lagged_visit_number = (
                visit.number if name in visit.aliases else visit_numbers[0]
            ) - lag
            recorded_columns = [
                columns_by_visit[visit_number]
                for visit_number in columns_by_visit
                if visit_number <= lagged_visit_number
            ]
            if recorded_columns:
                return recorded_columns[-1]
            pre_study_prefix = (
                PRE_STUDY_PREFIX if columns_by_visit is self.repeated_columns[-1] else ""
            )
            return pre_study_prefix + next(iter(columns_by_visit.values()))
        raise ModelError(
            f"{error_prefix} at {visit.label} takes a lag of {name!r}, which is not a covariate or "
            "treatment of the study. In wide data, name the visit's column, as in lag(A{t})."
        )


def add_time_column(table: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """Insert a "time" column after "visit" if `layout` is that of long data, and return `table`."""
    if layout.end_time is not None and "visit" in table:
        times = {visit.number: visit.time for visit in layout.visits}
        table.insert(list(table).index("visit") + 1, "time", table["visit"].map(times))
    return table


def parse_column_names(option_name: str, names: Any) -> list[Any]:
    """Return the argument `names` as a list of column names, with None for empty entries.

    Raise `ModelError` naming the parameter `option_name` if an entry is not a string or None.
    """
    if names is None:
        return []
    if isinstance(names, str):
        return [names]
    entries = list(names) if isinstance(names, Iterable) else [names]
    if not all(isinstance(name, str | None) for name in entries):
        raise ModelError(f"{option_name} must be a column name or a list of them, not {names!r}.")
    return [name or None for name in entries]


def build_wide_layout(
    baseline: ColumnNames,
    covariates: Sequence[ColumnNames] | None,
    treatment: ColumnNames,
    censoring: ColumnNames,
    competing: ColumnNames,
    outcome: ColumnNames,
) -> Layout:
    """Validate the column arguments of `Study`, and return the layout that they describe."""
    is_survival = not isinstance(outcome, str)
    covariates = () if covariates is None else covariates
    treatment_columns = parse_column_names("treatment", treatment)
    # Reading a flat list as one name per visit would put confounders after a baseline treatment.
    is_flat_covariate_list = any(isinstance(entry, str) for entry in covariates)
    if is_flat_covariate_list and len(covariates) != len(set(treatment_columns) - {None}):
        raise ModelError('covariates takes a list for each visit, as in [["L0", "M0"], ["L1"]].')
    columns_by_role = {
        "covariates": [
            parse_column_names("Each entry of covariates", names) for names in covariates
        ],
        "treatment": treatment_columns,
        "censoring": parse_column_names("censoring", censoring),
        "competing": parse_column_names("competing", competing),
        "outcome": parse_column_names("outcome", outcome),
    }
    outcome_columns = columns_by_role["outcome"]
    if not any(treatment_columns) or not outcome_columns or not all(outcome_columns):
        raise ModelError("A study needs a treatment and an outcome. Name their columns.")
    if columns_by_role["competing"] and not is_survival:
        raise ModelError("Competing risks need a survival outcome: give outcome as a list.")
    visit_count = max(map(len, columns_by_role.values()))
    if len(set(treatment_columns)) == 1:  # treatment at baseline only
        columns_by_role["treatment"] = treatment_columns[:1] + [None] * (visit_count - 1)
    if not is_survival:
        columns_by_role["outcome"] = [None] * (visit_count - 1) + outcome_columns
    for role, role_columns in columns_by_role.items():
        if len(role_columns) not in (0, visit_count):
            longest_role = max(
                columns_by_role, key=lambda role_name: len(columns_by_role[role_name])
            )
            raise ModelError(
                f"{longest_role} has {visit_count} entries but {role} has {len(role_columns)}. "
                "Give one for each visit, with None where there is none."
            )
    padded_role_columns = (
        role_columns or [None] * visit_count for role_columns in columns_by_role.values()
    )
    visits = tuple(
        Visit(visit_number, tuple(filter(None, visit_covariates or ())), *other_columns)
        for visit_number, (visit_covariates, *other_columns) in enumerate(
            zip(*padded_role_columns, strict=True)
        )
    )
    baseline_columns = tuple(filter(None, parse_column_names("baseline", baseline)))
    return Layout(baseline_columns, visits, is_survival)
