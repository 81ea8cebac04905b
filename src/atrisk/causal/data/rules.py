"""The treatment rule of one regime at one visit."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from atrisk.causal.data.history import History
from atrisk.causal.data.study import Study
from atrisk.causal.numerics.arrays import Array
from atrisk.errors import DataError, ModelError, format_items
from atrisk.formula import allowlist
from atrisk.formula.scope import Scope

# A treatment value, a label or expression, or a function of the history and optionally the visit.
type RuleDefinition = (
    float | str | Callable[[pd.DataFrame], ArrayLike] | Callable[[pd.DataFrame, int], ArrayLike]
)


class AbsentLevelError(DataError):
    """A rule assigns a treatment level that occurs at other visits but not at the rule's visit."""


class Rule:
    """A regime's treatment decision at one visit: a value, expression or function of the history.

    `is_modified_policy` is true if it reads the treatment that would otherwise be given then.
    """

    def __init__(self, definition: Any, study: Study, step: int, regime_name: str) -> None:
        self._definition = definition
        self._study = study
        self._visit = study.layout.visits[step]
        self._regime_title = f"Regime {regime_name!r}"
        self.treatment = study.history.variables[str(self._visit.treatment)]
        levels = self.treatment.levels
        past_columns = study.get_history_columns(step)
        self._source_columns: dict[str, str] = {}  # the study's columns, by the rule's names
        self._expression: tuple[Scope, str] | None = None
        if callable(definition):
            # A function receives the current treatment only if that is a dose.
            visible_columns = past_columns if levels is None else past_columns[:-1]
            aliases = {
                alias: name
                for alias, name in self._visit.aliases.items()
                if name in visible_columns
            }
            self._source_columns = {name: name for name in visible_columns} | aliases
        elif (
            isinstance(definition, str) and definition not in study.treatment_series.observed_levels
        ):
            scope = Scope()
            code = scope.translate_to_python(self._visit.expand_template(definition))
            allowlist.validate_syntax(scope.parse_code(code), scope)
            self._expression = scope, code
            hint = (
                "" if levels is None else f" (for a treatment of {format_items(levels.tolist())})"
            )
            self._source_columns = {
                name: study.layout.resolve_column(
                    name, self._visit, past_columns, self._regime_title + hint
                )
                for name in scope.column_names
            }
        elif np.ndim(definition) or pd.isna(definition):
            raise ModelError(
                f"{self._regime_title} needs a value, an expression or a function for "
                f"{self._visit.label}, not {type(definition).__name__}."
            )
        self.is_modified_policy = self.treatment.name in self._source_columns.values()
        if levels is None and not self.is_modified_policy:
            name = study.layout.get_source_name(self.treatment.name)
            raise ModelError(
                f"{self._regime_title} sets {name!r}, a continuous dose, to exact values, which "
                f'have probability 0. Shift it instead, as in "{name} + 1", or group the doses.'
            )

    def assign_treatment(
        self, history: History, row_count: int, replacements: Mapping[str, Any]
    ) -> Any:
        """Return the treatments that the rule assigns to the first `row_count` subjects.

        They are doses or category indices, and a scalar if the rule is constant. `replacements`
        maps column names to values that override those in `history`.
        """
        columns = {
            name: history.decode_column(source, row_count, replacements)
            for name, source in self._source_columns.items()
        }
        treatments = self._definition
        if self._expression:
            scope, code = self._expression
            variables = {scope.get_or_assign_slot(name): column for name, column in columns.items()}
            treatments = scope.evaluate_tree(scope.parse_code(code), variables)
        elif callable(self._definition):
            treatments = self._call_in_source_order(pd.DataFrame(columns, index=range(row_count)))
        if np.shape(treatments) not in ((), (row_count,)):
            raise ModelError(
                f"{self._regime_title} gives an array of shape {np.shape(treatments)} for the "
                f"{row_count} people at risk at {self._visit.label}. "
                "Return one treatment for each row."
            )
        encoded_treatments = self._encode_treatments(np.atleast_1d(np.asarray(treatments)))
        return encoded_treatments if np.ndim(treatments) else encoded_treatments[0]

    def _call_in_source_order(self, history_frame: pd.DataFrame) -> Any:
        """Call the rule's function on `history_frame` in the original data's row order.

        `history_frame` is sorted by follow-up, but the function may also read the original data.
        The returned treatments are in the order of `history_frame`.
        """
        source_order = self._study.compute_source_order(len(history_frame))
        treatments = self._call_function(history_frame.iloc[source_order].reset_index(drop=True))
        if np.shape(treatments) != source_order.shape:
            return treatments
        expected_index = pd.RangeIndex(len(source_order))
        if isinstance(treatments, pd.Series) and not treatments.index.equals(expected_index):
            raise ModelError(
                f"{self._regime_title} returns a series at {self._visit.label} whose index "
                "differs from that of its history argument. Compute from that argument, and keep "
                "its rows in order."
            )
        return np.asarray(treatments)[source_order.argsort()]

    def _call_function(self, history_frame: pd.DataFrame) -> Any:
        """Call the rule's function on `history_frame` and, if it takes one, the visit number."""
        signature = inspect.signature(self._definition, annotation_format=Format.STRING)
        required_parameter_count = sum(
            parameter.default is parameter.empty for parameter in signature.parameters.values()
        )
        arguments = (
            (history_frame, self._visit.number)
            if required_parameter_count > 1
            else (history_frame,)
        )
        try:
            return self._definition(*arguments)
        except (KeyError, AttributeError, TypeError, ValueError) as error:
            raise ModelError(
                f"{self._regime_title} failed at {self._visit.label} with {error!r}. It receives "
                "a data frame of everybody at risk, with the columns "
                f"{format_items(history_frame.columns[::-1])}."
            ) from error

    def _encode_treatments(self, treatments: Array) -> Array:
        """Validate `treatments`, and return them as doses or, if discrete, as category indices."""
        levels = self.treatment.levels
        column_description = self._study.layout.describe_column(self.treatment.name)
        if treatments.dtype.kind in "biu":
            treatments = treatments.astype(float)
        if levels is None:
            if treatments.dtype.kind != "f" or not np.isfinite(treatments).all():
                raise ModelError(
                    f"{self._regime_title} must give everybody a finite dose of "
                    f"{column_description}."
                )
            return treatments
        level_codes = levels.get_indexer(pd.Index(treatments))
        if (level_codes < 0).any():
            absent_levels = pd.unique(treatments[level_codes < 0]).tolist()
            message = (
                f"{self._regime_title} sets {column_description} to {format_items(absent_levels)}, "
                "which nobody at risk received, so nobody follows it there."
            )
            if self._study.treatment_series.observed_levels.issuperset(absent_levels):
                raise AbsentLevelError(f"{message} Choose a regime closer to practice.")
            raise DataError(
                f"{message} The observed values are {format_items(levels.tolist())}. To choose "
                'between labels, write ifelse(condition, "one", "other"); to cap a shift, pmin().'
            )
        return level_codes.astype(float)
