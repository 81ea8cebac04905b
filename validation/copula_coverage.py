"""Coverage of the 95% confidence intervals of a nested copula regression."""

import numpy as np

import atrisk as ar
from benchmarks.manual_tables import print_header, print_row
from tests.support.clustered_times import LOG_HAZARD_RATIO, TRUE_THETAS, simulate_nested_copula_data


def estimate_coverage(family, sample_count=2000):
    """Return the 95% interval coverage for the nested copula `family` in `sample_count` samples.

    The rates are for the coefficient, and for Kendall's tau within a centre and within a patient.
    """
    copula_class = getattr(ar.copulas, family.title())
    true_taus = np.array([copula_class(theta).tau for theta in TRUE_THETAS[family]])
    coverage_indicators = []
    for seed in range(sample_count):
        data = simulate_nested_copula_data(seed, family, 150)
        fit = ar.fit(
            "Surv(time, event) ~ x", data, scale="ph", copula=family, cluster="centre/patient"
        )
        lower, upper = fit.confint().loc["x"]
        covers_tau = (fit.dependence.tau_low < true_taus) & (true_taus < fit.dependence.tau_high)
        coverage_indicators.append([lower < LOG_HAZARD_RATIO < upper, *covers_tau])
    return np.mean(coverage_indicators, axis=0)


if __name__ == "__main__":
    print_header("Copula", "Coefficient", "Tau within a centre", "Tau within a patient")
    for family in TRUE_THETAS:
        print_row(family.title(), *(f"{rate:.1%}" for rate in estimate_coverage(family)))
