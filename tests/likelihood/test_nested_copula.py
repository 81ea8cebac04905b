"""Kernel selection, mixed families and parameter validation in the nested copula evaluator."""

import jax.numpy as jnp
import numpy as np
import pytest

import atrisk as ar
from atrisk.copulas import Frank, Gumbel
from atrisk.margins import Uniform
from tests.support.copula_trees import (
    BUILT_IN_FAMILIES,
    CUSTOM_FAMILIES,
    assert_close,
    build_node,
    compile_flat_copula,
    compile_tree,
    flatten_parameters,
)


@pytest.mark.slow
def test_generator_determines_copula_regardless_of_class_name():
    @ar.copula
    class Clayton:
        theta: float

        def generator(self, t):
            return jnp.exp(-(t ** (1 / self.theta)))  # the Gumbel generator

        def generator_inv(self, u):
            return 1 - u  # incorrect, but used only as an initial guess

    class FrankSubclass(Frank):
        generator = Clayton.generator

    def evaluate_log_likelihood(family):
        return compile_flat_copula(family, [Uniform()] * 2).eval([0.3, 0.6], [2.0])

    assert_close(
        [evaluate_log_likelihood(Clayton), evaluate_log_likelihood(FrankSubclass)],
        [evaluate_log_likelihood(Gumbel)] * 2,
    )


@pytest.mark.slow
def test_likelihood_factorises_under_independent_root_of_another_family():
    pair = build_node("clayton", 2.0, 0, 1)
    pair_log_likelihood = compile_tree(pair).eval([0.3, 0.9], [2.0])
    tree_log_likelihood = compile_tree(build_node("gumbel", 1.0, pair, 2)).eval(
        [0.3, 0.9, 0.5], [1.0, 2.0]
    )
    assert_close(tree_log_likelihood, pair_log_likelihood - 0.5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tree", "families", "message"),
    [
        (
            build_node("clayton", 3, 0, build_node("clayton", 2, 1, 2)),
            BUILT_IN_FAMILIES,
            r"Clayton\(2\) inside Clayton\(3\)",
        ),
        (
            build_node("clayton", 2, 0, build_node("frank", 5, 1, 2)),
            BUILT_IN_FAMILIES,
            r"Frank\(5\) inside Clayton\(2\)",
        ),
        (
            build_node("gumbel", 3, 0, build_node("gumbel", 2.9, 1, 2)),
            CUSTOM_FAMILIES,
            "not a distribution",
        ),
        (build_node("gumbel", 0.9, 0, 1, 2), BUILT_IN_FAMILIES, "between 1 and"),
        (build_node("gumbel", 0.9, 0, 1, 2), CUSTOM_FAMILIES, "alternating sign"),
        (build_node("frank", -1, 0, 1, 2), BUILT_IN_FAMILIES, "negative only for a pair"),
    ],
)
def test_rejects_tree_that_is_not_a_distribution(tree, families, message):
    model = compile_tree(tree, families=families)
    with pytest.raises(ar.ModelError, match=message):
        model.eval(np.array([0.5, 0.6, 0.7]), flatten_parameters(tree))
