"""The predicted risks of several models at several times, with the records that test them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from atrisk.core.types import DataLike
from atrisk.metrics.predictions import (
    ArraysByModel,
    Predictions,
    read_risks,
    validate_baseline_risks,
)
from atrisk.metrics.product_limit import HorizonOutcomes
from atrisk.metrics.sample import EvaluationSample, SampleOptions, read_sample


class HorizonPredictions(NamedTuple):
    """The `risks` of each model at `times`, with shape (times, rows), for the rows of `sample`."""

    sample: EvaluationSample
    times: np.ndarray
    risks: ArraysByModel

    @staticmethod
    def from_data(
        metric_name: str,
        response: str,
        data: DataLike,
        risks: Predictions,
        times: ArrayLike,
        options: SampleOptions,
    ) -> HorizonPredictions:
        """Read and validate the arguments of a public metric, which errors call `metric_name`."""
        sample = read_sample(response, data, options)
        sample.validate_right_censoring(metric_name)
        time_points, risks_by_model = read_risks(sample, data, risks, times)
        for model_risks in risks_by_model.values():
            validate_baseline_risks(sample, model_risks)
        return HorizonPredictions(sample, time_points, risks_by_model)

    def iterate_horizons(self) -> Iterator[tuple[HorizonOutcomes, ArraysByModel]]:
        """Yield for each time the weighted outcomes, and by model the risk of each row."""
        for index, time in enumerate(self.times.tolist()):
            model_risks = {model: matrix[index] for model, matrix in self.risks.items()}
            yield self.sample.weight_outcomes(time), model_risks
