"""Every workload by name, and the functions that build its timed call for each package.

A call builder takes a workload, simulates its data, and returns a function without arguments.
That function is timed, and returns the numbers that are compared between packages.
"""

from benchmarks import (
    competing_risks,
    copula_frailties,
    copula_latency,
    copulas,
    cox_factor,
    cox_models,
    dependent_censoring,
    features,
    frailty_models,
    lasso_path,
    longitudinal,
    prediction_metrics,
    regression,
    time_varying,
)

_MODULES = (
    prediction_metrics,
    copula_frailties,
    copula_latency,
    copulas,
    regression,
    longitudinal,
    features,
    competing_risks,
    cox_factor,
    cox_models,
    dependent_censoring,
    time_varying,
    frailty_models,
    lasso_path,
)
WORKLOADS = {name: workload for module in _MODULES for name, workload in module.WORKLOADS.items()}
CALL_BUILDERS = {name: module.CALL_BUILDERS for module in _MODULES for name in module.WORKLOADS}
