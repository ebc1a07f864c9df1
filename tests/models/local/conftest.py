import os
from types import SimpleNamespace

import pytest

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # Here the tests import torch, not the engine.


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    from support.tiny_models import save_tiny_model

    folder = tmp_path_factory.mktemp("tiny")
    return SimpleNamespace(folder=str(folder), reference=save_tiny_model(folder))


@pytest.fixture
def passes(monkeypatch):
    """How many tokens each row had in each batched forward pass."""
    from manyturn.models.local.engines import BatchEngine

    seen, start = [], BatchEngine.__init__

    def watched(self, model, *limits):
        forward = model.forward
        model.forward = lambda spans: seen.append([len(s.ids) for s in spans]) or forward(spans)
        start(self, model, *limits)

    monkeypatch.setattr(BatchEngine, "__init__", watched)
    return seen
