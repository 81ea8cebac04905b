"""The `time_varying` option of a fit: the terms whose effects change with time, and how."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from atrisk.core.numeric_options import parse_nonnegative_numbers
from atrisk.errors import ModelError, format_suggestion, get_choice
from atrisk.formula.terms import Terms

type TimeVaryingOption = Mapping[str, str | Sequence[float]]
type TimeFormKind = Literal["t", "log(t)", "spline", "period"]

MAX_CUT_TIMES = 50
_NAMED_FORMS: dict[str, TimeFormKind] = {"log(t)": "log(t)", "t": "t", "spline": "spline"}
# The level in a column name such as "band[T.(50, 60]]:x". Its label can contain brackets.
_FACTOR_LEVEL_PATTERN = re.compile(r"\[.*?\](?=:|$)")


class TimeForm(NamedTuple):
    """The form of one term's effect as a function of time."""

    kind: TimeFormKind
    cut_times: tuple[float, ...] = ()  # increasing; only for the kind "period"


def parse_time_varying(time_varying: TimeVaryingOption, terms: Terms) -> dict[str, TimeForm]:
    """Return the validated form of each term in the fit option `time_varying`, by term name.

    A data column stands for its one main effect in the formula's `terms`, such as `factor(stage)`.
    """
    is_mapping = isinstance(time_varying, Mapping)
    if not (is_mapping and time_varying and all(isinstance(term, str) for term in time_varying)):
        raise ModelError(
            'time_varying maps terms to "log(t)", "t", "spline" or a list of cut times, as in '
            f'{{"treated": "log(t)"}}, not {time_varying!r}.'
        )
    forms_by_term = {}
    for name, form in time_varying.items():
        term = _resolve_term(name, terms)
        if term in forms_by_term:
            raise ModelError(f"time_varying names the term {term!r} twice. Name it once.")
        forms_by_term[term] = _parse_form(name, form)
    return forms_by_term


def _resolve_term(name: str, terms: Terms) -> str:
    """Return the only main effect in `terms` of the data column `name`, or else `name`."""
    columns_by_variable = terms.map_variables_to_columns()
    main_effects = [
        variable
        for variable, *other_variables in filter(None, terms.list_term_variables())
        if not other_variables and columns_by_variable[variable] == [name]
    ]
    is_transformed = len(main_effects) == 1 and main_effects[0].strip("`") != name
    return main_effects[0] if is_transformed else name


def find_term_columns(term: str, column_names: Iterable[str]) -> list[int]:
    """Return the indices of the design matrix `column_names` that encode the formula's `term`.

    Raises:
        ModelError: If `term` has no columns.
    """
    column_terms = [_FACTOR_LEVEL_PATTERN.sub("", name) for name in column_names]
    term_key = _normalise_term(term)
    indices = [i for i, name in enumerate(column_terms) if _normalise_term(name) == term_key]
    if not indices:
        suggestion = format_suggestion(term, column_terms) if column_terms else "Add it."
        raise ModelError(
            f"time_varying names {term!r}, which is not a term of the formula. {suggestion}"
        )
    return indices


def format_spline_label(basis_index: int) -> str:
    """Return the name of function `basis_index` of a spline in log time, where 0 is log(t)."""
    return f"spline_{basis_index}" if basis_index else "log(t)"


def _normalise_term(term: str) -> str:
    """Return `term` without spaces and backticks, and with one kind of quotation mark."""
    return re.sub(r"[\s`]", "", term).replace('"', "'")


def _parse_form(term: str, form: str | Sequence[float]) -> TimeForm:
    """Return the validated `form` of the effect of `term`: a name, or a list of cut times."""
    if isinstance(form, str):
        return TimeForm(get_choice("time_varying form", form.replace(" ", ""), _NAMED_FORMS))
    cut_times = np.sort(parse_nonnegative_numbers(f"time_varying for {term!r}", form))
    if np.ndim(form) == 0 or not (np.diff(cut_times, prepend=0) > 0).all():
        raise ModelError(
            f"The cut times of {term!r} must be a list of distinct times above 0, not {form!r}."
        )
    if len(cut_times) > MAX_CUT_TIMES:
        raise ModelError(
            f"{term!r} has {len(cut_times):,} cut times, and the limit is {MAX_CUT_TIMES}. Use "
            '"spline" for an effect that changes smoothly.'
        )
    return TimeForm("period", tuple(cut_times.tolist()))
