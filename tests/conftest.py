import os
import sys

import pytest


@pytest.fixture(scope="session", autouse=True)
def away_from_home(tmp_path_factory):
    """What the user's audits have found must not affect a test, nor a test's findings the user."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TURNOUT_STATE_DIR", str(tmp_path_factory.mktemp("state")))
        if not os.environ.get("TURNOUT_CACHE_DIR"):
            patch.setenv("TURNOUT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def same_imports_in_children():
    """A Python process that a test starts finds the package where the test does."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
        yield
