"""Clustered Weibull times from nested copulas, simulated by drawing each level's frailty."""

import numpy as np
import pandas as pd
from scipy.special import binom

LOG_HAZARD_RATIO = 0.5  # the log hazard ratio of x
WEIBULL_SHAPE = 1.3

# Within a centre and within a patient. Clayton's are in the ratio 1:2, as its sampler requires.
TRUE_THETAS = {"clayton": (0.8, 1.6), "frank": (2.0, 4.5), "gumbel": (1.3, 2.0)}


def _sample_positive_stable(rng, alpha, size):
    """Draw `size` variables with Laplace transform exp(-t^alpha), by Kanter's formula."""
    angle = rng.uniform(0, np.pi, size)
    exponential = rng.exponential(size=size)
    kanter_power_term = (np.sin((1 - alpha) * angle) / exponential) ** ((1 - alpha) / alpha)
    return np.sin(alpha * angle) / np.sin(angle) ** (1 / alpha) * kanter_power_term


def _sample_cumulative_hazards(rng, family, patient_centres, row_patients):
    """Draw a unit exponential for each row, with dependence from the nested copula `family`.

    `patient_centres` has each patient's centre index, and `row_patients` each row's patient index.
    """
    outer_theta, inner_theta = TRUE_THETAS[family]
    theta_ratio = outer_theta / inner_theta
    centre_count = patient_centres.max() + 1
    exponentials = rng.exponential(size=len(row_patients))
    if family == "gumbel":
        outer_frailty = _sample_positive_stable(rng, 1 / outer_theta, centre_count)[patient_centres]
        inner_frailty = _sample_positive_stable(rng, theta_ratio, len(patient_centres))
        frailty = outer_frailty ** (1 / theta_ratio) * inner_frailty
        return (exponentials / frailty[row_patients]) ** (1 / inner_theta)
    if family == "clayton":  # exp(-v (sqrt(1 + t) - 1)) is an inverse Gaussian's Laplace transform
        assert theta_ratio == 0.5
        outer_frailty = rng.gamma(1 / outer_theta, size=centre_count)[patient_centres]
        frailty = rng.wald(outer_frailty / 2, outer_frailty**2 / 2)
        return np.log1p(exponentials / frailty[row_patients]) / inner_theta
    # A Frank patient's frailty is a sum of integers, whose number is the centre's frailty.
    sibuya_support = np.arange(1, 3000)
    tilted_sibuya_weights = (
        np.abs(binom(theta_ratio, sibuya_support)) * (-np.expm1(-inner_theta)) ** sibuya_support
    )
    frailty_summand_counts = rng.logseries(-np.expm1(-outer_theta), centre_count)[patient_centres]
    frailty_summands = rng.choice(
        sibuya_support,
        frailty_summand_counts.sum(),
        p=tilted_sibuya_weights / tilted_sibuya_weights.sum(),
    )
    frailty = np.add.reduceat(
        frailty_summands, frailty_summand_counts.cumsum() - frailty_summand_counts
    )
    conditional_survival = np.exp(-exponentials / frailty[row_patients])
    return -np.log(-np.log1p(np.expm1(-inner_theta) * conditional_survival) / inner_theta)


def simulate_nested_copula_data(seed, family, centre_count, patient_range=(1, 4), row_range=(1, 3)):
    """Return shuffled rows of patients within centres, about a third of them censored.

    The numbers of patients in a centre and of rows in a patient are uniform on the inclusive ranges
    `patient_range` and `row_range`. The column `patient` restarts in each centre; `id` is unique.
    """
    rng = np.random.default_rng(seed)
    patient_counts = rng.integers(*patient_range, centre_count, endpoint=True)
    patient_centres = np.repeat(np.arange(centre_count), patient_counts)
    row_counts = rng.integers(*row_range, len(patient_centres), endpoint=True)
    row_patients = np.repeat(np.arange(len(patient_centres)), row_counts)
    cumhaz = _sample_cumulative_hazards(rng, family, patient_centres, row_patients)
    x = rng.normal(size=len(row_patients))
    censoring_time = rng.exponential(2.0, len(row_patients))
    event_time = (cumhaz * np.exp(-LOG_HAZARD_RATIO * x)) ** (1 / WEIBULL_SHAPE)
    first_patient_indices = np.searchsorted(patient_centres, patient_centres)
    columns = {
        "centre": patient_centres[row_patients],
        "patient": row_patients - first_patient_indices[row_patients],
        "id": row_patients,
        "x": x,
        "time": np.minimum(event_time, censoring_time),
        "event": 1 * (event_time <= censoring_time),
    }
    return pd.DataFrame(columns).sample(frac=1, random_state=seed)
