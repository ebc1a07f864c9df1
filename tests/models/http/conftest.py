import os

import pytest

from manyturn.models.http import transport


@pytest.fixture(autouse=True)
def _no_keys_and_short_waits(monkeypatch):
    for name in list(os.environ):
        if name.upper().endswith(("_API_KEY", "_BASE_URL", "_PROXY", "OLLAMA_HOST")):
            monkeypatch.delenv(name)
    monkeypatch.setattr(transport, "FIRST_WAIT_S", 0.005)
