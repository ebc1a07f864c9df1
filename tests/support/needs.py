import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED_DATA = ROOT.parent / "shared" / "data"
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def need(present, reason):
    """Skip a test that lacks something; in CI nothing may be lacking."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
