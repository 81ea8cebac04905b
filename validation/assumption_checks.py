"""Size and power of the tests in `Fit.check`.

usage: python -m validation.assumption_checks [SAMPLE_COUNT [ROW_COUNT]]
"""

import sys
from typing import NamedTuple

import pandas as pd

import atrisk as ar
from benchmarks.manual_tables import print_header, print_row
from tests.support.assumption_violations import (
    INTERVAL_CENSORED_FORMULA,
    RIGHT_CENSORED_FORMULA,
    simulate_weibull_cohort,
)


class SimulationDesign(NamedTuple):
    """A model to fit, and the options that simulate data from it."""

    formula: str
    fit_options: dict
    simulation_options: dict


VIOLATION_BY_CHECK = {
    "curve": "shape",
    "proportional hazards": "crossing",
    "quasi-independence": "entry",
}
LEFT_TRUNCATION_OPTIONS = {"scale": "ph", "entry": "entry"}
DESIGNS = {
    "Weibull": SimulationDesign(RIGHT_CENSORED_FORMULA, LEFT_TRUNCATION_OPTIONS, {}),
    "Weibull, interval-censored": SimulationDesign(
        INTERVAL_CENSORED_FORMULA, LEFT_TRUNCATION_OPTIONS, {}
    ),
    "Weibull, doubly truncated": SimulationDesign(
        RIGHT_CENSORED_FORMULA,
        LEFT_TRUNCATION_OPTIONS | {"right_truncation": "limit"},
        {"truncated": True},
    ),
    "Cox": SimulationDesign(RIGHT_CENSORED_FORMULA, LEFT_TRUNCATION_OPTIONS | {"dist": "cox"}, {}),
    "Weibull, pairs, robust": SimulationDesign(
        RIGHT_CENSORED_FORMULA, {"scale": "ph", "cluster": "id"}, {"frailty": 1.0}
    ),
    "Cox, pairs, robust": SimulationDesign(
        RIGHT_CENSORED_FORMULA, {"dist": "cox", "cluster": "id"}, {"frailty": 1.0}
    ),
}


def compute_rejection_rates(design, sample_count, row_count, violation=None):
    """Return each model check's rejection rate at the 5% level, in `sample_count` samples.

    Each has `row_count` rows from `design`. `violation` names the assumption that the data violate,
    or is None.
    """
    p_values = []
    for seed in range(sample_count):
        data = simulate_weibull_cohort(seed, row_count, violation, **design.simulation_options)
        checks = ar.fit(design.formula, data, **design.fit_options).check()
        p_values.append(checks.table.set_index("check")["p.value"])
    return (pd.DataFrame(p_values).dropna(axis=1, how="all") < 0.05).mean()


def print_size_and_power(sample_count=500, row_count=400):
    """Print each model check's type I error rate and power, in samples of `row_count` rows.

    The error rate uses `sample_count` samples, and the power a tenth as many.
    """
    print_header("Model", *map(str.capitalize, VIOLATION_BY_CHECK))
    for name, design in DESIGNS.items():
        type_1_error_rates = compute_rejection_rates(design, sample_count, row_count)
        table_cells = []
        for check, violation in VIOLATION_BY_CHECK.items():
            if check in type_1_error_rates:
                powers = compute_rejection_rates(design, sample_count // 10, row_count, violation)
                table_cells.append(f"{type_1_error_rates[check]:.1%}, {powers[check]:.0%}")
            else:
                table_cells.append("")
        print_row(name, *table_cells)


if __name__ == "__main__":
    print_size_and_power(*map(int, sys.argv[1:]))
