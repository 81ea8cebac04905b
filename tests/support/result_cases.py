"""One case of every kind of result. A line in `RESULT_CASES` adds a result to tests/contract."""

import functools
from dataclasses import dataclass, field

import numpy as np

import atrisk as ar
from atrisk.api.capabilities import select_model_kind
from atrisk.formula.parser import Formula
from atrisk.registry import Feature
from atrisk.regression.spec import FitOptions
from tests.support.saved_models import (
    MODEL_CASES,
    build_case_formula,
    fit_model_case,
    load_training_data,
)

TREATMENT_FORMULA = "Surv(time, event) ~ treated"
WEIGHTS_AND_CLUSTERS = frozenset({Feature.WEIGHTS, Feature.ROBUST})


def format_command_options(options):
    """Return the command line arguments for the keyword arguments `options`."""
    arguments = []
    for name, value in options.items():
        arguments += [f"--{name.replace('_', '-')}", format_option_value(value)]
    return arguments


def format_option_value(value):
    """Return the command line text of an option's `value`, which may be a list or a dictionary."""
    if isinstance(value, dict):
        return "; ".join(f"{key}={format_option_value(item)}" for key, item in value.items())
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


@dataclass(frozen=True)
class FormulaCase:
    """A test case that calls `atrisk.<command>(formula, data, **options)` or its CLI command."""

    command: str
    formula: str
    options: dict = field(default_factory=dict)

    features = WEIGHTS_AND_CLUSTERS  # the features that the contracts expect to be supported
    has_frequency_weights = True  # if false, weights are always sampling weights

    def load_data(self):
        """Return the data, whose column "id" identifies clusters."""
        return load_training_data()

    def compute_result(self, data, **overrides):
        """Run the case's analysis on `data`, with the keywords `overrides` replacing `options`."""
        return getattr(ar, self.command)(self.formula, data, **self.options | overrides)

    def compute_default_result(self):
        return self.compute_result(self.load_data())

    def list_command_arguments(self, data_path):
        """Return the `atrisk` command line arguments that run this case on the file `data_path`."""
        return [self.command, data_path, self.formula, *format_command_options(self.options)]


class RegressionCase(FormulaCase):
    """A test case that fits a regression. `MODEL_KINDS` lists the features that it supports."""

    def build_fit_options(self, formula=None, **overrides):
        return FitOptions(formula=Formula(formula or self.formula), **self.options | overrides)

    @property
    def model_kind(self):
        return select_model_kind(self.build_fit_options())[0]

    @property
    def features(self):
        return self.model_kind.features


class SavedModelCase(RegressionCase):
    """A test case for the regression `MODEL_CASES[case_name]`, which reuses its cached fit."""

    def __init__(self, case_name):
        _, options = MODEL_CASES[case_name]
        command = "competing" if "cause" in options else "fit"
        super().__init__(command, build_case_formula(case_name), options)
        self.case_name = case_name

    def compute_default_result(self):
        return fit_model_case(self.case_name)


class CheckCase(FormulaCase):
    """A test case whose result is `check()` of a fitted regression."""

    def load_data(self):
        """Return the data indexed by CSV line number, which is how the CLI identifies rows."""
        data = super().load_data()
        return data.set_axis(data.index + 2)

    def compute_result(self, data, **overrides):
        return ar.fit(self.formula, data, **self.options | overrides).check()


class SubgroupsCase(FormulaCase):
    """A test case whose result is the effect of treatment in each type of diabetes."""

    def compute_result(self, data, **overrides):
        fit = ar.fit(self.formula, data, **self.options | overrides)
        return fit.subgroups("treated", "type", data)

    def list_command_arguments(self, data_path):
        arguments = super().list_command_arguments(data_path)
        return [*arguments, "--treatment", "treated", "--by", "type"]


class ValidationCase(FormulaCase):
    """A test case that validates a fit on the data to which it was fitted."""

    def compute_result(self, data, **overrides):
        return ar.fit(self.formula, data, **self.options | overrides).validate(data, times=[12, 36])

    def list_command_arguments(self, data_path):
        arguments = super().list_command_arguments(data_path)
        return [*arguments, "--newdata", data_path, "--times", "12,36"]


class PooledCase(FormulaCase):
    """A test case that pools two fits to the same data."""

    def compute_result(self, data, **overrides):
        return ar.pool([ar.fit(self.formula, data, **self.options | overrides)] * 2)

    def list_command_arguments(self, data_path):
        return ["pool", self.formula, data_path, data_path, *format_command_options(self.options)]


class CompetingCheckCase(CheckCase):
    """A test case whose result is `check()` of a competing risks regression."""

    def compute_result(self, data, **overrides):
        return ar.competing(self.formula, data, **self.options | overrides).check()

    def list_command_arguments(self, data_path):
        return [*super().list_command_arguments(data_path), "--check"]


