"""The hint for a response whose event column holds the causes."""

import pytest

import atrisk as ar


@pytest.mark.parametrize("analyse", [ar.competing, ar.curve])
def test_hint_counts_every_cause_as_an_event(analyse):
    data = {"time": range(1, 13), "status": ["alive", "death", "transplant"] * 4}
    with pytest.raises(ar.DataError, match="write status != the censored value"):
        analyse("Surv(time, status) ~ 1", data, cause="status")
