"""Workloads that go through a copula's frailties: sampling, and clusters of many intervals."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.workload import Workload

VISIT_TIMES = np.r_[0:13, np.inf]
QUADRANT_COUNT, TEETH_PER_QUADRANT = 4, 7


@dataclass(frozen=True, kw_only=True)
class SamplingWorkload(Workload):
    """A sample from a nested copula, whose inner groups have five uniform leaves each."""

    family: str
    thetas: tuple[float, float]  # of the root, and of the groups
    group_count: int = 10

    def build_call(self):
        """Return the timed call, whose result is the sample mean."""
        import jax

        import atrisk as ar

        family = getattr(ar.copulas, self.family)

        def build_tree(thetas, obs):
            return family(thetas[0])(
                family(thetas[1])(ar.marginal(ar.margins.Uniform(), obs=x) for x in obs[group, :5])
                for group in range(self.group_count)
            )

        model = ar.compile_model(build_tree, template=np.ones(2))
        key, thetas = jax.random.key(0), np.array(self.thetas)
        return lambda: [np.asarray(model.sample(key, self.row_count, thetas)).mean()]


@dataclass(frozen=True, kw_only=True)
class DentalVisitsWorkload(Workload):
    """A Weibull and Clayton fit to mouths of 28 teeth, whose failures are seen at yearly visits."""

    cluster: str  # "mouth" or "mouth/quadrant"

    def simulate_data(self):
        """Return one row for each tooth, from a Clayton(0.8) of Clayton(1.6) quadrants."""
        rng = np.random.default_rng(1)
        row_indices = np.arange(self.row_count)
        quadrants = row_indices // TEETH_PER_QUADRANT
        mouths = quadrants // QUADRANT_COUNT
        # At thetas in the ratio 1:2, a quadrant's frailty is inverse Gaussian given its mouth's.
        mouth_frailties = rng.gamma(1 / 0.8, size=mouths[-1] + 1).repeat(QUADRANT_COUNT)
        frailties = rng.wald(mouth_frailties / 2, mouth_frailties**2 / 2)[quadrants]
        cumhaz = np.log1p(rng.exponential(size=self.row_count) / frailties) / 1.6
        x = rng.normal(size=self.row_count)
        visit_indices = np.searchsorted(VISIT_TIMES, 5 * (cumhaz * np.exp(-0.5 * x)) ** (1 / 1.5))
        bounds = {"left": VISIT_TIMES[visit_indices - 1], "right": VISIT_TIMES[visit_indices]}
        return pd.DataFrame({"mouth": mouths, "quadrant": quadrants, "x": x, **bounds})

    def build_call(self):
        """Return the timed call, whose result is the log-likelihood."""
        import atrisk as ar

        data = self.simulate_data()
        formula = "Interval(left, right) ~ x"
        return lambda: [ar.fit(formula, data, copula="clayton", cluster=self.cluster).loglik]


CALL_BUILDERS = {"atrisk": lambda workload: workload.build_call()}
WORKLOADS = {
    "sample-clayton": SamplingWorkload(row_count=1000, family="Clayton", thetas=(0.8, 1.6)),
    "sample-clayton-d500": SamplingWorkload(
        row_count=1000, family="Clayton", thetas=(0.8, 1.6), group_count=100
    ),
    "sample-gumbel": SamplingWorkload(row_count=1000, family="Gumbel", thetas=(1.3, 2.0)),
    "sample-frank": SamplingWorkload(row_count=1000, family="Frank", thetas=(2.0, 4.0)),
    "teeth-clayton": DentalVisitsWorkload(row_count=2800, cluster="mouth"),
    "teeth-clayton-nested": DentalVisitsWorkload(row_count=2800, cluster="mouth/quadrant"),
}
