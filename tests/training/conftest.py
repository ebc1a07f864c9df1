import os
from types import SimpleNamespace

import pytest

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    from support.tiny_models import save_tiny_model

    folder = tmp_path_factory.mktemp("tiny")
    return SimpleNamespace(folder=str(folder), reference=save_tiny_model(folder))
