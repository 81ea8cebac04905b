"""The MGUS cohort, in which progression and death are competing risks."""

import numpy as np

from tests.support.reference import read_reference_dataset

RESPONSE = 'Surv(months, status != "censored")'
AGE_SCALE_RESPONSE = 'Surv(entry + months, status != "censored")'


def read_mgus():
    """Return the mgus2 dataset, with the age in months at diagnosis in the column "entry"."""
    data = read_reference_dataset("mgus2_causes")
    return data.assign(entry=12 * data.age)


def pivot_by_cause(predictions, column="estimate"):
    """Return `column` of `predictions` as a matrix with a column for each cause."""
    return np.transpose([rows[column] for _, rows in predictions.groupby("cause")])
