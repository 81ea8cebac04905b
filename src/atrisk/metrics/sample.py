"""The observed records against which predictions are evaluated."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from atrisk.core.numeric_options import parse_nonnegative_number
from atrisk.core.types import DataLike
from atrisk.data.covariates import CovariateReader
from atrisk.data.event_types import add_cause_hint, classify_causes, parse_end_reason
from atrisk.data.reading import read_dataset
from atrisk.data.response import SamplingColumns
from atrisk.data.row_selection import select_dataset_rows
from atrisk.data.sampling_units import SamplingUnits
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.data.variance_options import VarianceOptions, parse_cluster_levels
from atrisk.errors import DataError, ModelError, format_items
from atrisk.formula.parser import Formula
from atrisk.formula.scanning import mask_quoted_text
from atrisk.metrics.product_limit import HorizonOutcomes, ProductLimit
from atrisk.nonparametric.time_ranks import TimeRanks
from atrisk.numerics.tied_times import TIE_TOLERANCE


class SampleOptions(NamedTuple):
    """The options of the metrics that describe the records. `concordance` documents them."""

    cause: str | None = None
    of: Any = None
    entry: str | None = None
    given: float | None = None
    weights: str | None = None
    weight_type: str | None = None
    cluster: str | None = None
    right_truncation: str | None = None


@dataclass(frozen=True, eq=False)
class EvaluationSample:
    """The rows that a metric uses.

    Attributes:
        dataset: The rows that are followed beyond `given`, with entry times of at least `given`.
        has_target_event: Whether each row has the event of interest.
        given: The time up to which the population is event-free, from which risks are measured.
        last_bound: The greatest finite event bound or right truncation time.
        weights_count_clusters: Whether a frequency weight replicates a cluster, and not a row.
    """

    dataset: SurvivalDataset
    has_target_event: np.ndarray
    given: float
    last_bound: float
    weights_count_clusters: bool = False

    @staticmethod
    def from_dataset(
        dataset: SurvivalDataset, of: Any, given: float | None, weights_count_clusters: bool = False
    ) -> EvaluationSample:
        """Select the rows of `dataset` that are event-free at `given`, by default the first entry.

        `of` is the cause of interest, if `dataset` has event types.
        """
        if dataset.has_recurrent_events:
            raise ModelError(
                "The events recur, and the metrics are for one event in each subject. Keep each "
                "subject's rows up to the first event."
            )
        if dataset.is_start_stop and dataset.cluster_codes is None:
            raise ModelError(
                'Start-stop rows need cluster="id", with the column of subjects. If each subject '
                "has one row, write Surv(stop, event) with entry=."
            )
        entry = dataset.records.entry
        first_entry = 0.0 if entry is None else float(entry.min())
        given = first_entry if given is None else parse_nonnegative_number("given", given)
        if given > first_entry:
            dataset = _condition_on_survival(dataset, given)
        has_target_event = _find_target_events(dataset, of)
        if not has_target_event.any():
            raise DataError(f"None of the {len(dataset)} rows has the event of interest.")
        all_bounds = dataset.records.lower, dataset.records.upper, dataset.right_truncation_times
        last_bound = max(
            float(bounds.max(where=bounds < np.inf, initial=0))
            for bounds in all_bounds
            if bounds is not None
        )
        return EvaluationSample(
            dataset, has_target_event, given, last_bound, weights_count_clusters
        )

    @cached_property
    def ranks(self) -> TimeRanks:
        """The ranks of the rows' stop and entry times."""
        return TimeRanks.from_dataset(self.dataset)

    @cached_property
    def product_limit(self) -> ProductLimit:
        """The product-limit estimate, from which the inverse probability weights come."""
        return ProductLimit(self.ranks, self.dataset.row_weights, self.dataset.has_event)

    @cached_property
    def has_delayed_entry(self) -> bool:
        """Whether rows enter after the first entry, other than as other rows are censored."""
        times, stop, entry = self.ranks
        if entry is None:
            return False
        net_entries = np.bincount(entry, minlength=len(times))
        if self.dataset.is_start_stop:
            net_entries -= np.bincount(stop[~self.dataset.has_event], minlength=len(times))
        return bool((net_entries[entry.min() + 1 :] > 0).any())

    @property
    def has_competing_risks(self) -> bool:
        """Whether the events have causes."""
        return self.dataset.event_types is not None

    @cached_property
    def sampling_units(self) -> SamplingUnits:
        """The independent clusters or rows."""
        return SamplingUnits.from_dataset(self.dataset, self.weights_count_clusters)

    @cached_property
    def replicate_counts(self) -> np.ndarray:
        """The number of independent copies of each sampling unit, from frequency weights."""
        units = self.sampling_units
        counts = np.zeros(units.unit_count)
        counts[units.unit_indices] = units.row_multipliers**-2
        return counts

    def validate_right_censoring(self, metric_name: str) -> None:
        """Raise ModelError, naming `metric_name`, unless the event times are exact or censored."""
        if not self.dataset.has_only_right_censoring:
            raise ModelError(
                f"{metric_name} needs exact or right-censored times, and these records are "
                "interval-censored, left-censored or right-truncated. Use metrics.log_likelihood, "
                "which is valid for any record."
            )

    def weight_outcomes(self, time: float) -> HorizonOutcomes:
        """Return the weighted outcomes at the prediction horizon `time`."""
        return HorizonOutcomes(self.product_limit, self.has_target_event, time)