class RankCopulaCase:
    """A test case that fits a copula to the ranks of paired times, without weights or clusters."""

    features = frozenset()

    def load_data(self):
        paired_eye_data = load_training_data().pivot(index="id", columns="treated")[
            ["time", "event"]
        ]
        paired_eye_data.columns = ["_".join(names) for names in paired_eye_data.columns]
        return paired_eye_data.reset_index()

    def compute_result(self, data, **overrides):
        events = ["event_no", "event_yes"]
        return ar.fit_copula(data, ["time_no", "time_yes"], events=events, **overrides)

    def compute_default_result(self):
        return self.compute_result(self.load_data())

    def list_command_arguments(self, data_path):
        return ["copula", data_path, "time_no,time_yes", "--events", "event_no,event_yes"]


@dataclass(frozen=True)
class CausalCase:
    """A test case for the risks if always and never treated, by `atrisk.<estimator>`."""

    estimator: str

    features = WEIGHTS_AND_CLUSTERS
    has_frequency_weights = False

    @property
    def options(self):
        return {"history": "all", "pooled": False, "g_bound": 0.01, "variance": "ic"}

    @property
    def columns(self):
        return {"treatment": ["A0", "A1"], "censoring": ["C1", "C2"], "outcome": ["Y1", "Y2"]}

    def load_data(self):
        return ar.datasets.load("feedback").head(600).assign(id=np.arange(600) // 3)

    def compute_result(self, data, **overrides):
        study = ar.Study(data, covariates=[["L0"], ["L1"]], **self.columns)
        estimate_risks = getattr(ar, self.estimator)
        return estimate_risks(study, {"always": 1, "never": 0}, **self.options | overrides)

    def compute_default_result(self):
        return self.compute_result(self.load_data())

    def list_command_arguments(self, data_path):
        options = format_command_options(self.columns | self.options)
        covariates = ["--covariates", "L0", "--covariates", "L1"]
        return ["ltmle", data_path, "--estimator", self.estimator, *covariates, *options]


RESULT_CASES = {
    "parametric": SavedModelCase("weibull"),
    "parametric_copula": SavedModelCase("copula"),
    "parametric_frailty": SavedModelCase("frailty"),
    "gaussian_effects": SavedModelCase("normal"),
    "dependent_censoring": SavedModelCase("dropout"),
    "cox": SavedModelCase("cox"),
    "cox_time_varying": SavedModelCase("cox_time_varying"),
    "spline_time_varying": SavedModelCase("spline_time_varying"),
    "lasso": SavedModelCase("lasso"),
    "elastic_net": SavedModelCase("elastic_net"),
    "smooth": SavedModelCase("smooth"),
    "cox_interval": SavedModelCase("cox_interval"),
    "cox_crossed": SavedModelCase("cox_crossed"),
    "cox_copula": SavedModelCase("cox_copula"),
    "cox_frailty": SavedModelCase("cox_frailty"),
    "toy": RegressionCase("fit", TREATMENT_FORMULA, {"dist": "toy", "entry": "start"}),
    "competing_cox": SavedModelCase("competing"),
    "competing_parametric": RegressionCase("competing", TREATMENT_FORMULA, {"cause": "type"}),
    "fine_gray": SavedModelCase("fine_gray"),
    "competing_check": CompetingCheckCase(
        "competing", TREATMENT_FORMULA, {"cause": "type", "dist": "cox"}
    ),
    "kaplan_meier": FormulaCase("curve", TREATMENT_FORMULA),
    "turnbull": FormulaCase("curve", "Interval(lower, upper) ~ treated"),
    "incidence": FormulaCase("curve", TREATMENT_FORMULA, {"cause": "type"}),
    "sensitivity": FormulaCase(
        "sensitivity", TREATMENT_FORMULA, {"taus": [0.3], "administrative": False}
    ),
    "reliability": FormulaCase("reliability", TREATMENT_FORMULA, {"method": "wald"}),
    "check": CheckCase("check", TREATMENT_FORMULA, {"dist": "cox"}),
    "subgroups": SubgroupsCase("subgroups", TREATMENT_FORMULA, {"dist": "cox"}),
    "validation": ValidationCase("validate", TREATMENT_FORMULA, {"dist": "cox"}),
    "pooled": PooledCase("pool", TREATMENT_FORMULA, {"dist": "cox"}),
    "rank_copula": RankCopulaCase(),
    "ltmle": CausalCase("ltmle"),
}


@functools.cache
def get_result(case_name):
    """Return the default result of `RESULT_CASES[case_name]`, computed once in each process."""
    return RESULT_CASES[case_name].compute_default_result()
