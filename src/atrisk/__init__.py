"""Survival analysis for censored, truncated and clustered event times, and causal inference."""

import importlib
from typing import TYPE_CHECKING, Any

from atrisk.compilation.startup import enable_float64_by_default, install_fork_detection
from atrisk.errors import AtriskError, ConvergenceError, DataError, EmptyRiskSetWarning, ModelError
from atrisk.version import __version__ as __version__

if TYPE_CHECKING:
    from atrisk import copulas, datasets, frailties, margins, metrics, sklearn
    from atrisk.api.competing import competing
    from atrisk.api.fit import fit
    from atrisk.api.fit_copula import fit_copula
    from atrisk.api.reliability import reliability
    from atrisk.api.sensitivity import sensitivity
    from atrisk.causal import Analysis, Model, Result, Study, SuperLearner, gcomp, ipw, ltmle, sdr
    from atrisk.copulas import copula
    from atrisk.data.episodes import merge_episodes, split_episodes
    from atrisk.diagnostics.result import Check
    from atrisk.io.source import Source
    from atrisk.likelihood import CompiledModel, compile_model, log_likelihood, marginal
    from atrisk.models.competing_risks.check import CompetingCheck
    from atrisk.models.competing_risks.result import CompetingFit
    from atrisk.models.dependent_censoring.sensitivity import Sensitivity
    from atrisk.models.pseudo_likelihood.result import CopulaFit
    from atrisk.models.reliability.result import Reliability
    from atrisk.nonparametric.cumulative_incidence import Incidence
    from atrisk.nonparametric.estimation import curve
    from atrisk.nonparametric.survival_curve import Curve
    from atrisk.regression.comparison import compare, lrtest
    from atrisk.regression.penalised_fit import PenalisedFit
    from atrisk.regression.pooled_fit import PooledFit
    from atrisk.regression.pooling import pool
    from atrisk.regression.publication_table import PublicationTable
    from atrisk.regression.result import Fit
    from atrisk.regression.subgroups import Subgroups
    from atrisk.regression.validation.result import Validation
    from atrisk.report import plot, write_report
    from atrisk.serialization import load, save

__all__ = [
    "Analysis",
    "AtriskError",
    "Check",
    "CompetingCheck",
    "CompetingFit",
    "CompiledModel",
    "ConvergenceError",
    "CopulaFit",
    "Curve",
    "DataError",
    "EmptyRiskSetWarning",
    "Fit",
    "Incidence",
    "Model",
    "ModelError",
    "PenalisedFit",
    "PooledFit",
    "PublicationTable",
    "Reliability",
    "Result",
    "Sensitivity",
    "Source",
    "Study",
    "Subgroups",
    "SuperLearner",
    "Validation",
    "compare",
    "competing",
    "compile_model",
    "copula",
    "copulas",
    "curve",
    "datasets",
    "fit",
    "fit_copula",
    "frailties",
    "gcomp",
    "ipw",
    "load",
    "log_likelihood",
    "lrtest",
    "ltmle",
    "marginal",
    "margins",
    "merge_episodes",
    "metrics",
    "plot",
    "pool",
    "reliability",
    "save",
    "sdr",
    "sensitivity",
    "sklearn",
    "split_episodes",
    "write_report",
]

# The module of each export, which is imported on first use so that `import atrisk` is fast.
_EXPORTS_BY_MODULE = {
    "api.competing": ["competing"],
    "api.fit": ["fit"],
    "api.fit_copula": ["fit_copula"],
    "api.reliability": ["reliability"],
    "api.sensitivity": ["sensitivity"],
    "causal": [
        "Analysis",
        "Model",
        "Result",
        "Study",
        "SuperLearner",
        "gcomp",
        "ipw",
        "ltmle",
        "sdr",
    ],
    "copulas": ["copula"],
    "data.episodes": ["merge_episodes", "split_episodes"],
    "diagnostics.result": ["Check"],
    "io.source": ["Source"],
    "likelihood": ["CompiledModel", "compile_model", "log_likelihood", "marginal"],
    "models.competing_risks.check": ["CompetingCheck"],
    "models.competing_risks.result": ["CompetingFit"],
    "models.dependent_censoring.sensitivity": ["Sensitivity"],
    "models.pseudo_likelihood.result": ["CopulaFit"],
    "models.reliability.result": ["Reliability"],
    "nonparametric.cumulative_incidence": ["Incidence"],
    "nonparametric.estimation": ["curve"],
    "nonparametric.survival_curve": ["Curve"],
    "regression.comparison": ["compare", "lrtest"],
    "regression.penalised_fit": ["PenalisedFit"],
    "regression.pooled_fit": ["PooledFit"],
    "regression.pooling": ["pool"],
    "regression.publication_table": ["PublicationTable"],
    "regression.result": ["Fit"],
    "regression.subgroups": ["Subgroups"],
    "regression.validation.result": ["Validation"],
    "report": ["plot", "write_report"],
    "serialization": ["load", "save"],
}
_MODULE_BY_EXPORT = {name: module for module, names in _EXPORTS_BY_MODULE.items() for name in names}
_ACOPULA_SWITCHES = (
    "register_composition",
    "set_compile_cache_dir",
    "set_composition_fallback",
    "set_stable_log",
)

enable_float64_by_default()
install_fork_detection()


def __getattr__(name: str) -> Any:
    if name in _MODULE_BY_EXPORT:
        module = importlib.import_module(f"atrisk.{_MODULE_BY_EXPORT[name]}")
        globals()[name] = getattr(module, name)
        return globals()[name]
    if name in __all__:
        return importlib.import_module(f"atrisk.{name}")
    if name in _ACOPULA_SWITCHES:  # `from atrisk import` would hide an AttributeError's message
        raise ImportError(
            f"{name} is a switch of acopula. atrisk chooses its numerical methods and manages its "
            "compilation cache itself, so delete the import and the calls."
        )
    raise AttributeError(f"module 'atrisk' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
