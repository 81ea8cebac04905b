import pytest


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "model.json"
