"""The contract of every built-in copula family, and its agreement with custom generators."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest

import atrisk as ar
from atrisk.copulas import (
    AMH,
    BB1,
    BB3,
    BB6,
    BB7,
    Clayton,
    ExponentialMixture,
    Frank,
    Gumbel,
    InverseGaussian,
    Joe,
    OuterPower,
    PowerVariance,
)
from atrisk.margins import Exponential
from tests.support.copula_trees import assert_close


class FamilyCase(NamedTuple):
    """A copula family's constructor, test parameters and reference generator formula.

    `reference_generator(xp, t, *parameters)` evaluates psi(t) with the module `xp`, jnp or mpmath.
    """

    build_copula: Callable
    parameters: list[float]
    reference_generator: Callable


FAMILY_CASES = {
    "amh": FamilyCase(AMH, [0.6], lambda xp, t, a: (1 - a) / (xp.exp(t) - a)),
    "bb1": FamilyCase(BB1, [0.8, 1.6], lambda xp, t, a, d: (1 + t ** (1 / d)) ** (-1 / a)),
    "bb3": FamilyCase(
        BB3, [1.4, 0.7], lambda xp, t, a, d: xp.exp(-((xp.log(1 + t) / d) ** (1 / a)))
    ),
    "bb6": FamilyCase(
        BB6, [1.5, 1.3], lambda xp, t, a, d: 1 - (1 - xp.exp(-(t ** (1 / d)))) ** (1 / a)
    ),
    "bb7": FamilyCase(
        BB7, [1.5, 0.9], lambda xp, t, a, d: 1 - (1 - (1 + t) ** (-1 / d)) ** (1 / a)
    ),
    "clayton": FamilyCase(Clayton, [1.5], lambda xp, t, a: (1 + t) ** (-1 / a)),
    "frank": FamilyCase(
        Frank, [4.0], lambda xp, t, a: -xp.log(1 - (1 - xp.exp(-a)) * xp.exp(-t)) / a
    ),
    "gumbel": FamilyCase(Gumbel, [1.8], lambda xp, t, a: xp.exp(-(t ** (1 / a)))),
    "inverse_gaussian": FamilyCase(
        InverseGaussian, [1.5], lambda xp, t, a: xp.exp((1 - xp.sqrt(1 + 2 * a * t)) / a)
    ),
    "joe": FamilyCase(Joe, [2.0], lambda xp, t, a: 1 - (1 - xp.exp(-t)) ** (1 / a)),
    "mixture": FamilyCase(
        lambda a, b: ExponentialMixture(jnp.array([0, a]), jnp.array([0, b])),
        [0.4, 1.7],
        lambda xp, t, a, b: (xp.exp(-t) + xp.exp(a - xp.exp(b) * t)) / (1 + xp.exp(a)),
    ),
    "outer_power": FamilyCase(
        lambda a, d: OuterPower(Frank(a), d),
        [3.0, 1.4],
        lambda xp, t, a, d: -xp.log(1 - (1 - xp.exp(-a)) * xp.exp(-(t ** (1 / d)))) / a,
    ),
    "power_variance": FamilyCase(
        PowerVariance,
        [1.2, 0.3],
        lambda xp, t, v, a: xp.exp(-(1 - a) / (a * v) * ((1 + v * t / (1 - a)) ** a - 1)),
    ),
}
TIMES = np.random.default_rng(0).exponential(size=(4, 6))
CENSORED_MASK = np.random.default_rng(1).random((4, 6)) < 0.3


@ar.copula
class FormulaCopula:
    formula: object
    parameters: object

    def generator(self, t):
        return self.formula(jnp, t, *self.parameters)


def build_leaves(obs, *indices):
    return [ar.marginal(Exponential(1.0), obs=obs[i]) for i in indices]


def compute_value_and_gradient(build_copula, parameters):
    """Return the log-likelihood of `TIMES` under `build_copula(parameters)`, and its gradient."""

    def model(parameters, obs):
        return build_copula(parameters)(build_leaves(obs, *range(6)))

    compiled_model = ar.compile_model(model, template=parameters, survival=True)

    def log_likelihood(parameters):
        return compiled_model.eval(TIMES, parameters, censored_mask=CENSORED_MASK).sum()

    return jax.value_and_grad(log_likelihood)(parameters)


def evaluate_nested_model(parent, child):
    def model(_, obs):
        return parent([*build_leaves(obs, 0), child(build_leaves(obs, 1, 2, 3))])

    return ar.compile_model(model, template=0.0, survival=True).eval(TIMES[0, :4], 0.0)


@pytest.mark.parametrize("name", FAMILY_CASES)
@pytest.mark.slow
def test_log_likelihood_matches_reference_generator(name):
    build_copula, parameters, reference_generator = FAMILY_CASES[name]
    parameters = np.array(parameters)
    actual = compute_value_and_gradient(lambda x: build_copula(*x), parameters)
    expected = compute_value_and_gradient(
        lambda x: FormulaCopula(reference_generator, x), parameters
    )
    assert_close(np.hstack(actual), np.hstack(expected), 1e-8)


@pytest.mark.parametrize("name", FAMILY_CASES)
def test_tau_and_tail_dependence_match_reference_generator(name):
    build_copula, parameters, reference_generator = FAMILY_CASES[name]

    def psi(t):
        return reference_generator(mp, t, *map(mp.mpf, parameters))

    def compute_tau_integrand(log_t):  # (t psi'(t))^2
        return mp.diff(lambda x: psi(mp.exp(x)), log_t) ** 2

    with mp.workdps(25):
        integral = mp.quad(compute_tau_integrand, [-60, -10, -2, 1, 5, 15, 60], maxdegree=4)
    with mp.workdps(400):
        small_t = mp.mpf(10) ** -150
        large_t = mp.mpf(10) ** 150
        upper_tail_dependence = 2 - (1 - psi(2 * small_t)) / (1 - psi(small_t))
        lower_tail_dependence = psi(2 * large_t) / psi(large_t) if psi(large_t) else 0
    copula = build_copula(*parameters)
    assert jax.jit(lambda: copula.tau)() == pytest.approx(float(1 - 4 * integral), abs=1e-7)
    # BB3 converges to its lower coefficient only as a power of log t.
    expected = (1 if name == "bb3" else float(lower_tail_dependence), float(upper_tail_dependence))
    assert_close(copula.tail_dependence, expected, 1e-9)


@pytest.mark.parametrize("name", FAMILY_CASES)
def test_inverse_exponent_inverts_exponent_and_laplace_transform(name):
    build_copula, parameters, _ = FAMILY_CASES[name]
    copula = build_copula(*parameters)
    cumhaz = jnp.array([1e-14, 0.3, 2.0, 40.0])

    @jax.jit
    def compute_round_trip_cumhaz_ratios():
        t = copula.inverse_exponent(cumhaz)
        return copula.exponent(t) / cumhaz, copula.laplace_transform(t) * jnp.exp(cumhaz)

    assert_close(compute_round_trip_cumhaz_ratios(), np.ones((2, 4)), 1e-12)


@pytest.mark.parametrize(
    ("family", "tau", "fixed_parameters"),
    [
        (Clayton, -0.3, {}),
        (Frank, -0.5, {}),
        (Gumbel, 0.0, {}),
        (Joe, 0.9, {}),
        (AMH, 0.3, {}),
        (InverseGaussian, 0.4, {}),
        (BB1, 0.6, {"delta": 1.5}),
        (BB3, 0.5, {"theta": 1.2}),
        (BB7, 0.5, {"delta": 0.5}),
        (PowerVariance, 0.4, {"alpha": 0.25}),
        (PowerVariance, 0.2, {"theta": 2.0}),
        (OuterPower, 0.6, {"base": Clayton(1.0)}),
    ],
)
@pytest.mark.slow
def test_from_tau_inverts_tau(family, tau, fixed_parameters):
    assert family.from_tau(tau, **fixed_parameters).tau == pytest.approx(tau, abs=1e-10)


@pytest.mark.slow
def test_joe_tau_is_accurate_under_strong_dependence():
    for theta in (30.0, 1e4):
        expected = 1 + 2 * (mp.digamma(2) - mp.digamma(1 + 2 / theta)) / (2 - theta)
        assert Joe(theta).tau == pytest.approx(float(expected), abs=1e-10)


@pytest.mark.parametrize(
    ("build_copula", "message"),
    [
        (lambda: AMH.from_tau(0.5), "from -0.1817 to 0.3333"),
        (lambda: BB1.from_tau(0.5), "Give the others by name"),
        (lambda: OuterPower(FormulaCopula(None, ()), 2.0), "takes a built-in copula"),
        (lambda: ExponentialMixture([0.0, 1.0], [0.0]), "two vectors of equal length"),
    ],
)
def test_rejects_invalid_constructor_arguments(build_copula, message):
    with pytest.raises(ar.ModelError, match=message):
        build_copula()


@pytest.mark.parametrize(
    ("parent", "child", "message"),
    [
        (Joe(3.0), Joe(2.0), "at least its parent's"),
        (AMH(0.2), AMH(1.0), "theta must be between 0 and"),
        (InverseGaussian(1.0), InverseGaussian(1 - 1e-9), "not a distribution"),
        (AMH(0.9), Clayton(0.3), r"Clayton\(0.3\) inside AMH\(0.9\)"),
        (BB1(1.0, 2.0), BB1(1.0, 1.9), "not a distribution"),
        (Gumbel(1.0), OuterPower(Frank(-1.0), 2.0), r"OuterPower\(Frank\(-1\), 2\)"),
    ],
)
@pytest.mark.slow
def test_rejects_invalid_nesting(parent, child, message):
    with pytest.raises(ar.ModelError, match=message):
        evaluate_nested_model(parent, child)


@pytest.mark.slow
def test_nested_outer_power_matches_equivalent_gumbel():
    assert_close(
        evaluate_nested_model(Gumbel(1.5), OuterPower(Gumbel(1.5), 2.0)),
        evaluate_nested_model(Gumbel(1.5), Gumbel(3.0)),
    )
    assert_close(
        evaluate_nested_model(Clayton(0.0), BB1(0.0, 2.0)),
        evaluate_nested_model(Gumbel(1.0), Gumbel(2.0)),
    )


@pytest.mark.slow
def test_neural_network_generator_matches_equivalent_mixture():
    @ar.copula
    class NeuralNetworkCopula:
        weights: dict

        def generator(self, t):
            input_log_rates, hidden_log_rates = self.weights["log_rates"]
            probabilities = jax.nn.softmax(self.weights["logits"], axis=1)
            hidden_activations = probabilities @ jnp.exp(-jnp.exp(input_log_rates) * t)
            return jnp.exp(
                jax.nn.logsumexp(jnp.log(hidden_activations / 2) - jnp.exp(hidden_log_rates) * t)
            )

    def build_equivalent_mixture(weights):
        input_log_rates, hidden_log_rates = weights["log_rates"]
        log_rates = jnp.logaddexp(input_log_rates, hidden_log_rates[:, None]).ravel()
        return ExponentialMixture(jax.nn.log_softmax(weights["logits"], axis=1).ravel(), log_rates)

    rng = np.random.default_rng(0)
    weights = {
        "log_rates": (rng.normal(size=3), rng.normal(size=2)),
        "logits": rng.normal(size=(2, 3)),
    }
    network_results = jax.tree.leaves(compute_value_and_gradient(NeuralNetworkCopula, weights))
    mixture_results = jax.tree.leaves(compute_value_and_gradient(build_equivalent_mixture, weights))
    for actual, expected in zip(network_results, mixture_results, strict=True):
        assert_close(actual, expected, 1e-8)
