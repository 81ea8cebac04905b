"""The options that specify a longitudinal study and its causal estimator."""

from dataclasses import dataclass
from typing import Annotated, Any

from atrisk.cli.options import (
    OptionalText,
    OptionGroup,
    declare_column,
    declare_flag,
    declare_option,
)
from atrisk.cli.parsing import parse_number_or_text, split_commas
from atrisk.errors import get_choice


def _declare_column_list_option(help_text: str) -> Any:
    return declare_option(help_text, "COLUMNS")


def _declare_model_option(response_name: str) -> Any:
    return declare_option(f"Learner name or formula terms for the {response_name} model.", "MODEL")


@dataclass
class StudyOptions(OptionGroup):
    """The keyword arguments of `Study` and `Study.from_long`, which give each column's role."""

    baseline: Annotated[
        OptionalText, _declare_column_list_option("Baseline covariates, separated by commas.")
    ] = None
    covariates: Annotated[
        list[str] | None,
        _declare_column_list_option("Time-varying covariates. Repeat for each visit."),
    ] = None
    treatment: Annotated[
        OptionalText, _declare_column_list_option("Treatment at each visit, or one at baseline.")
    ] = None
    censoring: Annotated[
        OptionalText,
        _declare_column_list_option("Censoring indicator of each interval; 1 is newly censored."),
    ] = None
    censored_when: Annotated[
        OptionalText, declare_option("Value that indicates censoring (default 1).", "VALUE")
    ] = None
    outcome: Annotated[
        OptionalText,
        _declare_column_list_option("Final outcome, or the event indicator of each interval."),
    ] = None
    competing: Annotated[
        OptionalText, _declare_column_list_option("Competing risk indicator of each interval.")
    ] = None
    survival: Annotated[
        bool, declare_flag("survival", "Treat a single outcome column as an event indicator.")
    ] = False
    id: Annotated[OptionalText, declare_column("Subject identifiers, in long format.")] = None
    time: Annotated[OptionalText, declare_column("Visit times, in long format.")] = None
    end_time: Annotated[
        float | None, declare_option("End of follow-up, in long format.", "TIME")
    ] = None
    weights: Annotated[OptionalText, declare_column("Sampling weights.")] = None
    cluster: Annotated[OptionalText, declare_column("Cluster identifiers.")] = None

    def to_keywords(self) -> dict[str, Any]:
        keywords = super().to_keywords()
        for name in keywords.keys() & {
            "baseline",
            "treatment",
            "censoring",
            "competing",
            "outcome",
        }:
            if "," in keywords[name]:
                keywords[name] = split_commas(keywords[name])
        if self.covariates:
            keywords["covariates"] = [split_commas(columns) or [] for columns in self.covariates]
        if self.censored_when:
            keywords["censored_when"] = parse_number_or_text(self.censored_when)
        return keywords


@dataclass
class EstimatorOptions(OptionGroup):
    """The keyword arguments of `ltmle`, `ipw`, `gcomp` and `sdr`."""

    learner: Annotated[
        OptionalText,
        declare_option("Learner of every model: glm (default), boosting, forest or super.", "NAME"),
    ] = None
    history: Annotated[
        OptionalText,
        declare_option("Number of earlier visits in each model: auto (default), all or N.", "N"),
    ] = None
    pooled: Annotated[
        OptionalText,
        declare_option("Pool models over visits: auto (default), true or false.", "CHOICE"),
    ] = None
    treatment_model: Annotated[OptionalText, _declare_model_option("treatment")] = None
    censoring_model: Annotated[OptionalText, _declare_model_option("censoring")] = None
    outcome_model: Annotated[OptionalText, _declare_model_option("outcome")] = None
    covariate_model: Annotated[OptionalText, _declare_model_option("covariate")] = None
    stratify: Annotated[
        bool, declare_flag("stratify", "Fit every model to the subjects who follow the regime.")
    ] = False
    algorithm: Annotated[
        OptionalText,
        declare_option("Estimation of the weights: propensity (default) or density_ratio.", "NAME"),
    ] = None
    g_bound: Annotated[
        float | None, declare_option("Fixed lower bound on cumulative propensity scores.", "P")
    ] = None
    folds: Annotated[
        int | None, declare_option("Number of cross-fitting folds (default 5).", "N")
    ] = None
    variance: Annotated[
        OptionalText,
        declare_option("Variance estimator: auto, ic, sandwich, jackknife or bootstrap.", "NAME"),
    ] = None
    replicates: Annotated[
        int | None, declare_option("Number of jackknife or bootstrap replicates.", "N")
    ] = None
    seed: Annotated[int | None, declare_option("Random seed for folds and replicates.", "N")] = None
    n_jobs: Annotated[
        int | None, declare_option("Number of CPU cores to use; -1 uses all.", "N")
    ] = None

    def to_keywords(self) -> dict[str, Any]:
        keywords = super().to_keywords()
        if self.history and self.history.isdecimal():
            keywords["history"] = int(self.history)
        if self.pooled:
            pooled_option_values = {"auto": "auto", "true": True, "false": False}
            keywords["pooled"] = get_choice("pooled", self.pooled, pooled_option_values)
        return keywords
