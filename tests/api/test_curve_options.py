"""The validation of the formula and options of `curve`."""

import pytest

import atrisk as ar
from tests.support.nonparametric_curves import POOLED_FORMULA, RECURRENT_FORMULA
from tests.support.reference import read_reference_dataset

pytestmark = pytest.mark.filterwarnings("ignore::atrisk.EmptyRiskSetWarning")


def test_rejects_interaction_terms(lung):
    with pytest.raises(ar.ModelError, match="lists groups"):
        ar.curve("Surv(time, event) ~ sex * ecog", lung)


def test_rejects_too_many_groups(lung):
    with pytest.raises(ar.DataError, match="limit is 200"):
        ar.curve("Surv(time, event) ~ id", lung.assign(id=lung.index))


def test_rejects_unknown_keyword(lung):
    with pytest.raises(TypeError, match="Did you mean 'weights'"):
        ar.curve(POOLED_FORMULA, lung, wieghts="age")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (RECURRENT_FORMULA, {}, 'recurrent.*cluster="id".*first event'),
        (RECURRENT_FORMULA, {"cause": "inherit"}, "recurrent"),
        ("Surv(start, stop, stop > 380) ~ 1", {"weights": "weight"}, 'Add cluster="id"'),
        (f"{RECURRENT_FORMULA} + cluster(id)", {"cluster": "age"}, "once"),
        (RECURRENT_FORMULA, {"cluster": "id", "robust": "id"}, "True or False"),
        (RECURRENT_FORMULA, {"cluster": "weight"}, "more than one value"),
        (
            RECURRENT_FORMULA,
            {"weights": "age", "weight_type": "sampling", "robust": False},
            "Leave out",
        ),
        (RECURRENT_FORMULA, {"weight_type": "sampling"}, "needs a column"),
    ],
)
def test_rejects_invalid_cluster_and_weight_options(formula, options, message):
    with pytest.raises(ar.AtriskError, match=message):
        ar.curve(formula, read_reference_dataset("cgd").assign(weight=0.5), **options)
