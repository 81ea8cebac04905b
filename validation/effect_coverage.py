"""Size of the tests by term, and coverage of contrasts, subgroup effects and pooled estimates.

Every fit is a Cox model. A test's rejection rate should be near 5%, and a coverage near 95%.

usage: python -m validation.effect_coverage [tests] [contrasts] [pooling]
"""

import sys

import numpy as np
import pandas as pd

import atrisk as ar
from benchmarks.manual_tables import print_header, print_row

ROW_COUNT = 400
CLUSTER_SIZE = 4
IMPUTATION_COUNT = 5
BASELINE_RATE = 0.1
LOG_HAZARD_RATIO = -0.5
TIME = 5.0
SETTINGS = {"arm": 1}, {"arm": 0}
DESIGN_OPTIONS = {
    "Ties": {},
    "Ties, entry, sampling weights": {"entry": "entry", "weights": "weight"},
    "Ties, clusters": {"cluster": "id"},
}


def simulate_cohort(rng, options):
    """Return a cohort for the fit `options`, in which only `arm` and `sex` have effects."""
    row_indices = np.arange(ROW_COUNT)
    unit_indices = row_indices // CLUSTER_SIZE if "cluster" in options else row_indices
    sex = rng.integers(2, size=ROW_COUNT)
    arm = rng.integers(2, size=ROW_COUNT)[unit_indices]
    rates = BASELINE_RATE * np.exp(LOG_HAZARD_RATIO * arm + 0.7 * sex)
    # A row shares its cluster's exponential variable with probability 1/2, which keeps its margin.
    shared_draws, independent_draws = rng.exponential(size=(2, ROW_COUNT))
    draws = np.where(rng.random(ROW_COUNT) < 0.5, shared_draws[unit_indices], independent_draws)
    entry = rng.integers(2, size=ROW_COUNT) * rng.integers(4, size=ROW_COUNT) * ("entry" in options)
    event_times = entry + np.ceil(4 * draws / rates) / 4
    censoring_times = entry + rng.integers(2, 20, ROW_COUNT)
    return pd.DataFrame(
        {
            "time": np.minimum(event_times, censoring_times),
            "event": event_times <= censoring_times,
            "entry": entry,
            "arm": arm,
            "sex": sex,
            "site": rng.choice(list("abcd"), ROW_COUNT)[unit_indices],
            "dose": rng.lognormal(0, 0.7, ROW_COUNT),
            "weight": rng.lognormal(0, 0.5, ROW_COUNT),
            "id": unit_indices,
        }
    )


def compute_true_contrasts():
    """Return the true contrasts of `SETTINGS` at `TIME`, averaged over sex, by quantity."""
    rates = BASELINE_RATE * np.exp(np.add.outer([LOG_HAZARD_RATIO, 0], [0, 0.7]))
    risks = -np.expm1(-rates * TIME).mean(1)
    # Times are rounded up to quarters, so the survival curve is a step function.
    rmst = np.exp(-rates[..., None] * np.arange(0, TIME, 0.25)).mean(1).sum(1) / 4
    return {
        "hazard ratio": np.exp(LOG_HAZARD_RATIO),
        "risk difference": risks[0] - risks[1],
        "risk ratio": risks[0] / risks[1],
        "rmst difference": rmst[0] - rmst[1],
    }


def is_covered(row, true_value):
    return row["conf.low"] <= true_value <= row["conf.high"]


def evaluate_term_tests(rng, options):
    """Return whether each test of a null term rejects, in a cohort for the fit `options`."""
    formula = "Surv(time, event) ~ arm + sex + site + ns(dose, 3)"
    fit = ar.fit(formula, simulate_cohort(rng, options), dist="cox", **options)
    outcomes = {}
    for test, test_name in {"wald": "Wald", "lr": "Likelihood ratio"}.items():
        p_values = fit.anova(test)["p.value"]
        outcomes[f"Size: {test_name}, factor of 4 levels"] = p_values["site"] < 0.05
        outcomes[f"Size: {test_name}, spline of a skewed dose"] = p_values["ns(dose, 3)"] < 0.05
    return outcomes


