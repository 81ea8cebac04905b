import pytest

from atrisk.registry import CODECS, MODEL_KINDS
from tests.support.toy_model import TOY_CODECS, TOY_MODEL_KINDS


@pytest.fixture(autouse=True)
def _register_toy_model(monkeypatch):
    """Register the Rayleigh model of `tests.support.toy_model` for the duration of each test."""
    for key, model_kind in TOY_MODEL_KINDS.items():
        monkeypatch.setitem(MODEL_KINDS, key, model_kind)
    for saved_kind, codec_path in TOY_CODECS.items():
        monkeypatch.setitem(CODECS, saved_kind, codec_path)
