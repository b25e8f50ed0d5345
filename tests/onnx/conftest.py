import json

import pytest
from onnx_harness import Turnout


@pytest.fixture(scope="session")
def kernel_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session")
def device_names(kernel_cache):
    result = Turnout(kernel_cache, kernel_cache, ()).command("devices", "--json")
    assert result.returncode == 0, result.stderr
    return [device["name"] for device in json.loads(result.stdout)]


@pytest.fixture
def reference(tmp_path, kernel_cache):
    """For what the importer alone decides."""
    return Turnout(tmp_path, kernel_cache, ("--reference",))


@pytest.fixture(params=["reference", "cpu", "vulkan", "cuda"])
def turnout(request, reference, device_names):
    """The reference interpreter, then the first device of each backend."""
    if request.param == "reference":
        return reference
    names = [name for name in device_names if name.split(":")[0] == request.param]
    if not names:
        assert request.param != "cpu", "the CPU is missing from the list of devices"
        pytest.skip(f"no {request.param} device")
    return Turnout(reference.folder, reference.cache, ("--device", names[0]))
