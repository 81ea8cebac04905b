"""Write Parquet files, fit a Weibull regression to them on Dask, and print time and peak memory.

usage: python -m benchmarks.out_of_core DIRECTORY [MILLIONS_OF_ROWS]
"""

import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

COVARIATE_NAMES = [f"x{index}" for index in range(10)]
TRUE_COEFFICIENTS = np.linspace(-0.3, 0.3, 10)
ROWS_PER_FILE = 1_000_000


def write_partitions(directory, file_count):
    """Write `file_count` Parquet files of right-censored Weibull times to `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    for file_index in range(file_count):
        rng = np.random.default_rng(file_index)
        covariates = rng.normal(size=(ROWS_PER_FILE, len(COVARIATE_NAMES)))
        censoring_time = rng.exponential(2.5, ROWS_PER_FILE)
        cumulative_hazard = rng.exponential(size=ROWS_PER_FILE)
        event_time = (cumulative_hazard * np.exp(-covariates @ TRUE_COEFFICIENTS)) ** (1 / 1.5)
        data = pd.DataFrame(covariates, columns=COVARIATE_NAMES).assign(
            time=np.minimum(event_time, censoring_time), event=event_time <= censoring_time
        )
        data.to_parquet(directory / f"{file_index}.parquet")


def measure_fit(directory):
    """Fit a Weibull model to the files in `directory`, and print the time and peak memory.

    Also print the largest distance of a coefficient from its true value, in standard errors.
    """
    import atrisk as ar

    start = time.perf_counter()
    fit = ar.fit(f"Surv(time, event) ~ {' + '.join(COVARIATE_NAMES)}", directory, scale="ph")
    seconds = time.perf_counter() - start
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    max_standardised_error = np.abs((fit.coef - TRUE_COEFFICIENTS) / fit.se).max()
    print(
        f"{fit.n:,} rows, {seconds:.0f} s, {peak_megabytes:.0f} MB, "
        f"within {max_standardised_error:.1f} SE of the true coefficients"
    )


if __name__ == "__main__":
    if sys.argv[2:] == ["measure"]:
        measure_fit(sys.argv[1])
    else:
        write_partitions(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 30)
        subprocess.run([sys.executable, __file__, sys.argv[1], "measure"], check=True)
