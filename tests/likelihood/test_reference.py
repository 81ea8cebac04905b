"""Copula log-likelihoods and gradients against ball arithmetic; see reference/README.md."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

import atrisk as ar
from atrisk.margins import Weibull
from tests.support.copula_trees import (
    BUILT_IN_FAMILIES,
    CUSTOM_FAMILIES,
    assert_close,
    compile_tree,
    flatten_parameters,
)

CASES = {
    case["name"]: case
    for case in json.loads((Path(__file__).parents[1] / "reference/copula.json").read_text())
}


def compile_case(name, families):
    """Return the compiled model, the data row and the parameters of the reference case `name`.

    `families` maps the names of copula families to the classes that implement them.
    """
    case = CASES[name]

    def build_leaf(leaf_index, obs):
        entry = obs[2, leaf_index] if case["entry"] else 0
        margin = Weibull(**case["margins"][leaf_index])
        return ar.marginal(margin, lower=obs[0, leaf_index], upper=obs[1, leaf_index], entry=entry)

    upper = [np.inf if bound is None else bound for bound in case["upper"]]
    row = np.array([case["lower"], upper, case["entry"] or [0] * len(upper)])
    return compile_tree(case["tree"], build_leaf, families), row, flatten_parameters(case["tree"])


def compute_value_and_gradient(name, families):
    model, row, theta = compile_case(name, families)
    return jax.value_and_grad(model.eval, 1)(row, theta)


def assert_matches_reference(name, families):
    value, gradient = compute_value_and_gradient(name, families)
    assert_close(value, CASES[name]["loglik"])
    assert_close(gradient, CASES[name]["grad"])


def mark_slow(*names):
    return [pytest.param(name, marks=pytest.mark.slow) for name in names]


# One case of each category.
QUICK_CASES = [
    "all-censored-joe-flat-d50",
    "delayed-entry-gumbel-nested-d6",
    "dimension-amh-flat-d200",
    "dimension-clayton-flat-d5000",
    "dimension-inverse-gaussian-flat-d50",
    "equal-theta-clayton-nested-d6",
    "far-tail-joe-nested-d5",
    "near-independence-bb1-flat-d3",
    "negative-dependence-frank-flat-d2-2",
    "no-information-gumbel-nested-d5",
    "pair-gumbel-flat-d2-ei",
    "same-family-amh-nested-d14",
    "strong-dependence-frank-flat-d25",
]


# The other cases take long to compile, so all but every 16th are also marked exhaustive.
SLOW_CASES = [
    pytest.param(
        name, marks=[pytest.mark.slow, pytest.mark.exhaustive] if index % 16 else pytest.mark.slow
    )
    for index, name in enumerate(name for name in CASES if name not in QUICK_CASES)
]


@pytest.mark.parametrize("name", [*QUICK_CASES, *SLOW_CASES])
def test_built_in_family_matches_reference(name):
    assert_matches_reference(name, BUILT_IN_FAMILIES)


@pytest.mark.parametrize(
    "name",
    [
        "pair-joe-flat-d2-re",
        "far-tail-clayton-flat-d3",
        *mark_slow(
            "equal-theta-clayton-nested-d6",
            "dimension-bb1-flat-d10",
            "dimension-clayton-flat-d5000",
            "delayed-entry-clayton-flat-d2",
            "negative-dependence-frank-flat-d2",
            "dimension-inverse-gaussian-flat-d50",
            "dimension-joe-flat-d200",
            "no-information-gumbel-nested-d5",
            "cross-family-amh-clayton-nested-d30",
            "same-family-frank-nested-d19",
            "large-child-gumbel-nested-d155",
        ),
    ],
)
def test_custom_generator_matches_reference(name):
    assert_matches_reference(name, CUSTOM_FAMILIES)


@pytest.mark.parametrize("name", ["dimension-amh-flat-d200", "strong-dependence-frank-flat-d25"])
@pytest.mark.slow
def test_cancellation_in_custom_generator_raises(name):
    model, row, theta = compile_case(name, CUSTOM_FAMILIES)
    with pytest.raises(ar.ModelError, match="loses precision"):
        model.eval(row, theta)


@pytest.mark.slow
def test_gradient_is_nan_when_cancellation_makes_it_inaccurate():
    name = "near-independence-inverse-gaussian-flat-d30"
    value, gradient = compute_value_and_gradient(name, CUSTOM_FAMILIES)
    assert_close(value, CASES[name]["loglik"], 1e-8)
    assert np.isnan(gradient).all()
