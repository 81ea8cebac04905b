"""Simulated person-period data with long follow-up, rare regimes, lagged confounders and doses."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import atrisk as ar


@dataclass(frozen=True)
class PersonPeriodProcess:
    """A marker `L` predicts treatment, dropout and the outcome, and treatment lowers it.

    `initiation` is the probability of treatment at the first visit. `switching`, `dropout` and
    `risk` are approximate probabilities over the whole follow-up, whatever `visit_count` is. The
    confounder is the marker `confounder_lag` visits back. `dose` is None for a binary treatment,
    "skewed" for a lognormal dose, or "bounded" for one between 0 and 1.
    """

    subject_count: int
    visit_count: int
    initiation: float = 0.5
    switching: float = 0.35
    dropout: float = 0.2
    risk: float = 0.3
    confounding: float = 0.5
    effect: float = -0.3
    autocorrelation: float = 0.7
    confounder_lag: int = 0
    noise_count: int = 0
    survival: bool = True
    dose: str | None = None
    shift: float = 0.5

    @property
    def regimes(self):
        """The two treatment regimes to compare, by name."""
        if self.dose is None:
            return {"always": 1, "never": 0}
        if self.dose == "skewed":
            return {"shifted": f"A + {self.shift}", "natural": "A"}
        return {"shifted": f"ifelse(A + {self.shift} < 0.9, A + {self.shift}, A)", "natural": "A"}

    def _convert_to_logit(self, cumulative_probability):
        """Return the per-visit logit that gives `cumulative_probability` over all visits."""
        return logit(1 - (1 - cumulative_probability) ** (1 / self.visit_count))

    def _sample_treatment(self, rng, visit, confounder, exposure, regime):
        """Return each subject's treatment at `visit`, under `regime` or, if None, as observed.

        It depends on the subject's `confounder` and on `exposure`, a function of the previous
        treatment.
        """
        size = len(confounder)
        confounder_effect = self.confounding * confounder
        if self.dose is None:
            if regime is not None:
                return np.full(size, 1.0 * (regime == "always"))
            switch_logit = self._convert_to_logit(self.switching)
            # Covariates have different effects on starting and on stopping.
            switch_log_odds = np.where(
                exposure, confounder_effect / 2 - switch_logit, confounder_effect + switch_logit - 1
            )
            log_odds = switch_log_odds if visit else logit(self.initiation) + confounder_effect
            return 1.0 * (rng.random(size) < expit(log_odds))
        latent_dose = 0.6 * confounder_effect + 0.3 * exposure + 0.6 * rng.normal(size=size)
        dose = np.exp(latent_dose) if self.dose == "skewed" else expit(1.5 * latent_dose)
        if regime != "shifted":
            return dose
        return dose + self.shift * (self.dose == "skewed" or dose + self.shift < 0.9)

    def simulate_visits(self, seed, size, regime=None):
        """Yield (columns by name, at-risk mask) for each visit of `size` simulated subjects.

        If a treatment `regime` is named, it determines treatment and no subject is censored.
        """
        rng = np.random.default_rng(seed)
        baseline_covariate = rng.normal(size=size)
        marker = rng.normal(size=size)
        marker_history = []
        exposure = np.zeros(size)
        is_at_risk = np.ones(size, bool)
        innovation_scale = np.sqrt(1 - self.autocorrelation**2)
        for visit in range(self.visit_count):
            if visit:
                treatment_shift = (1 - self.autocorrelation) * self.effect * exposure
                marker = self.autocorrelation * marker + treatment_shift
                marker += innovation_scale * rng.normal(size=size)
            marker_history = [*marker_history[-self.confounder_lag - 1 :], marker]
            lagged_marker = (
                marker_history[-1 - self.confounder_lag] if visit >= self.confounder_lag else 0
            )
            confounder = lagged_marker + 0.4 * baseline_covariate
            treatment = self._sample_treatment(rng, visit, confounder, exposure, regime)
            exposure = np.log(treatment) if self.dose == "skewed" else treatment
            if self.dose == "bounded":
                exposure = 3 * treatment**2 - 1
            dropout_probability = expit(self._convert_to_logit(self.dropout) + 0.3 * marker)
            censored = (rng.random(size) < dropout_probability) & (regime is None)
            intercept = self._convert_to_logit(self.risk) if self.survival else logit(self.risk)
            event = rng.random(size) < expit(intercept + 0.6 * confounder + self.effect * exposure)
            has_outcome = self.survival or visit == self.visit_count - 1
            columns = {"W": baseline_covariate, "L": marker, "A": treatment, "C": 1.0 * censored}
            columns["Y"] = np.where(~censored & has_outcome, event, np.nan)
            if regime is None:
                columns |= {name: rng.normal(size=size) for name in self.noise_names}
            yield columns, is_at_risk
            is_at_risk = is_at_risk & ~censored & ~(event & self.survival)

    @property
    def noise_names(self):
        return [f"noise{index}" for index in range(self.noise_count)]

    def simulate_data(self, seed):
        """Return simulated data with a row for each subject and visit, three months apart."""
        visits = []
        for visit, (columns, is_at_risk) in enumerate(
            self.simulate_visits(seed, self.subject_count)
        ):
            ids = np.flatnonzero(is_at_risk)
            rows = {name: values[ids] for name, values in columns.items()}
            visits.append(rows | {"id": ids, "month": np.full(len(ids), 3 * visit)})
        return pd.DataFrame(
            {name: np.concatenate([rows[name] for rows in visits]) for name in visits[0]}
        )

    def build_study(self, data, **options):
        """Return the `Study` of simulated `data`, with `options` for `Study.from_long`."""
        return ar.Study.from_long(
            data,
            id="id",
            time="month",
            baseline=["W"],
            covariates=["L", *self.noise_names],
            treatment="A",
            censoring="C",
            outcome="Y",
            survival=self.survival,
            **options,
        )

    def simulate_study(self, seed):
        """Return the `Study` of one simulated sample."""
        return self.build_study(self.simulate_data(seed))

    def compute_truth(self, size=300_000):
        """Return the true mean outcome by treatment regime, from the same `size` subjects."""
        mean_by_regime = {}
        for regime in self.regimes:
            visits = self.simulate_visits(10**6, size, regime)
            mean_by_regime[regime] = (
                sum(np.nansum(columns["Y"][is_at_risk]) for columns, is_at_risk in visits) / size
            )
        return pd.Series(mean_by_regime)


FOUR_VISITS = PersonPeriodProcess(600, 4)
LAGGED_CONFOUNDING = PersonPeriodProcess(
    2000, 13, confounder_lag=3, autocorrelation=0.2, noise_count=1
)


def build_study_from_visits(visits, covariates=(), baseline=("W",), survival=True):
    """Return the `Study` of `visits`, a list of one data frame for each visit.

    `covariates` and `baseline` name the time-varying and baseline columns. `survival` is whether
    the outcome is an event that ends follow-up.
    """
    column_roles = {"treatment": "A", "censoring": "C", "outcome": "Y", "survival": survival}
    return ar.Study.from_long(
        pd.concat(visits),
        id="id",
        time="time",
        baseline=baseline,
        covariates=covariates,
        **column_roles,
    )


def simulate_null_study(
    seed, size, visit_count, initiation, stopping, dropout, hazard, noise_names=()
):
    """Return a study whose risk is 1 - (1 - hazard) ** visit_count under any regime.

    `initiation` is the probability of treatment at baseline. `stopping`, `dropout` and `hazard` are
    probabilities per visit. `noise_names` are covariates with no effect.
    """
    rng = np.random.default_rng(seed)
    treated = rng.random(size) < initiation
    is_at_risk = np.ones(size, bool)
    baseline_covariate = rng.normal(size=size)
    visit_frames = []
    for time in range(visit_count):
        censored = rng.random(size) < dropout
        outcome = np.where(censored, np.nan, rng.random(size) < hazard)
        columns = {"id": np.arange(size), "time": time, "W": baseline_covariate, "A": 1 * treated}
        columns |= {name: rng.normal(size=size) for name in noise_names}
        visit_frames.append(pd.DataFrame(columns | {"C": 1 * censored, "Y": outcome})[is_at_risk])
        is_at_risk = is_at_risk & (outcome == 0)
        treated = treated & (rng.random(size) > stopping)
    return build_study_from_visits(visit_frames, noise_names)


def simulate_skewed_dose(size):
    """Return `size` rows with a lognormal dose, and the true risk difference for dose + 0.5."""
    rng = np.random.default_rng(0)
    baseline_covariate = rng.normal(size=size)
    dose = np.exp(0.3 * baseline_covariate + 0.6 * rng.normal(size=size))
    risk, shifted_risk = (
        expit(0.5 * baseline_covariate + np.log(doses) - 2) for doses in (dose, dose + 0.5)
    )
    data = pd.DataFrame({"W": baseline_covariate, "A": dose, "Y": 1 * (rng.random(size) < risk)})
    return data, np.mean(shifted_risk - risk)


def simulate_irreversible_treatment(seed, visit_count, hazard, subject_count=1500):
    """Return a study in which few subjects start treatment after baseline, and none stop it.

    Treatment has no effect, so the risk is 1 - (1 - hazard) ** visit_count under any regime.
    """
    rng = np.random.default_rng(seed)
    treated = np.zeros(subject_count, bool)
    is_at_risk = np.ones(subject_count, bool)
    visits = []
    for visit in range(visit_count):
        marker = rng.normal(size=subject_count)
        treated = treated | (rng.random(subject_count) < expit(marker - (6 if visit else 1)))
        event = rng.random(subject_count) < hazard
        columns = {"id": range(subject_count), "day": 30 * visit, "L": marker, "A": 1 * treated}
        visits.append(pd.DataFrame(columns | {"Y": 1 * event})[is_at_risk])
        is_at_risk = is_at_risk & ~event
    column_roles = {"covariates": ["L"], "treatment": "A", "outcome": "Y", "survival": True}
    return ar.Study.from_long(pd.concat(visits), id="id", time="day", **column_roles)
