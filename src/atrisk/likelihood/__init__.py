"""Log-likelihoods of censored event times: univariate, or under a nested copula or a frailty."""

from atrisk.likelihood.compiled import CompiledModel, compile_model
from atrisk.likelihood.leaves import marginal
from atrisk.likelihood.univariate import log_likelihood

__all__ = ["CompiledModel", "compile_model", "log_likelihood", "marginal"]