def read_sample(response: str, data: DataLike, options: SampleOptions) -> EvaluationSample:
    """Read the records that `response`, such as "Surv(time, event)", describes in `data`."""
    if not isinstance(response, str):
        raise ModelError('The response comes first, as text, such as "Surv(time, event)".')
    formula = Formula(response if "~" in mask_quoted_text(response) else f"{response} ~ 1")
    if set(formula.term_texts) - {"1"} or formula.strata or formula.offsets or formula.random_terms:
        raise ModelError(
            'A metric takes only the response, such as "Surv(time, event)". Give the predictions '
            "with score= or risks=."
        )
    dataset = read_evaluation_dataset(formula, data, CovariateReader({}, [], []), options)
    return EvaluationSample.from_dataset(dataset, options.of, options.given)


def read_evaluation_dataset(
    formula: Formula, data: DataLike, reader: CovariateReader, options: SampleOptions
) -> SurvivalDataset:
    """Read from `data` the response of `formula`, and the covariates of `reader`."""
    cluster_levels = parse_cluster_levels(options.cluster, formula, is_required=False)
    variance_options = VarianceOptions.from_options(
        None, options.weight_type, options.weights, bool(cluster_levels)
    )
    columns = SamplingColumns(options.entry, options.right_truncation, options.weights)
    with add_cause_hint(formula, options.cause):
        dataset = read_dataset(
            formula, data, columns, reader, cluster_levels, False, parse_end_reason(options.cause)
        )
    dataset, _ = variance_options.resolve(dataset)
    return dataset if options.cause is None else classify_causes(dataset)


def _condition_on_survival(dataset: SurvivalDataset, given: float) -> SurvivalDataset:
    """Return the rows of `dataset` that are followed beyond `given`, entering no earlier."""
    if not dataset.has_only_right_censoring:
        raise ModelError(
            "given= needs exact or right-censored times, since an event in an interval may be on "
            "either side of it. Omit it."
        )
    is_followed = dataset.records.lower > given * (1 + TIE_TOLERANCE)
    if not is_followed.any():
        raise DataError(f"No row is followed beyond given={given:g}.")
    dataset = select_dataset_rows(dataset, is_followed)
    records = dataset.records
    entry = np.zeros(len(dataset)) if records.entry is None else records.entry
    return replace(dataset, records=records._replace(entry=np.maximum(entry, given)))


def _find_target_events(dataset: SurvivalDataset, of: Any) -> np.ndarray:
    """Return a mask of the rows of `dataset` whose event has the cause `of`, if it has causes."""
    if dataset.event_types is None:
        if of is not None:
            raise ModelError(f'of={of!r} needs the column of causes, as in cause="status".')
        return dataset.has_event
    labels = dataset.event_types.labels
    if of not in labels:
        raise ModelError(f"of must be the cause of interest, one of {format_items(labels)}.")
    return dataset.event_types.get_mask(of)
