import pytest

import turnout as tn


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TURNOUT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(params=["cpu", "vulkan", "cuda"])
def device(request):
    """The first device of each backend."""
    try:
        return tn.asarray(0.0, device=request.param).device
    except tn.Error as error:
        if request.param == "cpu" or error.code != "device_unavailable":
            raise
        pytest.skip(f"no {request.param} device: {error}")
