"""The functions of time that multiply the columns of a Cox model's design matrix."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import DataError, ModelError
from atrisk.numerics.spline_basis import compute_spline_basis
from atrisk.numerics.tied_times import TIE_TOLERANCE
from atrisk.regression.time_varying import TimeForm, find_term_columns, format_spline_label

type TimeFunctionKind = Literal["constant", "t", "log(t)", "spline", "period"]

# The quantiles of the event times at which a spline has its knots (Harrell 2015, section 2.4.6).
_KNOT_PROBABILITIES = 0.05, 0.35, 0.65, 0.95


class TimeFunction(NamedTuple):
    """One function of time.

    Attributes:
        kind: Its form. A "period" function is the indicator of one interval between `knots`.
        knots: The times of a spline's knots, or the cut times between periods.
        number: Which period, or which nonlinear basis function of the spline, counted from 1.
    """

    kind: TimeFunctionKind
    knots: tuple[float, ...] = ()
    number: int = 0

    @property
    def label(self) -> str:
        """The suffix of the name of a coefficient of this function, such as "period_2"."""
        if self.kind == "spline":
            return format_spline_label(self.number)
        return f"period_{self.number}" if self.kind == "period" else self.kind

    def evaluate(self, times: np.ndarray) -> np.ndarray:
        """Return the function's value at each of `times`."""
        match self.kind:
            case "constant":
                return np.ones(len(times))
            case "t":
                return times
            case "log(t)":
                return np.log(times)
            case "spline":
                log_knots = np.log(self.knots).tolist()
                return np.asarray(compute_spline_basis(np.log(times), log_knots)[1 + self.number])
            case "period":
                return 1.0 * (count_earlier_knots(self.knots, times) == self.number - 1)


class TimeBasis(NamedTuple):
    """The column of the design matrix and the function of time that each coefficient multiplies.

    Attributes:
        column_names: The names of the design matrix's columns.
        functions: The distinct functions of time. The first is the constant.
        column_indices: By coefficient, an index into `column_names`.
        function_indices: By coefficient, an index into `functions`.
    """

    column_names: Sequence[str]
    functions: Sequence[TimeFunction]
    column_indices: np.ndarray
    function_indices: np.ndarray

    @staticmethod
    def from_dataset(dataset: SurvivalDataset, forms_by_term: Mapping[str, TimeForm]) -> TimeBasis:
        """Build the basis that gives each term of `dataset` its form in `forms_by_term`."""
        column_names = list(dataset.covariates.matrices[MAIN_MATRIX_NAME].columns)
        functions_by_column: dict[int, list[TimeFunction]] = {}
        for term, form in forms_by_term.items():
            column_indices = find_term_columns(term, column_names)
            if functions_by_column.keys() & column_indices:
                raise ModelError(f"time_varying names the term {term!r} twice. Name it once.")
            functions = _list_time_functions(term, form, dataset)
            functions_by_column |= dict.fromkeys(column_indices, functions)
        constant = TimeFunction("constant")
        index_by_function = {constant: 0}
        index_pairs = [
            (column_index, index_by_function.setdefault(function, len(index_by_function)))
            for column_index in range(len(column_names))
            for function in functions_by_column.get(column_index, [constant])
        ]
        return TimeBasis(column_names, list(index_by_function), *np.transpose(index_pairs))

    @property
    def coefficient_names(self) -> list[str]:
        """The name of each coefficient, such as "age" or "age:log(t)"."""
        suffixes = ["", *(f":{function.label}" for function in self.functions[1:])]
        return [
            self.column_names[column_index] + suffixes[function_index]
            for column_index, function_index in zip(
                self.column_indices, self.function_indices, strict=True
            )
        ]

    @property
    def varying_column_names(self) -> list[str]:
        """The names of the columns whose effects change with time."""
        varying_indices = np.unique(self.column_indices[self.function_indices > 0])
        return [self.column_names[index] for index in varying_indices.tolist()]

    @property
    def breakpoints(self) -> list[float]:
        """The sorted times at which some function is not smooth."""
        return sorted({knot for function in self.functions for knot in function.knots})

    @property
    def uses_log_time(self) -> bool:
        """Whether some function is undefined at time 0."""
        return any(function.kind == "log(t)" for function in self.functions)

    def evaluate(self, times: np.ndarray) -> np.ndarray:
        """Return the functions at `times`, with shape (times, functions)."""
        return np.column_stack([function.evaluate(times) for function in self.functions])

    def compute_multipliers(
        self, covariates: np.ndarray, coefficients: np.ndarray, offset: np.ndarray | float
    ) -> np.ndarray:
        """Return the multiplier of each function in each row's linear predictor.

        `covariates` has shape (rows, coefficients), and holds the column of each of `coefficients`.
        `offset` is added to the multiplier of the constant. The result has shape (rows, functions).
        """
        function_indicators = np.eye(len(self.functions))[self.function_indices]
        multipliers: np.ndarray = covariates @ (coefficients[:, None] * function_indicators)
        multipliers[:, 0] += offset
        return multipliers


def count_earlier_knots(knots: Sequence[float], times: np.ndarray) -> np.ndarray:
    """Return how many of the sorted `knots` precede, and are not tied with, each of `times`."""
    return np.searchsorted(np.multiply(knots, 1 + TIE_TOLERANCE), times)


def _list_time_functions(term: str, form: TimeForm, dataset: SurvivalDataset) -> list[TimeFunction]:
    """Return the functions of time that span the effect of `term`, which has the given `form`."""
    times = dataset.records.lower
    event_times = times[dataset.has_event]
    if form.kind == "period":
        _validate_period_events(term, form.cut_times, event_times)
        period_numbers = range(1, len(form.cut_times) + 2)
        return [TimeFunction("period", form.cut_times, number) for number in period_numbers]
    if form.kind == "t":
        return [TimeFunction("constant"), TimeFunction("t")]
    dataset.raise_for_rows(
        dataset.has_event & (times == 0),
        "have an event at time 0, where log(t) is undefined",
        f'Give {term!r} the time_varying form "t" or a list of cut times.',
        time=times,
    )
    functions = [TimeFunction("constant"), TimeFunction("log(t)")]
    if form.kind == "log(t)":
        return functions
    event_weights = dataset.row_weights[dataset.has_event]
    # The offset keeps a probability from being tied with a cumulative weight, where rounding error
    # would make the knot depend on the scale of the weights.
    probabilities = np.subtract(_KNOT_PROBABILITIES, 1e-9)
    quantiles = np.quantile(
        event_times, probabilities, method="inverted_cdf", weights=event_weights
    )
    knots = tuple(np.unique(quantiles).tolist())
    if len(knots) < 3:
        raise DataError(
            f"The events have too few distinct times for a spline effect of {term!r}. Give it the "
            'time_varying form "log(t)" or a list of cut times.'
        )
    return functions + [TimeFunction("spline", knots, n) for n in range(1, len(knots) - 1)]


def _validate_period_events(term: str, cut_times: Sequence[float], event_times: np.ndarray) -> None:
    """Raise DataError if a period of `term`, between `cut_times`, has none of `event_times`."""
    period_indices = count_earlier_knots(cut_times, event_times)
    event_counts = np.bincount(period_indices, minlength=len(cut_times) + 1)
    if not event_counts.all():
        empty_index = int(event_counts.argmin())
        start, stop = [0, *cut_times, np.inf][empty_index : empty_index + 2]
        raise DataError(
            f"There is no event in the period ({start:g}, {stop:g}] of {term!r}: the events are "
            f"from {event_times.min():g} to {event_times.max():g}. Remove a cut time."
        )
