import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def away_from_home(tmp_path_factory):
    """What the user's audits have found must not affect a test, nor a test's findings the user."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TURNOUT_STATE_DIR", str(tmp_path_factory.mktemp("state")))
        if not os.environ.get("TURNOUT_CACHE_DIR"):
            patch.setenv("TURNOUT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
