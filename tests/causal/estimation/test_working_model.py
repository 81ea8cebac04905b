"""Working marginal structural models."""

import pandas as pd
import pytest

import atrisk as ar
from tests.support.causal_cohorts import CONTINUOUS_OUTCOME, STATIC_REGIMES


@pytest.fixture(scope="module")
def analysis():
    return ar.Analysis(CONTINUOUS_OUTCOME.simulate_study(0, 600), STATIC_REGIMES, variance="ic")


def test_saturated_working_model_reproduces_regime_means(analysis):
    msm = {"terms": {"treated": STATIC_REGIMES}}
    for result in (analysis.ltmle(msm), analysis.ipw(msm), analysis.gcomp(msm), analysis.sdr(msm)):
        contrast = result.contrast("always", "never")
        assert list(result.msm.estimate) == pytest.approx(
            [result.estimate["never"], contrast.estimate]
        )
        assert result.msm.se["treated"] == pytest.approx(contrast.se)
    with pytest.raises(ar.ModelError, match="needs a number for each of 'always', 'never'"):
        analysis.ltmle({"terms": {"treated": {"always": 1}}})


def test_applies_regime_weights_and_validates_link(analysis):
    result = analysis.ltmle({"terms": {}, "regime_weights": pd.Series({"always": 3, "never": 1})})
    assert result.msm.estimate["intercept"] == pytest.approx(
        result.estimate @ [0.75, 0.25], abs=0.2
    )
    # Its log odds would depend on the smallest and largest outcome in the sample.
    with pytest.raises(ar.ModelError, match="logit link needs an outcome from 0 to 1"):
        analysis.ltmle({"terms": {"treated": STATIC_REGIMES}, "link": "logit"})
