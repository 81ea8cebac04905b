"""The `atrisk ltmle` command."""

import inspect
import re
import tomllib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import atrisk as ar
from atrisk.cli.causal_options import EstimatorOptions, StudyOptions
from atrisk.cli.options import (
    FileArgument,
    declare_flag,
    declare_option,
)
from atrisk.cli.parsing import (
    parse_number_or_text,
)
from atrisk.cli.reading_options import ReadingOptions
from atrisk.cli.registration import register_command
from atrisk.cli.results import ResultWithTables
from atrisk.core.result import ResultBase
from atrisk.errors import ModelError, get_choice, parse_choice
from atrisk.formula.scanning import split_top_level

app = typer.Typer()

_REGIME_PATTERN = re.compile(r"\s*(?P<name>[^=<>!]+?)\s*=(?!=)(?P<rules>.+)")


@register_command(
    app,
    "ltmle",
    "atrisk ltmle cohort.csv --baseline W1,W2 --covariates L0 --covariates L1 \\",
    "  --treatment A0,A1 --censoring C1,C2 --outcome Y1,Y2 \\",
    "  --regime 'high=L{t} > 0' --regime never=0 --report cohort.html",
    has_progress_bar=False,
)
def run_ltmle(
    file: FileArgument,
    study_options: StudyOptions,
    regime: Annotated[
        list[str] | None,
        declare_option(
            "Treatment regime, or NAME=RULE,RULE,... with a rule for each visit. Repeatable. "
            "Default: always=1 and never=0.",
            "NAME=RULE",
        ),
    ] = None,
    config: Annotated[
        Path | None,
        declare_option("TOML file with the sections [study], [regimes] and [options].", "FILE"),
    ] = None,
    estimator: Annotated[
        str, declare_option("Estimator: ltmle (default), ipw, gcomp, monte_carlo or sdr.", "NAME")
    ] = "ltmle",
    curve: Annotated[bool, declare_flag("curve", "Also report the risk at every time.")] = False,
    diagnostics: Annotated[
        bool, declare_flag("diagnostics", "Also report overlap, covariate balance and positivity.")
    ] = False,
    *,
    estimator_options: EstimatorOptions,
    reading_options: ReadingOptions,
) -> ResultBase:
    """Estimate the mean outcome or risk under treatment regimes."""
    config_sections = _read_settings(config)
    regimes = (
        _parse_regimes(regime or []) or config_sections["regimes"] or {"always": 1, "never": 0}
    )
    run_estimator = _get_estimator(estimator)
    study_keywords = study_options.to_keywords()
    study = _build_study(
        reading_options.build_source(file), config_sections["study"] | study_keywords
    )

    # The estimators also take `weights` and `cluster`, which would override the command line's.
    keywords = {
        name: value
        for name, value in config_sections["options"].items()
        if name not in study_keywords
    }
    option_names = [
        name
        for name in inspect.signature(run_estimator).parameters
        if name not in ("study", "regimes")
    ]
    keywords = _normalise_keywords(keywords, option_names, "option")
    result = run_estimator(study, regimes, **keywords | estimator_options.to_keywords())

    extra_tables = {}
    if curve:
        extra_tables["curve"] = result.curve()
    if diagnostics:
        extra_tables["diagnostics"] = result.diagnostics()
        extra_tables["balance"] = result.balance()
        extra_tables["positivity"] = result.positivity()
    if result.estimator == "monte_carlo":
        extra_tables["natural_course"] = result.natural_course()
    return ResultWithTables(result, extra_tables)


def _get_estimator(name: str) -> Callable[..., ar.Result]:
    """Return the causal estimator function called `name`, such as "ltmle" or "ipw"."""
    estimators: dict[str, Callable[..., ar.Result]] = {
        "ltmle": ar.ltmle,
        "ipw": ar.ipw,
        "gcomp": ar.gcomp,
        "sdr": ar.sdr,
        "monte_carlo": partial(ar.gcomp, method="monte_carlo"),
    }
    return get_choice("estimator", name, estimators)


def _parse_regimes(regime_definitions: list[str]) -> dict[str, Any]:
    """Parse each NAME=RULE,... of `regime_definitions` into treatment rules, keyed by name.

    A regime has one rule for all visits, or a list with a rule for each visit.
    """
    regimes = {}
    for regime_definition in regime_definitions:
        match = _REGIME_PATTERN.fullmatch(regime_definition)
        if not match or match["name"] in regimes:
            raise ModelError(
                f"The regime {regime_definition!r} needs a unique name, as in --regime late=0,0,1."
            )
        treatment_rules = [
            parse_number_or_text(rule) for rule in split_top_level(match["rules"], ",")
        ]
        regimes[match["name"]] = treatment_rules if len(treatment_rules) > 1 else treatment_rules[0]
    return regimes


def _read_settings(path: Path | None) -> dict[str, dict[str, Any]]:
    """Return the "study", "regimes" and "options" tables of the TOML file at `path`, by name.

    A table is empty if the file lacks it, or if `path` is None.
    """
    settings: dict[str, dict[str, Any]] = {"study": {}, "regimes": {}, "options": {}}
    try:
        toml_document = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path else {}
    except (OSError, ValueError) as error:
        raise ModelError(f"Cannot read the settings in {path}: {error}") from None
    for name, section in toml_document.items():
        if not isinstance(section, dict):
            raise ModelError(f"In {path}, put {name} under [study], [regimes] or [options].")
        get_choice("section", name, settings).update(section)
    return settings


def _build_study(source: ar.Source | Path, keywords: dict[str, Any]) -> ar.Study:
    """Return a `Study` of the data file `source`, passing `keywords` to its constructor.

    The data are read in long format if `keywords` has "id" or "time", and otherwise in wide format.
    """
    study_constructor: Callable[..., ar.Study] = ar.Study
    if "id" in keywords or "time" in keywords:
        study_constructor = ar.Study.from_long
        keywords = {"survival": False} | keywords
        covariates = keywords.get("covariates")
        if covariates and isinstance(covariates[0], list):
            keywords["covariates"] = [name for names in covariates for name in names]
    elif keywords.pop("survival", False) and isinstance(keywords.get("outcome"), str):
        keywords["outcome"] = [keywords["outcome"]]  # in wide format, a list means survival

    _, *parameters = inspect.signature(study_constructor).parameters.values()
    keywords = _normalise_keywords(
        keywords, [parameter.name for parameter in parameters], "setting"
    )
    for parameter in parameters:
        name = parameter.name
        if parameter.default is parameter.empty and name not in keywords:
            raise ModelError(f"Name the {name} with --{name}, or in a --config file.")
    return study_constructor(source, **keywords)


def _normalise_keywords(
    keywords: dict[str, Any], valid_names: list[str], key_noun: str
) -> dict[str, Any]:
    """Return `keywords` with each key matched case-insensitively to one of `valid_names`.

    An unknown key raises a ModelError that suggests the nearest name. `key_noun`, such as "option",
    is the word for a key in that message.
    """
    return {parse_choice(key_noun, name, *valid_names): value for name, value in keywords.items()}
