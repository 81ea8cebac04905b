"""The numerical nesting check of custom generators whose formulas suffer cancellation."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest

import atrisk as ar
from atrisk.compilation.runtime import jit
from atrisk.copulas import Joe
from atrisk.likelihood.leaves import CellReference
from atrisk.likelihood.nested_copula import NestedCopulaEvaluator
from atrisk.likelihood.tree_batching import NodeStack, index_leaves
from atrisk.margins import Uniform
from tests.support.copula_trees import assert_close


@ar.copula
class TextbookJoe:
    theta: float

    def generator(self, t):
        return 1 - (1 - jnp.exp(-t)) ** (1 / self.theta)


@ar.copula
class TextbookFrank:
    theta: float

    def generator(self, t):
        return -jnp.log(1 - (1 - jnp.exp(-self.theta)) * jnp.exp(-t)) / self.theta


@ar.copula
class TextbookClayton:
    theta: float

    def generator(self, t):
        return (1 + t) ** (-1 / self.theta)


def build_tree(parent, child, obs):
    first_leaf, *other_leaves = (ar.marginal(Uniform(), obs=cell) for cell in obs[:4])
    return parent([first_leaf, child(other_leaves)])


def compile_nested_copula(family):
    return ar.compile_model(
        lambda thetas, obs: build_tree(family(thetas[0]), family(thetas[1]), obs),
        template=np.zeros(2),
    )


def build_nesting_check(parent_family, child_family, use_extended_range):
    """Return a function of (parent theta, child theta) that is true if the nesting is accepted."""

    @jit
    def mask_zero(thetas):
        root = build_tree(parent_family(thetas[0]), child_family(thetas[1]), CellReference())
        stack = NodeStack.from_nodes([index_leaves(root)[0]])
        evaluator = NestedCopulaEvaluator(stack, use_extended_range=use_extended_range)
        return evaluator.mask_invalid_parameters(jnp.zeros(()))

    return lambda *thetas: float(mask_zero(np.array(thetas, float))) == 0


def test_nested_textbook_joe_equals_built_in_family():
    rows = np.array([[0.3, 0.5, 0.6, 0.4], [0.8, 0.2, 0.1, 0.3]])
    custom_model, built_in_model = map(compile_nested_copula, (TextbookJoe, Joe))
    for thetas in np.array([[1.5, 2.0], [2.0, 3.0]]):
        assert_close(custom_model.eval(rows, thetas), built_in_model.eval(rows, thetas), 1e-10)
    with pytest.raises(ar.ModelError, match=r"Joe\(1.99\) inside TextbookJoe\(2\) is not a distr"):
        custom_model.eval(rows, np.array([2.0, 1.99]))


@pytest.mark.parametrize(
    ("family", "thetas"),
    [
        (TextbookJoe, [1.0, 1.1, 1.5, 1.9999, 2.0, 3.0, 5.0, 8.0, 20.0]),
        (TextbookFrank, [0.01, 0.5, 1.9999, 2.0, 5.0, 20.0]),
    ],
)
@pytest.mark.slow
def test_nesting_is_accepted_only_if_child_theta_is_at_least_parent_theta(family, thetas):
    is_accepted = build_nesting_check(family, family, use_extended_range=True)
    is_accepted_in_float64 = build_nesting_check(family, family, use_extended_range=False)
    pairs = list(itertools.product(thetas, thetas))
    assert [pair for pair in pairs if is_accepted(*pair) != (pair[0] <= pair[1])] == []
    assert [pair for pair in pairs if pair[0] > pair[1] and is_accepted_in_float64(*pair)] == []


def test_nesting_that_is_invalid_only_in_lower_tail_is_rejected():
    # A Clayton parent has lower tail dependence, which a Joe child lacks at any theta.
    is_accepted = build_nesting_check(TextbookClayton, TextbookJoe, use_extended_range=True)
    assert not any(is_accepted(*pair) for pair in itertools.product([0.001, 0.1, 2], [2, 5, 20]))
