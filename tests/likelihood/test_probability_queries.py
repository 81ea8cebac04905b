"""Joint survival and distribution functions, and conditional survival predictions."""

import mpmath as mp
import numpy as np
import pytest

import atrisk as ar
from tests.support.copula_trees import (
    assert_close,
    build_node,
    compile_tree,
    compute_log_box_probability,
    flatten_parameters,
)

TREE = build_node("clayton", 1.0, 2, build_node("clayton", 3.0, 0, 1))
THETA = flatten_parameters(TREE)


@pytest.fixture(scope="module")
def nested_model():
    return compile_tree(TREE)


def compute_box_probability(lower, upper):
    with mp.workdps(50):
        return float(mp.exp(compute_log_box_probability(TREE, map(mp.mpf, THETA), lower, upper)))


def test_joint_survival_and_cdf_match_inclusion_exclusion(nested_model):
    rows = np.array([[0.3, 1.2, 0.7], [4.0, 0.5, 2.0]])
    expected_survival = [compute_box_probability(row, [np.inf] * 3) for row in rows]
    expected_cdf = [compute_box_probability([0] * 3, row) for row in rows]
    assert_close(np.exp(nested_model.log_survival(rows, THETA)), expected_survival, 1e-14)
    assert_close(np.exp(nested_model.log_cdf(rows, THETA)), expected_cdf, 1e-12)


def test_leaf_at_support_boundary_is_marginalised_out(nested_model):
    assert_close(nested_model.log_survival([[0, 1.2, 0], [0, 0, 0]], THETA), [-1.2, 0], 1e-14)
    log_cdf = nested_model.log_cdf([[np.inf, 1.2, np.inf]] * 2, THETA)
    assert_close(log_cdf, [np.log1p(-np.exp(-1.2))] * 2)


def test_conditional_survival_matches_clayton_closed_form():
    # P(T2 > t | T1 = s) = (1 + exp(-theta s) (exp(theta t) - 1))^(-1 - 1/theta), and given
    # T1 > s the exponent is -1/theta.
    model = compile_tree(build_node("clayton", 2.0, 0, 1))
    times = np.array([0.1, 0.5, 3.0])
    conditional_survival_base = 1 + np.exp(-2 * 0.4) * np.expm1(2 * times)
    expected = np.array([conditional_survival_base**-1.5, conditional_survival_base**-0.5])
    rows = [[0.4, 0.0], [0.4, 7.0]]
    predict_options = {"member": 1, "times": times, "censored_mask": [[0, 1], [1, 0]]}
    assert_close(model.predict(rows, [2.0], **predict_options), expected, 1e-13)
    conditional_survival = model.predict(rows, [2.0], given=0.5, **predict_options)
    assert_close(conditional_survival, np.minimum(expected / expected[:, 1:2], 1), 1e-13)


def test_predict_rejects_unknown_member(nested_model):
    with pytest.raises(ar.ModelError, match=r"obs\[3\] is not the time"):
        nested_model.predict([1, 1, 1], THETA, member=3, times=1)


def test_predict_rejects_nan_time(nested_model):
    with pytest.raises(ar.DataError, match="must be finite"):
        nested_model.predict([1, 1, 1], THETA, member=0, times=np.nan)


def test_log_survival_rejects_negative_time(nested_model):
    with pytest.raises(ar.DataError, match="negative time"):
        nested_model.log_survival([[1, 1, 1], [1, -1, 1]], THETA)
