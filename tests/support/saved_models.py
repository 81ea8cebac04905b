"""One fit of each kind that can be saved.

`python -m tests.support.saved_models` adds the current format's missing files to `tests/saved`. It
never rewrites a file, since every release must load the files of earlier ones.
"""

import functools
import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import atrisk as ar
from atrisk.margins import Margin, positive
from atrisk.serialization.document import FORMAT_VERSION

SAVED_MODELS_DIRECTORY = Path(__file__).parents[1] / "saved"
EXPECTED_VALUES_PATH = SAVED_MODELS_DIRECTORY / "answers.json"


class Lomax(Margin):
    """A custom distribution: S(t) = (1 + t / scale)**-shape."""

    shape: float = positive()
    scale: float = positive()

    def log_survival(self, t):
        return -self.shape * jnp.log1p(t / self.scale)


RANDOM_EFFECT_TERMS = "treated + (1 | id)"
STATEFUL_TERMS = (
    "treated * center(risk) + poly(id, 2) + bs(id % 7, df=4) + C(type, contr.sum) + I(risk > 9)"
    " + offset(risk / 50)"
)
# The terms and the options of each fit, by the name that its files start with.
MODEL_CASES = {
    "weibull": ("treated + risk", {"entry": "start", "weights": "risk"}),
    "terms": (STATEFUL_TERMS, {}),
    "ancillary": ("treated + strata(type)", {"dist": "lognormal", "ancillary": "~ risk"}),
    "cure": ("risk", {"cure": "~ relevel(treated, ref='yes')"}),
    "spline": ("treated + scale(id) + cr(risk, df=2, constraints='center')", {"dist": "spline"}),
    "piecewise": ("C(risk)", {"dist": "piecewise"}),
    "fixed": ("treated + risk", {"fixed": {"shape": 2, "risk": -0.1}}),
    "excess": ("treated", {"scale": "ph", "background_hazard": "rate"}),
    "custom": ("treated", {"dist": Lomax}),
    "cox": ("treated + risk + strata(type)", {"dist": "cox", "entry": "start"}),
    "cox_robust": ("treated + strata(type)", {"dist": "cox", "weights": "risk", "cluster": "id"}),
    "cox_time_varying": (
        "treated + risk + strata(type)",
        {"dist": "cox", "entry": "start", "time_varying": {"treated": "spline", "risk": [12, 30]}},
    ),
    "spline_time_varying": (
        "treated + risk",
        {"dist": "spline", "scale": "po", "knots": 1, "time_varying": {"treated": "log(t)"}},
    ),
    "lasso": ("treated + risk + type", {"dist": "cox", "penalty": 0.02, "unpenalised": "treated"}),
    "elastic_net": ("treated + risk", {"penalty": 0.02, "l1_ratio": 0.5}),
    "smooth": ("treated + pspline(risk)", {"dist": "cox"}),
    "cox_firth": ("treated + risk", {"dist": "cox", "firth": True}),
    "cox_exact": ("treated + strata(type)", {"dist": "cox", "ties": "exact"}),
    "cox_infinite": ("treated + I(id == 5)", {"dist": "cox"}),
    "cox_interval": ("treated + risk + strata(type)", {"dist": "cox", "entry": "start"}),
    "cox_crossed": ("risk + (1 | id) + (1 | treated)", {"dist": "cox"}),
    "cox_null": ("1", {"dist": "cox"}),
    "cox_frailty": (RANDOM_EFFECT_TERMS, {"dist": "cox", "frailty": "gamma"}),
    "cox_copula": ("treated", {"dist": "cox", "copula": "clayton", "cluster": "id"}),
    "frailty": (RANDOM_EFFECT_TERMS, {"frailty": "gamma"}),
    "discrete": (RANDOM_EFFECT_TERMS, {"frailty": "discrete", "points": [0.5, 3]}),
    "normal": (RANDOM_EFFECT_TERMS, {}),
    "copula": ("treated", {"copula": "clayton", "cluster": "id"}),
    "nested": ("treated", {"copula": "clayton", "cluster": "type/id"}),
    "dropout": ("treated", {"censoring": "~ risk", "tau": 0.3, "administrative": False}),
    "competing": ("treated", {"dist": "cox", "cause": "type"}),
    "fine_gray": ("treated", {"dist": "cox", "cause": "type", "model": "fine_gray"}),
    "dependence": ("treated", {"copula": "frank", "dependence": "~ type", "cluster": "id"}),
}
_INTERVAL_CENSORED_CASES = {"cox_interval"}


def load_training_data():
    """Return the retinopathy data, with entry times "start" and bounds "lower" and "upper"."""
    eyes = ar.datasets.load("retinopathy")
    lower = eyes.time // 12 * 12  # as if each eye were examined yearly
    return eyes.assign(
        start=(eyes.time > 5) * (eyes.id % 4),
        rate=eyes.risk / 5000,
        lower=lower,
        upper=np.where(eyes.event, lower + 12, np.inf),
    )


def build_case_formula(case_name):
    """Return the formula of `MODEL_CASES[case_name]`."""
    has_intervals = case_name in _INTERVAL_CENSORED_CASES
    response = "Interval(lower, upper)" if has_intervals else "Surv(time, event)"
    return f"{response} ~ {MODEL_CASES[case_name][0]}"


@functools.cache
def fit_model_case(case_name):
    """Return the fit of `MODEL_CASES[case_name]`, which all the tests of a process share."""
    _, options = MODEL_CASES[case_name]
    fit_model = ar.competing if "cause" in options else ar.fit
    return fit_model(build_case_formula(case_name), load_training_data(), **options)


def compute_reference_values(fit):
    """Return a flat list of the log-likelihood, coefficients, SEs and some predictions of `fit`."""
    predictions = fit.predict(load_training_data().iloc[[20, 51, 300]], times=[10, 40])
    tables = fit.coef, fit.se.fillna(-1), predictions[["estimate", "std.error"]].fillna(-1)
    return [fit.loglik, *(value for table in tables for value in table.to_numpy().flat)]


def mark_slow_cases(names, quick_case_names):
    """Return `names` as pytest parameters, marked slow unless in `quick_case_names`.

    A file name, such as "cox-1.json", is matched by its part before the hyphen.
    """
    return [
        pytest.param(name, marks=[] if name.split("-")[0] in quick_case_names else pytest.mark.slow)
        for name in names
    ]


def write_missing_files():
    """Save each of `MODEL_CASES` that has no file in the current format, with expected values."""
    expected_values = json.loads(EXPECTED_VALUES_PATH.read_text())
    for case_name in MODEL_CASES:
        path = SAVED_MODELS_DIRECTORY / f"{case_name}-{FORMAT_VERSION}.json"
        if path.exists():
            continue
        ar.save(fit_model_case(case_name), path)
        expected_values[path.name] = compute_reference_values(ar.load(path, dist=Lomax))
        lines = [
            f"{json.dumps(name)}: {json.dumps(values)}" for name, values in expected_values.items()
        ]
        EXPECTED_VALUES_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write_missing_files()
