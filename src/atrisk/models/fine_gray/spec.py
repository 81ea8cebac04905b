"""The specification of a Fine-Gray regression."""

from functools import partial
from typing import ClassVar

import numpy as np

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import DataError, ModelError, parse_choice
from atrisk.formula.terms import Terms
from atrisk.models.fine_gray.censoring_weights import CensoringWeights
from atrisk.models.fine_gray.estimation import fit_fine_gray
from atrisk.models.fine_gray.predictor import CENSORING_GROUPS
from atrisk.nonparametric.follow_up import FollowUpPeriods, warn_of_empty_risk_sets
from atrisk.regression.infinite_estimates import fit_allowing_infinite_estimates
from atrisk.regression.result import Fit
from atrisk.regression.spec import FitOptions, ModelSpec

MAX_STRATA = 200
MAX_CENSORING_GROUPS = 50


class FineGraySpec(ModelSpec):
    """Proportional subdistribution hazards, with a nonparametric baseline."""

    allows_events_at_zero: ClassVar[bool] = True
    retains_competing_events: ClassVar[bool] = True

    def __init__(self, options: FitOptions) -> None:
        super().__init__(options)
        if options.model is None:
            raise ModelError('For a Fine-Gray model, call competing() with model="fine_gray".')
        if str(options.dist).casefold() != "cox":
            raise ModelError(
                f"A Fine-Gray model has a nonparametric baseline, so omit dist={options.dist!r}."
            )
        if options.ties is not None and str(options.ties).casefold() != "breslow":
            raise ModelError(f'A Fine-Gray model has only ties="breslow", not {options.ties!r}.')
        if options.robust is False and options.variance is not None:
            raise ModelError("variance= chooses a robust variance, so omit robust=False.")
        default_variance = "estimated_weights" if options.entry is None else "known_weights"
        variance = parse_choice(
            "variance", options.variance or default_variance, "estimated_weights", "known_weights"
        )
        self._variance = "information" if options.robust is False else variance
        self._censoring_weights: CensoringWeights | None = None  # shared by the causes

    def get_terms(self) -> dict[str, Terms]:
        if self.options.censoring_groups is None:
            return super().get_terms()
        return super().get_terms() | {CENSORING_GROUPS: Terms(self.options.censoring_groups)}

    def validate_dataset(self, dataset: SurvivalDataset) -> None:
        if (stratum_count := len(dataset.stratum_labels)) > MAX_STRATA:
            raise DataError(
                f"A Fine-Gray model estimates censoring weights in each stratum, and the limit is "
                f"{MAX_STRATA} strata, not {stratum_count:,}. For matched sets, use cluster=."
            )

    def fit(self, dataset: SurvivalDataset, robust: bool) -> Fit:
        """Fit the cause whose events are those of `dataset`, which has event types for every cause.

        The errors are robust unless the options set `robust=False`, whatever the argument `robust`.
        """
        weights = self._censoring_weights
        if weights is None or not weights.applies_to(dataset):
            weights = CensoringWeights(dataset, _encode_censoring_groups(dataset))
            self._censoring_weights = weights
            warn_of_empty_risk_sets(FollowUpPeriods.from_dataset(dataset).empty_risk_intervals)
        return fit_allowing_infinite_estimates(
            dataset, partial(fit_fine_gray, dataset, weights, self._variance)
        )


def _encode_censoring_groups(dataset: SurvivalDataset) -> np.ndarray:
    """Return the index of each row's combination of stratum and censoring group in `dataset`."""
    group_matrix = dataset.covariates.matrices.get(CENSORING_GROUPS)
    if group_matrix is None or group_matrix.empty:
        return dataset.stratum_indices
    group_codes = group_matrix.groupby(list(group_matrix.columns)).ngroup().to_numpy()
    group_count = group_codes.max() + 1
    if group_count > MAX_CENSORING_GROUPS:
        raise DataError(
            f"censoring_groups defines {group_count:,} groups, and the limit is "
            f'{MAX_CENSORING_GROUPS}. Categorise a continuous variable, as in "~ I(age > 60)".'
        )
    group_keys = dataset.stratum_indices * group_count + group_codes
    return np.unique(group_keys, return_inverse=True)[1]
