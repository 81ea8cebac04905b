"""Fine-Gray regression of both of two causes. The fastest peer is mets, which is also linear."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.workload import Workload

COVARIATE_NAMES = [f"x{index}" for index in range(5)]
FORMULA = f"Surv(time, cause != 0) ~ {' + '.join(COVARIATE_NAMES)}"


@dataclass(frozen=True, kw_only=True)
class FineGrayWorkload(Workload):
    """A benchmark on two exponential causes with uniform censoring and no ties."""

    def simulate_data(self):
        """Return the data frame of the workload, from a fixed seed."""
        rng = np.random.default_rng(1)
        covariates = rng.normal(size=(len(COVARIATE_NAMES), self.row_count))
        latent_times = [
            rng.uniform(0, 3, self.row_count),
            rng.exponential(np.exp(-0.3 * covariates[0])),
            rng.exponential(size=self.row_count),
        ]
        columns = {"time": np.min(latent_times, 0), "cause": np.argmin(latent_times, 0)}
        return pd.DataFrame(columns | dict(zip(COVARIATE_NAMES, covariates, strict=True)))

    def build_r_input(self):
        """Return the data and the model arguments for measure.R."""
        return self.simulate_data(), ["fine_gray"]


def build_atrisk_call(workload):
    """Return the timed call that fits both causes of `workload` with atrisk."""
    import atrisk as ar

    data = workload.simulate_data()
    return lambda: ar.competing(FORMULA, data, cause="cause", model="fine_gray").coef.unstack()


CALL_BUILDERS = {"atrisk": build_atrisk_call}
WORKLOADS = {"fine-gray": FineGrayWorkload(row_count=100_000, target_speedups={"mets": 3})}
