"""Pickling of compiled models, and of the margins, copulas and frailties in them."""

import pickle

import cloudpickle
import pytest

import atrisk as ar
from atrisk import copulas, frailties, margins
from atrisk.models.parametric.custom_families import build_custom_family
from tests.support.copula_trees import CustomBB1
from tests.support.saved_models import Lomax


def build_clayton_pair(theta, obs):
    return copulas.Clayton(theta)(ar.marginal(Lomax(2.0, 1.0), obs=cell) for cell in obs[:2])


def test_compiled_model_can_be_pickled():
    model = ar.compile_model(build_clayton_pair, template=1.0, survival=True)
    expected = model.eval([0.3, 0.8], 2.0)
    assert pickle.loads(pickle.dumps(model)).eval([0.3, 0.8], 2.0) == expected


@pytest.mark.parametrize(
    "component",
    [
        margins.Cured(margins.Weibull(1.3, 2.0), 0.5),
        Lomax(2.0, 1.0),
        copulas.OuterPower(copulas.Frank(2.0), 1.5),
        CustomBB1(2.0, 1.5),
        frailties.PowerVariance(0.5, 0.3),
        build_custom_family(Lomax)("ph", True),
    ],
    ids=lambda component: type(component).__name__,
)
def test_component_can_be_pickled(component):
    restored = pickle.loads(pickle.dumps(component))
    assert type(restored) is type(component)
    assert repr(restored) == repr(component)


def test_local_margin_class_can_be_cloudpickled():
    class Rayleigh(margins.Margin):
        def log_survival(self, t):
            return -(t**2)

    assert pickle.loads(cloudpickle.dumps(Rayleigh())).log_survival(3.0) == -9
