"""The distribution of simulated event times."""

import numpy as np
import pytest
from scipy.stats import kstest

import atrisk as ar

LUNG_FORMULA = "Surv(time, event) ~ age + sex + ecog"
NEW_ROW = {"age": 60, "sex": "male", "ecog": 1}


@pytest.mark.parametrize("dist", ["weibull", "cox"])
def test_simulated_times_follow_predicted_survival(lung, dist):
    fit = ar.fit(LUNG_FORMULA, lung, dist=dist)
    simulated = fit.simulate(NEW_ROW, draws=4000, given=100, until=800, seed=1)
    assert simulated.equals(fit.simulate(NEW_ROW, draws=4000, given=100, until=800, seed=1))
    assert (simulated.time > 100).all()
    assert (simulated.event == (simulated.time < 800)).all()
    times = np.arange(150.5, 800, 50)
    expected = fit.predict(NEW_ROW, times=times, given=100)["estimate"]
    np.testing.assert_allclose(
        (simulated.time.to_numpy()[:, None] > times).mean(0), expected, atol=0.025
    )


def test_simulated_times_follow_each_rows_distribution(lung):
    fit = ar.fit(LUNG_FORMULA, lung)
    simulated = fit.simulate(lung, draws=5, seed=0)
    scale = np.exp(fit.predict(lung, "linear")["estimate"].to_numpy()[simulated.row])
    assert kstest((simulated.time / scale) ** fit.estimates["shape"], "expon").pvalue > 0.01
