"""Cox regression on a factor with many levels, timed from the data frame to the summary."""

from dataclasses import dataclass

import numpy as np

from benchmarks.regression import RegressionWorkload


@dataclass(frozen=True, kw_only=True)
class FactorWorkload(RegressionWorkload):
    """A regression workload with a factor "site" of `level_count` levels, which scale the times."""

    level_count: int

    def simulate_data(self):
        """Return the data frame of the workload, from a fixed seed."""
        data = super().simulate_data()
        rng = np.random.default_rng(2)
        site_codes = rng.integers(self.level_count, size=self.row_count)
        time_ratios = rng.lognormal(0, 0.3, self.level_count)
        site_labels = [f"site {code}" for code in site_codes]
        return data.assign(time=data["time"] * time_ratios[site_codes], site=site_labels)


def build_atrisk_call(workload):
    """Return the timed call that fits and summarises `workload` with atrisk."""
    import atrisk as ar

    data = workload.simulate_data()
    formula = f"Surv(time, event) ~ {' + '.join(workload.covariate_names)} + site"

    def fit_model():
        fit = ar.fit(formula, data, dist="cox")
        fit.summary()
        return [*fit.coef[workload.covariate_names], fit.loglik]

    return fit_model


CALL_BUILDERS = {"atrisk": build_atrisk_call}
WORKLOADS = {
    "cox-1000-levels": FactorWorkload(row_count=100_000, covariate_count=2, level_count=1_000)
}
