"""Causal effects of longitudinal treatment regimes: TMLE, IPW, g-computation and SDR.

Each layer imports only the layers below it:

    api, analysis     The public estimators
    results           Estimates, contrasts, risk curves and diagnostics
    estimation        Weights, estimators, positivity checks and standard errors
    nuisance          Selection and fitting of the treatment, censoring and outcome models
    options           The options of an analysis
    data, learners    Studies and regimes; scikit-learn estimators as regression models
    numerics          Generalised linear models, splines and array utilities
"""

from atrisk.causal.analysis import Analysis
from atrisk.causal.api import gcomp, ipw, ltmle, sdr
from atrisk.causal.data.study import Study
from atrisk.causal.learners.training import SuperLearner
from atrisk.causal.options import Model
from atrisk.causal.results.estimates import Contrast, Estimates
from atrisk.causal.results.result import Result

__all__ = [
    "Analysis",
    "Contrast",
    "Estimates",
    "Model",
    "Result",
    "Study",
    "SuperLearner",
    "gcomp",
    "ipw",
    "ltmle",
    "sdr",
]
