import pytest
from hypothesis import settings

from support.needs import SHARED_DATA, need

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture
def shared_data():
    need(SHARED_DATA.is_dir(), "the public benchmark files are not in ../shared/data")
    return SHARED_DATA
