"""The likelihood of partitioned data, with a dataset in memory as its only partition."""

import numpy as np
import pytest

import atrisk as ar
from atrisk.compilation.runtime import jax_scope
from atrisk.models.parametric.distributed_likelihood import DistributedLikelihood, WorkerSpec


@jax_scope
def test_matches_in_memory_likelihood(lung):
    fit = ar.fit("Surv(time, event) ~ age + sex", lung)
    dataset = fit.get_dataset()
    designs = list(fit.get_training_state().designs.values())
    worker_spec = WorkerSpec(fit.predictor.family, fit.predictor.predictor_specs, designs)
    in_memory_likelihood = worker_spec.build_likelihood(dataset)
    distributed_likelihood = DistributedLikelihood(dataset, worker_spec, in_memory_likelihood)
    parameters = np.array([6.0, 0.1, -0.1, 0.2])

    assert distributed_likelihood.total_weight == in_memory_likelihood.total_weight
    assert distributed_likelihood.select_subsample() is in_memory_likelihood
    np.testing.assert_allclose(
        distributed_likelihood(parameters).hessian, in_memory_likelihood(parameters).hessian
    )
    compressed_scores = distributed_likelihood.compute_scores(parameters)
    unit_scores = in_memory_likelihood.compute_scores(parameters)
    np.testing.assert_allclose(compressed_scores @ compressed_scores.T, unit_scores @ unit_scores.T)
    with pytest.raises(ar.ModelError, match="rows in memory"):
        distributed_likelihood.compute_contributions(parameters)
