"""Fixtures shared by the tests of the causal estimators."""

import pytest

from tests.support.causal_cohorts import GOOD_OVERLAP
from tests.support.person_period_processes import FOUR_VISITS


@pytest.fixture(scope="session")
def wide_study():
    return GOOD_OVERLAP.simulate_study(0, 800)


@pytest.fixture(scope="session")
def long_data():
    return FOUR_VISITS.simulate_data(0)


@pytest.fixture(scope="session")
def long_study(long_data):
    return FOUR_VISITS.build_study(long_data.sample(frac=1, random_state=0))
