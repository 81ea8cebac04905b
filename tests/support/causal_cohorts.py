"""Simulated wide cohorts with treatment-confounder feedback, and helpers for causal tests."""

import contextlib
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import atrisk as ar

STATIC_REGIMES = {"always": 1, "never": 0}
ESTIMATORS = [ar.ltmle, ar.ipw, ar.gcomp, ar.sdr]


@dataclass(frozen=True)
class CohortProcess:
    """A data-generating process in which illness predicts treatment, and treatment reduces it.

    `confounding` and `persistence` are the coefficients of illness and of the previous treatment in
    the logit of treatment. `outcome` is "binary", "continuous", "survival" or "competing" (risks).
    """

    visit_count: int = 3
    confounding: float = 1.0
    persistence: float = 1.0
    outcome: str = "binary"

    def simulate_data(self, seed, size, treatment=None):
        """Return a wide data frame of `size` subjects, simulated from `seed`.

        If `treatment` is given, every subject receives it at every visit and none is censored.
        """
        rng = np.random.default_rng(seed)

        def sample_bernoulli(log_odds):
            return 1.0 * (rng.random(size) < expit(log_odds))

        def add_column(name, values):
            columns[name] = np.where(is_at_risk, values, np.nan)

        columns = {"W1": rng.normal(size=size), "W2": sample_bernoulli(0)}
        is_at_risk = np.ones(size, bool)
        frailty = 0.4 * columns["W1"] + 0.3 * (columns["W2"] - 0.5)
        severity = 0
        treated = 0
        for visit in range(self.visit_count):
            severity = 0.5 * (severity + frailty - treated) + 0.2 + rng.normal(0, 0.8, size)
            symptom = sample_bernoulli(0.6 * severity - 0.5 * treated - 0.3)
            illness = 0.6 * severity + 0.4 * (symptom + frailty)
            persistence_term = self.persistence * (2 * treated - 1) if visit else 0
            treated = sample_bernoulli(self.confounding * (illness - 0.2) + persistence_term)
            censored = sample_bernoulli(0.7 * illness - 0.3 * treated - 2.7)
            if treatment is not None:
                treated = np.full(size, treatment)
                censored = np.zeros(size)
            add_column(f"L{visit}", severity)
            add_column(f"M{visit}", symptom)
            add_column(f"A{visit}", treated)
            add_column(f"C{visit + 1}", censored)
            is_at_risk &= censored == 0
            if self.outcome in ("survival", "competing"):
                competing_event = sample_bernoulli(0.5 * illness - 2.2)
                competing_event *= self.outcome == "competing"
                event = sample_bernoulli(0.8 * illness - 0.5 * treated - 2.2) * (
                    1 - competing_event
                )
                add_column(f"D{visit + 1}", competing_event)
                add_column(f"Y{visit + 1}", event)
                is_at_risk &= competing_event + event == 0
        if self.outcome == "binary":
            add_column("Y", sample_bernoulli(illness - 0.5 * treated - 0.3))
        elif self.outcome == "continuous":  # skewed, with a variance that increases with illness
            noise = (rng.gamma(4, size=size) - 4) * (2 + expit(illness))
            add_column("Y", 120 + 8 * illness + 2 * np.sin(severity) - 4 * treated + noise)
        return pd.DataFrame(columns)

    @property
    def column_roles(self):
        """The keyword arguments of `Study` that assign the simulated columns to their roles."""

        def list_columns(prefix, first_number):
            return [f"{prefix}{first_number + visit}" for visit in range(self.visit_count)]

        return {
            "baseline": ["W1", "W2"],
            "covariates": [[f"L{visit}", f"M{visit}"] for visit in range(self.visit_count)],
            "treatment": list_columns("A", 0),
            "censoring": list_columns("C", 1),
            "competing": list_columns("D", 1) if self.outcome == "competing" else None,
            "outcome": "Y" if self.outcome in ("binary", "continuous") else list_columns("Y", 1),
        }

    def simulate_study(self, seed, size):
        """Return a `Study` of `size` simulated subjects."""
        return ar.Study(self.simulate_data(seed, size), **self.column_roles)

    def compute_truth(self, size=1_000_000):
        """Return the true mean outcome under each of `STATIC_REGIMES`, from `size` subjects."""
        outcome_columns = np.atleast_1d(self.column_roles["outcome"])
        mean_by_regime = {}
        for name, treatment in STATIC_REGIMES.items():
            data = self.simulate_data(10**6, size, treatment)
            mean_by_regime[name] = data[outcome_columns].sum(axis=1).mean()
        return pd.Series(mean_by_regime)


