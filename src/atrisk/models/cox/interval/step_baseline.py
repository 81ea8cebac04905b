"""The estimated baseline hazard of an interval-censored Cox model, and its interpolation.

The likelihood does not say where the hazard lies within a Turnbull interval. Predictions spread it
evenly, and their errors include the variance of an increment at a uniformly distributed time.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from atrisk.models.cox.baseline import Baseline, HazardIncrements
from atrisk.models.cox.interval.step_errors import StepErrors, StratumErrors
from atrisk.nonparametric.follow_up import FollowUpPeriods
from atrisk.numerics.groups import enumerate_group_members

_INCREMENTS_PER_STRATUM = 1024  # the resolution of the interpolation, over the period of follow-up
_ROUNDING_IN_STANDARD_ERRORS = 1 / 4  # the largest rounding step of a saved cumulative hazard
_LOADING_ROUNDING_IN_STANDARD_ERRORS = 1 / 128


class StratumSteps(NamedTuple):
    """The steps of one stratum's cumulative hazard: the intervals with a positive finite hazard.

    Attributes:
        lower: The lower bound of each step's interval.
        upper: Its upper bound.
        cumhaz: The cumulative hazard after each step.
        local_variances: The variance of `cumhaz` beyond that interpolated between the nodes.
        node_indices: The steps whose joint errors are stored, in order. They include the last.
        node_loadings: Those errors, as multipliers of shared standard normal variables.
    """

    lower: np.ndarray
    upper: np.ndarray
    cumhaz: np.ndarray
    local_variances: np.ndarray
    node_indices: np.ndarray
    node_loadings: np.ndarray

    def interpolate_increments(
        self, resolution: float
    ) -> tuple[np.ndarray, np.ndarray, StratumErrors]:
        """Divide each step into equal increments that are at most `resolution` apart in time.

        Return the times of the increments, their sizes and their errors.
        """
        widths = self.upper - self.lower
        division_counts = np.maximum(np.ceil(widths / resolution), 1).astype(int)
        step_indices, ranks = enumerate_group_members(division_counts)
        divisors = division_counts[step_indices]
        times = self.lower[step_indices] + widths[step_indices] * (ranks + 0.5) / divisors
        step_hazard = np.diff(self.cumhaz, prepend=0)[step_indices]

        fractions = (ranks + 1) / divisors
        step_positions = step_indices + fractions
        padded_variances = np.append(0, self.local_variances)
        local_variances = np.interp(step_positions, np.arange(len(widths) + 1), padded_variances)
        local_variances += step_hazard**2 * fractions * (1 - fractions) / 3
        node_step_counts = np.append(0, self.node_indices + 1)
        errors = StratumErrors(
            node_loadings=np.pad(self.node_loadings, [(1, 0), (0, 0)]),
            node_positions=np.interp(
                step_positions, node_step_counts, np.arange(len(node_step_counts))
            ),
            local_errors=np.sqrt(local_variances),
            local_codes=np.arange(len(ranks)) - ranks * (fractions < 1),
        )
        return times, step_hazard / divisors, errors

    def round_estimates(self) -> StratumSteps:
        """Return the steps rounded so that differences reveal no risk set's total hazard."""
        if not len(self.cumhaz):
            return self
        node_errors = np.linalg.norm(self.node_loadings, axis=1)
        standard_errors = np.interp(np.arange(len(self.cumhaz)), self.node_indices, node_errors)
        cumhaz = _round_to_binary_step(
            self.cumhaz, _ROUNDING_IN_STANDARD_ERRORS * np.minimum(standard_errors, self.cumhaz)
        )
        return self._replace(
            cumhaz=np.maximum.accumulate(cumhaz),
            local_variances=_round_to_binary_step(self.local_variances, self.local_variances / 2),
            node_loadings=_round_to_binary_step(
                self.node_loadings, _LOADING_ROUNDING_IN_STANDARD_ERRORS * node_errors[:, None]
            ),
        )


class StepBaseline(NamedTuple):
    """The nonparametric maximum likelihood estimate of the baseline hazard, with its errors.

    Attributes:
        strata: The steps of each stratum, for a row at `covariate_means` and `mean_offset`.
        coefficient_loadings: The coefficients' errors, in the variables of the steps' errors.
        covariate_means: The mean of each column of the design matrix.
        mean_offset: The mean of the offset, or 0.
        stratum_labels: The label of each stratum.
        follow_up: The period in which each stratum's hazard is estimated.
        stable_start_times: By stratum, the default start of curves under delayed entry, or 0.
        min_stratum_size: The number of subjects in the smallest stratum. None once rounded.
    """

    strata: list[StratumSteps]
    coefficient_loadings: np.ndarray
    covariate_means: np.ndarray
    mean_offset: float
    stratum_labels: list[str]
    follow_up: FollowUpPeriods
    stable_start_times: np.ndarray
    min_stratum_size: float | None

    def interpolate_baseline(self) -> Baseline:
        """Return the baseline from which predictions are computed, with finely divided steps."""
        durations = self.follow_up.end_times - self.follow_up.start_times
        times, hazards, errors = zip(
            *(
                steps.interpolate_increments(duration / _INCREMENTS_PER_STRATUM)
                for steps, duration in zip(
                    self.strata, np.where(durations > 0, durations, 1.0), strict=True
                )
            ),
            strict=True,
        )
        hazard = np.concatenate(hazards)
        # The errors already include the dependence of the baseline on the coefficients.
        zero_gradient = np.zeros((len(hazard), len(self.covariate_means)))
        unknown_counts = np.full(len(hazard), np.nan)
        return Baseline(
            increments=HazardIncrements(np.concatenate(times), hazard, zero_gradient),
            stratum_indices=np.arange(len(times)).repeat(list(map(len, times))),
            at_risk=unknown_counts,
            event_totals=unknown_counts,
            covariate_means=self.covariate_means,
            log_shift=self.mean_offset,
            stratum_labels=self.stratum_labels,
            follow_up=self.follow_up,
            errors=StepErrors(self.coefficient_loadings, list(errors)),
            subject_counts=None,
            stable_start_times=self.stable_start_times,
        )

    def to_frame(self, coefficients: np.ndarray) -> pd.DataFrame:
        """Tabulate the cumulative hazard and survival after each step, at covariates of 0."""
        stratum_tables = [
            pd.DataFrame(
                {
                    "strata": label,
                    "lower": steps.lower,
                    "upper": steps.upper,
                    "cumhaz": steps.cumhaz,
                }
            )
            for label, steps in zip(self.stratum_labels, self.strata, strict=True)
        ]
        baseline_table = pd.concat(stratum_tables, ignore_index=True)
        with np.errstate(over="ignore"):
            baseline_table["cumhaz"] *= np.exp(
                -self.covariate_means @ coefficients - self.mean_offset
            )
        baseline_table["survival"] = np.exp(-baseline_table["cumhaz"])
        return baseline_table if self.stratum_labels[0] else baseline_table.drop(columns="strata")


def _round_to_binary_step(values: np.ndarray, max_steps: np.ndarray) -> np.ndarray:
    """Round `values` to multiples of the largest power of 2 that is at most `max_steps`."""
    exponents: np.ndarray = np.floor(np.log2(np.maximum(max_steps, 1e-300)))
    rounding_steps = 2.0**exponents
    return np.round(values / rounding_steps) * rounding_steps
