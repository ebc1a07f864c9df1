"""What the tests of running code share."""

import pytest

import manyturn as mt
from manyturn.sandbox.process import require_sandbox
from support.needs import need


@pytest.fixture
def bubblewrap():
    try:
        require_sandbox()
    except mt.InputError as error:
        need(False, str(error))