def evaluate_contrasts(rng, options):
    """Return the outcomes of subgroups and contrasts, in a cohort for the fit `options`."""
    data = simulate_cohort(rng, options)
    fit = ar.fit("Surv(time, event) ~ arm + sex", data, dist="cox", **options)
    outcomes = {}
    subgroups = fit.subgroups("arm", "site", data)
    outcomes["Size: interaction with 4 subgroups"] = subgroups.interactions["p.value"].item() < 0.05
    subgroup_effect = subgroups.tidy().iloc[1]
    outcomes["Coverage: subgroup effect"] = is_covered(subgroup_effect, np.exp(LOG_HAZARD_RATIO))
    contrasts = fit.contrast(*SETTINGS, TIME).set_index("quantity")
    for quantity, true_value in compute_true_contrasts().items():
        outcomes[f"Coverage: {quantity}"] = is_covered(contrasts.loc[quantity], true_value)
    return outcomes


def impute_sites(rng, data, is_missing):
    """Return `data` with its sites drawn, where `is_missing`, from their posterior distribution.

    The imputation model has an exponential rate for each site, times the other true effects.
    """
    exposure = (data.time - data.entry) * np.exp(LOG_HAZARD_RATIO * data.arm + 0.7 * data.sex)
    observed_rows = data.assign(exposure=exposure)[~is_missing].groupby("site")
    rates = rng.gamma(observed_rows.event.sum(), 1 / observed_rows.exposure.sum())
    log_probabilities = np.log(rng.dirichlet(observed_rows.size()))
    log_posterior = log_probabilities + np.outer(data.event, np.log(rates))
    log_posterior -= np.outer(exposure, rates)
    site_indices = (log_posterior + rng.gumbel(size=log_posterior.shape)).argmax(1)
    return data.assign(site=data.site.mask(is_missing, np.array(list("abcd"))[site_indices]))


def evaluate_imputations(rng, options):
    """Return the outcomes of pooled tests and intervals, in a cohort that lacks 30% of sites."""
    data = simulate_cohort(rng, options)
    is_missing = rng.random(ROW_COUNT) < 0.3
    formula = "Surv(time, event) ~ arm + sex + site"
    pooled_fit = ar.pool(
        ar.fit(formula, impute_sites(rng, data, is_missing), dist="cox", **options)
        for _ in range(IMPUTATION_COUNT)
    )
    survival = pooled_fit.predict({"arm": 0, "sex": 0, "site": "b"}, times=TIME).iloc[0]
    return {
        "Size: pooled test of an imputed factor": pooled_fit.anova()["p.value"]["site"] < 0.05,
        "Coverage: pooled coefficient": is_covered(pooled_fit.tidy().iloc[2], 0),
        "Coverage: pooled survival": is_covered(survival, np.exp(-BASELINE_RATE * TIME)),
    }


def estimate_rates(evaluate, options, sample_count):
    """Return the percentage of `sample_count` calls `evaluate(rng, options)` with each outcome."""
    rng = np.random.default_rng(0)
    return 100 * pd.DataFrame([evaluate(rng, options) for _ in range(sample_count)]).mean()


# By name: the function that evaluates one sample, the number of samples, and the designs.
STUDIES = {
    "tests": (evaluate_term_tests, 400, list(DESIGN_OPTIONS)),
    "contrasts": (evaluate_contrasts, 250, list(DESIGN_OPTIONS)[1:]),
    "pooling": (evaluate_imputations, 200, list(DESIGN_OPTIONS)[1:2]),
}

if __name__ == "__main__":
    print_header("Percentage", "Samples", *DESIGN_OPTIONS)
    for study_name in sys.argv[1:] or STUDIES:
        evaluate, sample_count, designs = STUDIES[study_name]
        rates = {
            name: estimate_rates(evaluate, DESIGN_OPTIONS[name], sample_count) for name in designs
        }
        for outcome, row in pd.DataFrame(rates, columns=list(DESIGN_OPTIONS)).iterrows():
            rate_texts = ["" if pd.isna(rate) else f"{rate:.1f}" for rate in row]
            print_row(outcome, str(sample_count), *rate_texts)
