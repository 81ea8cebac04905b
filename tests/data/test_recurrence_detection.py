"""The detection of recurrent events in start-stop rows without subject identifiers."""

import numpy as np
import pytest

from atrisk.data.recurrence import detect_recurrent_events
from tests.support.nonparametric_curves import simulate_recurrent_events
from tests.support.reference import read_reference_dataset


def test_detects_recurrence_when_most_events_end_follow_up():
    data, _ = simulate_recurrent_events()
    rng = np.random.default_rng(0)
    stop = np.append(data.stop, rng.uniform(size=1000))
    start = np.append(data.start, np.zeros(1000))
    assert detect_recurrent_events(start, stop, stop < 1, None)


@pytest.mark.parametrize("dataset_name", ["channing", "mgus2", "myeloma"])
def test_delayed_entry_is_not_detected_as_recurrence(dataset_name):
    data = read_reference_dataset(dataset_name)
    columns = data.entry.to_numpy(float), data.time.to_numpy(float), data.event.to_numpy(bool)
    assert not detect_recurrent_events(*columns, None)
