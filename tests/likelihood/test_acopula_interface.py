"""What a program written for acopula meets: its switches, flat vectors and NumPyro."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import optax
import pytest
from numpyro.infer.util import initialize_model

import atrisk as ar
from atrisk.copulas import Clayton
from atrisk.margins import Uniform
from tests.support.copula_trees import assert_close

ROW = np.array([0.3, 0.6, 0.5])
PARAMS = {"outer": 1.0, "inner": 3.0}


def compile_nested(read_thetas, template):
    def build_tree(params, obs):
        outer, inner = map(Clayton, read_thetas(params))
        a, b, c = (ar.marginal(Uniform(), obs=cell) for cell in obs[:3])
        return outer([inner([a, b]), c])

    return ar.compile_model(build_tree, template=template)


@pytest.fixture(scope="module")
def dictionary_model():
    return compile_nested(lambda params: (params["outer"], params["inner"]), PARAMS)


@pytest.mark.parametrize(
    "option", [{"log_jet": False}, {"ils_method": "cohen"}, {"ils_params": {}}]
)
def test_compile_options_name_their_fix(option):
    with pytest.raises(ar.ModelError, match=f"Delete {next(iter(option))}= from this call"):
        ar.compile_model(lambda *_: None, template=1.0, **option)


def test_sample_options_and_global_switches_name_their_fix(dictionary_model):
    with pytest.raises(ar.ModelError, match="Delete post_widder_k= and max_cdf_x="):
        dictionary_model.sample(jax.random.key(0), 1, PARAMS, post_widder_k=8, max_cdf_x=1e6)
    with pytest.raises(ImportError, match="set_stable_log is a switch of acopula"):
        from atrisk import set_stable_log  # noqa: F401


def test_hand_built_vector_is_rejected_if_its_layout_is_ambiguous(dictionary_model):
    dictionary_model.flatten(PARAMS)
    for model in (dictionary_model, compile_nested(jnp.exp, np.zeros(2))):
        with pytest.raises(ar.ModelError, match="layout is ambiguous"):
            jax.jit(model.ll_fn)(ROW, jnp.array([1.0, 3.0]))
    assert dictionary_model.unflatten([3.0, 1.0]) == PARAMS


def test_hand_built_vector_is_accepted_if_both_layouts_agree(dictionary_model):
    model = compile_nested(lambda params: params, np.zeros(2))
    assert isinstance(model.flatten(np.ones(2)), jax.Array)
    assert_close(model.ll_fn(ROW, np.array([1.0, 3.0])), dictionary_model.eval(ROW, PARAMS))


def test_flattened_vector_survives_optimiser_steps(dictionary_model):
    flat = dictionary_model.flatten(PARAMS)
    gradient = jax.grad(dictionary_model.ll_fn, 1)(ROW, flat)
    expected_gradient = jax.grad(dictionary_model.eval, 1)(ROW, PARAMS)
    assert_close(gradient, [expected_gradient["inner"], expected_gradient["outer"]])
    expected = dictionary_model.eval(ROW, {"inner": 3 + gradient[0], "outer": 1 + gradient[1]})
    for updated in (
        optax.apply_updates(flat, gradient),
        np.zeros(2) + flat - jnp.array(-1) * gradient,
    ):
        assert_close(dictionary_model.ll_fn(ROW, updated), expected)


@pytest.mark.slow
def test_numpyro_redraws_invalid_initial_values(dictionary_model):
    def define_posterior():
        prior = numpyro.distributions.LogNormal()
        params = {name: numpyro.sample(name, prior) for name in PARAMS}
        numpyro.factor("likelihood", dictionary_model.eval(ROW, params))

    # Half of NumPyro's initial values have the thetas in the wrong order.
    for seed in range(3):
        initial_state = initialize_model(jax.random.key(seed), define_posterior).param_info
        assert initial_state.z["outer"] <= initial_state.z["inner"]
        assert np.isfinite(initial_state.potential_energy)
    with pytest.raises(ar.ModelError, match="at least its parent's"):
        dictionary_model.eval(ROW, {"outer": 3.0, "inner": 1.0})
