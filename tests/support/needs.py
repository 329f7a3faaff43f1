import os

import pytest


def unavailable(reason):
    """Skip a test whose server or data is not to be had. In CI that is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
