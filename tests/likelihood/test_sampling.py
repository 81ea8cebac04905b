"""`CompiledModel.sample` and its inverse, the Rosenblatt transform."""

import jax
import mpmath as mp
import numpy as np
import pytest
from scipy import stats

import atrisk as ar
from atrisk.copulas import Clayton
from atrisk.margins import Exponential, Uniform, Weibull
from tests.support.copula_trees import (
    BUILT_IN_FAMILIES,
    CUSTOM_FAMILIES,
    assert_close,
    build_node,
    compile_tree,
    compute_log_box_probability,
    flatten_parameters,
)

RANDOM_KEY = jax.random.key(0)
TREE = build_node("clayton", 1.0, 2, build_node("clayton", 3.0, 0, 1))
THETA = flatten_parameters(TREE)


@pytest.fixture(scope="module")
def nested_model():
    return compile_tree(TREE)


def compute_sample_tau(rows, first_column, second_column):
    return stats.kendalltau(rows[:, first_column], rows[:, second_column]).statistic


def compute_root_tau(tree):
    return float(BUILT_IN_FAMILIES[tree["family"]](*tree["params"]).tau)


def test_sample_matches_kendall_tau_margins_and_joint_survival(nested_model):
    rows = np.asarray(nested_model.sample(RANDOM_KEY, 20_000, THETA))
    # tau = theta / (theta + 2), with a standard error below 0.005.
    taus = [compute_sample_tau(rows, 0, 1), compute_sample_tau(rows, 1, 2)]
    assert_close(taus, [3 / 5, 1 / 3], 0.015)
    assert min(stats.kstest(column, "expon").pvalue for column in rows.T) > 0.001
    times = [2, 1, 1.5]
    with mp.workdps(50):
        log_survival = compute_log_box_probability(TREE, map(mp.mpf, THETA), times, [np.inf] * 3)
    assert (rows > times).all(1).mean() == pytest.approx(float(mp.exp(log_survival)), abs=0.006)


@pytest.mark.slow
def test_rosenblatt_transform_inverts_sampling_by_inversion():
    nested_model = compile_tree(TREE, families=CUSTOM_FAMILIES)
    # The leaves are drawn in tree order, each from the survival probability of an exponential.
    uniforms = -np.expm1(-jax.random.exponential(RANDOM_KEY, (3, 20_000))).T
    rows = nested_model.sample(RANDOM_KEY, 20_000, THETA)
    assert_close(nested_model.rosenblatt(rows[:500], THETA)[:, [2, 0, 1]], uniforms[:500])


@pytest.mark.parametrize(
    ("row_count", "theta", "method", "message"),
    [
        (20_000, THETA[::-1], "rosenblatt", "at least its parent's"),
        (THETA, 5, "rosenblatt", "n must be a nonnegative integer"),
        (5, THETA, "rosenblat", "Did you mean 'rosenblatt'"),
    ],
)
def test_sample_rejects_invalid_arguments(nested_model, row_count, theta, method, message):
    with pytest.raises(ar.ModelError, match=message):
        nested_model.sample(RANDOM_KEY, row_count, theta, method=method)


def test_rosenblatt_transform_rejects_censored_leaves():
    def build_leaf(leaf_index, obs):
        return ar.marginal(Exponential(1), obs=obs[leaf_index], censored=leaf_index == 1)

    with pytest.raises(ar.DataError, match="needs exact times"):
        compile_tree(TREE, build_leaf).rosenblatt([1, 1, 1], THETA)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("tree", "families"),
    [
        (build_node("gumbel", 1.5, 2, build_node("gumbel", 20.0, 0, 1)), BUILT_IN_FAMILIES),
        (build_node("joe", 1.5, 2, build_node("joe", 3.0, 0, 1)), BUILT_IN_FAMILIES),
        (build_node("amh", 0.5, 2, build_node("clayton", 2.0, 0, 1)), BUILT_IN_FAMILIES),
        (build_node("frank", 2.0, 2, build_node("frank", 6.0, 0, 1)), CUSTOM_FAMILIES),
        (build_node("frank", -5.0, 0, 1), BUILT_IN_FAMILIES),
        (build_node("clayton", -0.6, 0, 1), BUILT_IN_FAMILIES),
    ],
)
def test_sample_matches_kendall_tau_for_each_family(tree, families):
    model = compile_tree(tree, families=families)
    rows = np.asarray(model.sample(RANDOM_KEY, 2000, flatten_parameters(tree)))
    assert compute_sample_tau(rows, 0, -1) == pytest.approx(compute_root_tau(tree), abs=0.04)
    subtree = tree["children"][1]
    if isinstance(subtree, dict):
        assert compute_sample_tau(rows, 0, 1) == pytest.approx(compute_root_tau(subtree), abs=0.03)


class CdfOnlyUniform:
    def cdf(self, x):
        return x

    def log_prob(self, x):
        return 0.0


@pytest.mark.slow
@pytest.mark.parametrize("survival", [False, True])
def test_sample_respects_survival_option_under_mixed_margins(survival, tfd):
    margins = [Weibull(0.5, 1e3), Uniform(2, 5), tfd.Normal(-3.0, 2.0), CdfOnlyUniform()]
    scipy_margins = [
        stats.weibull_min(0.5, scale=1e3),
        stats.uniform(2, 3),
        stats.norm(-3, 2),
        stats.uniform(),
    ]

    def build_tree(theta, obs):
        return Clayton(theta)(
            ar.marginal(margin, obs=obs[divmod(index, 2)]) for index, margin in enumerate(margins)
        )

    model = ar.compile_model(build_tree, template=1.0, survival=survival)
    rows = model.sample(RANDOM_KEY, 4000, 2.0)
    assert rows.shape == (4000, 2, 2)
    columns = rows.reshape(-1, 4).T
    u = np.array([margin.cdf(x) for margin, x in zip(scipy_margins, columns, strict=True)])
    copula_sample = 1 - u if survival else u
    # C(0.1, ..., 0.1) = (4 / 0.1^2 - 3)^(-1/2). The opposite corner has probability below 0.003.
    assert (copula_sample < 0.1).all(0).mean() == pytest.approx(397**-0.5, abs=0.011)
    assert min(stats.kstest(column, "uniform").pvalue for column in u) > 0.001
