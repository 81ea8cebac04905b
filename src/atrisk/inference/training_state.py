"""The data and optimisation state that a fit retains, and that a saved model omits."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.inference.design_matrix import WhitenedDesignMatrix
from atrisk.optimize.newton import OptimizeResult
from atrisk.optimize.problem import OptimizationProblem


class TrainingState(NamedTuple):
    """The inputs of profile intervals, hypothesis tests, model checks and comparisons.

    Attributes:
        dataset: The fitted rows, or only a pilot sample of them if the data are partitioned.
        designs: The design matrices, by the name of the parameter that each predicts.
        problem: The likelihood that `solution` maximises. None if the estimates maximise no single
            likelihood, as in a two-stage fit.
        solution: The maximum, in the coordinates of `problem`.
        jacobian: The derivatives of the reported parameters with respect to those coordinates.
        compute_contributions: Returns the likelihood terms that `Fit.contributions` reports.
        scores: The score contributions, with shape (parameters, independent units), if the robust
            standard errors are computed from them alone.
    """

    dataset: SurvivalDataset
    designs: dict[str, WhitenedDesignMatrix]
    problem: OptimizationProblem | None
    solution: OptimizeResult
    jacobian: np.ndarray
    compute_contributions: Callable[[], pd.DataFrame]
    scores: np.ndarray | None = None