GOOD_OVERLAP = CohortProcess()
POOR_OVERLAP = CohortProcess(visit_count=4, confounding=3.0, persistence=0.5)
CONTINUOUS_OUTCOME = CohortProcess(outcome="continuous")
SURVIVAL_OUTCOME = CohortProcess(outcome="survival")
COMPETING_RISKS = CohortProcess(outcome="competing")
PROCESSES_BY_NAME = {
    "good-binary": GOOD_OVERLAP,
    "poor-binary": POOR_OVERLAP,
    "good-continuous": CONTINUOUS_OUTCOME,
    "poor-continuous": replace(POOR_OVERLAP, outcome="continuous"),
    "good-competing": COMPETING_RISKS,
    "poor-survival": replace(POOR_OVERLAP, outcome="survival"),
}


def estimate_coverage(process, seeds, estimator="ltmle", size=1000, **options):
    """Return the coverage of the 95% confidence intervals of `ar.<estimator>(..., **options)`.

    It is a Series indexed by "always", "never" (treated), "difference" and "ratio". Each of `seeds`
    gives one study of `size` subjects from `process`.
    """
    always_treated_mean, never_treated_mean = process.compute_truth()
    true_values = pd.Series(
        {
            "always": always_treated_mean,
            "never": never_treated_mean,
            "difference": always_treated_mean - never_treated_mean,
            "ratio": always_treated_mean / never_treated_mean,
        }
    )
    coverage_indicators = []
    for seed in seeds:
        study = process.simulate_study(seed, size)
        result = getattr(ar, estimator)(study, STATIC_REGIMES, **options)
        ratio_interval = (np.nan, np.nan)  # a risk of 0 has no ratio, which counts as not covered
        with contextlib.suppress(ar.ModelError):
            ratio_interval = result.contrast("always", "never", "ratio").ci
        difference_interval = result.contrast("always", "never").ci
        lower, upper = np.transpose([*result.ci, difference_interval, ratio_interval])
        coverage_indicators.append(true_values.between(lower, upper))
    return pd.DataFrame(coverage_indicators).mean()


def expand_counts(column_names, counts):
    """Return a data frame from `counts`, which maps each row tuple to its number of copies.

    A tuple that is shorter than `column_names` has missing values in the remaining columns.
    """
    rows = [row for row, count in counts.items() for _ in range(count)]
    return pd.DataFrame([dict(zip(column_names, row, strict=False)) for row in rows])


def run_all_estimators(study, regimes, **options):
    """Return the TMLE, IPW, g-computation and SDR results for treatment `regimes` in `study`.

    `options` are passed to `Analysis`.
    """
    analysis = ar.Analysis(study, regimes, replicates=10, **options)
    return [analysis.ltmle(), analysis.ipw(), analysis.gcomp(), analysis.sdr()]


def compute_estimates(study, regimes=STATIC_REGIMES, **options):
    """Return the TMLE estimate for each of `regimes`, as a list."""
    return list(ar.ltmle(study, regimes, variance="ic", **options).estimate)


def compute_estimates_and_errors(study, regimes=STATIC_REGIMES):
    """Return the TMLE estimates for `regimes`, followed by their standard errors."""
    result = ar.ltmle(study, regimes, variance="ic")
    return [*result.estimate, *result.se]


def assert_same_estimates(study, expected_study):
    """Assert that TMLE gives the same estimates and standard errors in both studies."""
    expected = compute_estimates_and_errors(expected_study)
    assert compute_estimates_and_errors(study) == pytest.approx(expected, abs=1e-8)


def convert_to_long(data, process):
    """Return wide `data` from `process` with a row for each subject and visit, in random order."""
    visit_frames = []
    for visit in range(process.visit_count):
        long_name_by_wide_name = {f"{prefix}{visit}": prefix for prefix in "LMA"}
        long_name_by_wide_name |= {f"{prefix}{visit + 1}": prefix for prefix in "CDY"}
        rows = data.rename(columns=long_name_by_wide_name).filter(["W1", "W2", *"LMACDY"])
        visit_frames.append(rows.assign(id=data.index, month=6 * visit).dropna(subset="A"))
    return pd.concat(visit_frames, ignore_index=True).sample(frac=1, random_state=0)


def build_long_study(rows, **options):
    """Return the `Study` of `rows` from `convert_to_long`, with `options` for `Study.from_long`."""
    roles = {"baseline": ["W1", "W2"], "covariates": ["L", "M"], "treatment": "A", "outcome": "Y"}
    return ar.Study.from_long(rows, id="id", time="month", **roles, **options)
