"""Default knots when the quantiles of the event times are tied."""

import pytest

import atrisk as ar


@pytest.mark.parametrize(
    ("dist", "nested_dist"), [("spline", "weibull"), ("piecewise", "exponential")]
)
def test_default_knots_omit_ties(dist, nested_dist):
    data = {"time": [3, 6, 11, 15, 24, 24], "event": [1] * 5 + [0], "count": [2, 6, 4, 3, 14, 60]}
    fit, nested_fit = (
        ar.fit("Surv(time, event) ~ 1", data, weights="count", dist=name)
        for name in (dist, nested_dist)
    )
    assert fit.loglik > nested_fit.loglik
    with pytest.raises(ar.DataError, match="must differ"):
        ar.fit("Surv(time, event) ~ 1", data, weights="count", dist=dist, knots=4)
