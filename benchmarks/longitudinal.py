"""Longitudinal TMLE workloads. Every timed call starts from a data frame."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.workload import Workload

REGIMES = {"always": 1, "never": 0}
PEER_MODEL_OPTIONS = {"g_bound": 0.01, "history": "all", "pooled": False}  # the peers' models


@dataclass(frozen=True, kw_only=True)
class LongitudinalWorkload(Workload):
    """A benchmark of longitudinal TMLE with main-terms GLMs, for always and never treating.

    The data have five baseline and three time-varying covariates.
    """

    visit_count: int
    is_survival: bool = False
    variance: str = "ic"
    # cleverly's intermediate regressions are linear, and its logistic regressions stop early.
    tolerance: float = 0.003

    @property
    def column_roles(self):
        """The keyword arguments of `Study` that assign the simulated columns to their roles."""
        visits = range(self.visit_count)
        return {
            "baseline": [f"W{index}" for index in range(5)],
            "covariates": [[f"L{visit}_{index}" for index in range(3)] for visit in visits],
            "treatment": [f"A{visit}" for visit in visits],
            "censoring": [f"C{visit}" for visit in visits],
            "outcome": [f"Y{visit}" for visit in visits] if self.is_survival else "Y",
        }

    def simulate_data(self):
        """Return the cohort in wide format, from a fixed seed."""
        rng = np.random.default_rng(1)
        subject_count = self.row_count
        baseline = rng.normal(size=(5, subject_count))
        columns = {f"W{index}": values for index, values in enumerate(baseline)}
        is_at_risk = np.ones(subject_count, bool)

        def draw_binary(log_odds):
            return 1.0 * (rng.random(subject_count) < expit(log_odds))

        def add_column(name, values):
            columns[name] = np.where(is_at_risk, values, np.nan)

        baseline_risk = 0.2 * baseline.sum(axis=0)
        markers = np.zeros((3, subject_count))
        treated = 0
        event = np.zeros(subject_count)
        treatment_persistence = np.log(
            self.visit_count
        )  # gives about one treatment switch per subject
        for visit in range(self.visit_count):
            noise = rng.normal(0, 0.8, (3, subject_count))
            markers = 0.5 * markers + 0.3 * (baseline_risk - treated) + noise
            severity = 0.3 * markers.sum(axis=0) + 0.4 * baseline_risk
            treated = draw_binary(
                0.5 * severity + treatment_persistence * (2 * treated - 1) * (visit > 0)
            )
            censored = draw_binary(0.3 * severity - 4)
            for index, marker in enumerate(markers):
                add_column(f"L{visit}_{index}", marker)
            add_column(f"A{visit}", treated)
            add_column(f"C{visit}", censored)
            is_at_risk &= censored == 0
            if self.is_survival:
                new_event = is_at_risk * draw_binary(0.5 * severity - 0.3 * treated - 3.8)
                event = np.maximum(event, new_event)
                columns[f"Y{visit}"] = np.where(is_at_risk | (event == 1), event, np.nan)
                is_at_risk &= event == 0
        if not self.is_survival:
            add_column("Y", draw_binary(severity - 0.5 * treated))
        return pd.DataFrame(columns)


def build_atrisk_call(workload):
    """Return the timed call that gives atrisk's estimates and standard errors for `workload`."""
    import atrisk as ar

    data = workload.simulate_data()

    def estimate_means():
        study = ar.Study(data, **workload.column_roles)
        result = ar.ltmle(study, REGIMES, variance=workload.variance, **PEER_MODEL_OPTIONS)
        return [*result.estimate, *result.se]

    return estimate_means


def build_cleverly_call(workload):
    """Return the timed call that gives cleverly's estimates and standard errors for `workload`."""
    from cleverly.longitudinal import LTMLE
    from sklearn.linear_model import LinearRegression, LogisticRegression

    data = workload.simulate_data()
    column_roles = workload.column_roles
    data[column_roles["censoring"]] = (
        1 - data[column_roles["censoring"]]
    )  # cleverly codes uncensored as 1
    column_roles["time_varying"] = column_roles.pop("covariates")
    logistic_learner = LogisticRegression(C=np.inf)
    estimator = LTMLE(
        REGIMES,
        horizons=[workload.visit_count] if workload.is_survival else None,
        outcome_learner=logistic_learner,
        pseudo_learner=LinearRegression(),
        treatment_learner=logistic_learner,
        censoring_learner=logistic_learner,
        n_folds=1,
        simultaneous=False,
    )

    def estimate_means():
        estimates = estimator.fit(data, **column_roles).estimates
        means = [
            next(estimates[key] for key in estimates if f"[{regime}" in key) for regime in REGIMES
        ]
        return [*(mean.psi for mean in means), *(mean.std_error for mean in means)]

    return estimate_means


def simulate_monthly_cohort(subject_count, visit_count=60):
    """Return person-period rows with persistent treatment, an AR(1) marker and rare events."""
    rng = np.random.default_rng(1)

    def draw_binary(log_odds):
        return 1.0 * (rng.random(subject_count) < expit(log_odds))

    age = rng.normal(size=subject_count)
    marker = rng.normal(size=subject_count)
    baseline_columns = {"id": np.arange(subject_count), "age": age, "sex": draw_binary(0)}
    treated = draw_binary(0.5 * marker + 0.3 * age)
    is_at_risk = np.ones(subject_count, bool)
    visit_frames = []
    for month in range(visit_count):
        censored = draw_binary(0.2 * marker - 4.6)
        event = draw_binary(0.5 * marker + 0.3 * (age - treated) - 5.8)
        columns = {"month": month, "L": marker, "A": treated, "C": censored}
        columns["Y"] = np.where(censored, np.nan, event)
        visit_frames.append(pd.DataFrame(baseline_columns | columns)[is_at_risk])
        is_at_risk = is_at_risk & (censored + event == 0)
        marker = 0.9 * marker - 0.05 * treated + rng.normal(0, 0.44, subject_count)
        treated = draw_binary(0.5 * marker + np.where(treated, 4, -4.5))
    return pd.concat(visit_frames, ignore_index=True)


CALL_BUILDERS = {"atrisk": build_atrisk_call, "cleverly": build_cleverly_call}
WORKLOADS = {
    "ltmle-tall": LongitudinalWorkload(
        row_count=100_000, visit_count=10, target_speedups={"cleverly": 15}
    ),
    "ltmle-tall-default-variance": LongitudinalWorkload(
        row_count=100_000, visit_count=10, variance="auto"
    ),
    "ltmle-survival": LongitudinalWorkload(
        row_count=20_000, visit_count=24, target_speedups={"cleverly": 5}, is_survival=True
    ),
}
