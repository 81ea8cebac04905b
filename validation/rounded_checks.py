"""Size and power of the model checks with rounded times and with sampling weights.

usage: python -m validation.rounded_checks [SAMPLE_COUNT [DESIGN ...]]
"""

import sys
from functools import partial

import pandas as pd

import atrisk as ar
from benchmarks.manual_tables import print_header, print_row
from tests.support.rounded_cohorts import FORMULA, simulate_rounded_cohort, simulate_survey

COX_OPTIONS = {"dist": "cox"}
WEIBULL_OPTIONS = {"scale": "ph"}
DESIGNS = {
    "cox-up": (simulate_rounded_cohort, COX_OPTIONS),
    "cox-dropout": (partial(simulate_rounded_cohort, dropout=True), COX_OPTIONS),
    "cox-survey": (simulate_survey, COX_OPTIONS | {"weights": "weight"}),
    "weibull-up": (simulate_rounded_cohort, WEIBULL_OPTIONS),
    "weibull-nearest": (partial(simulate_rounded_cohort, rounding="nearest"), WEIBULL_OPTIONS),
    "weibull-dropout": (partial(simulate_rounded_cohort, dropout=True), WEIBULL_OPTIONS),
    "weibull-survey": (simulate_survey, WEIBULL_OPTIONS | {"weights": "weight"}),
}


def compute_flag_rates(name, sample_count, shape_effect):
    """Return how often each model check fails in `sample_count` samples of `DESIGNS[name]`.

    `shape_effect` is a covariate's effect on the Weibull shape; hazards are proportional if it is
    0.
    """
    simulate_data, options = DESIGNS[name]
    samples = (simulate_data(seed, shape_effect=shape_effect) for seed in range(sample_count))
    tables = (ar.fit(FORMULA, data, **options).check().table for data in samples)
    is_flagged_by_sample = (table.set_index("check")["status"] == "flagged" for table in tables)
    return pd.DataFrame(is_flagged_by_sample).mean()


if __name__ == "__main__":
    sample_count = int(sys.argv[1]) if sys.argv[1:] else 500
    print_header("Design", "Rounding", "Curve", "Proportional hazards", "Power of that test")
    for name in sys.argv[2:] or DESIGNS:
        flag_rates = compute_flag_rates(name, sample_count, 0.0)
        power = compute_flag_rates(name, sample_count // 10, 0.4)["proportional hazards"]
        check_names = "rounding", "curve", "proportional hazards"
        table_cells = [
            f"{flag_rates[check]:.1%}" if check in flag_rates else "" for check in check_names
        ]
        print_row(name, *table_cells, f"{power:.0%}")
