"""ONNX Runtime's settings as the options of `tn.load`. One that cannot be honoured is refused."""

import enum
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import turnout as tn

CPU = "CPUExecutionProvider"
_DEVICES = {"CUDAExecutionProvider": "cuda", "VulkanExecutionProvider": "vulkan", CPU: "cpu"}
# These choose among ways to the same results, which Turnout does by itself.
_HINTS = {"arena_extend_strategy", "cudnn_conv_algo_search", "do_copy_in_default_stream"}

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


class GraphOptimizationLevel(enum.Enum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.Enum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


def _refuse(name: str) -> ValueError:
    return ValueError(f"Turnout cannot honour ONNX Runtime's option '{name}'")


class _Closed:
    """Setting an attribute that the class lacks is refused by its name."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in type(self).__annotations__:
            raise _refuse(name)
        super().__setattr__(name, value)


@dataclass
class SessionOptions(_Closed):
    intra_op_num_threads: int = 0
    use_deterministic_compute: bool = False
    # These change no result. Turnout always optimizes fully, and plans its own memory and threads.
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _dims: dict[str, int] = field(default_factory=dict, repr=False)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._dims[name] = size

    def add_session_config_entry(self, key: str, value: str) -> None:
        raise _refuse(key)

    def register_custom_ops_library(self, path: str) -> None:
        raise _refuse("register_custom_ops_library")


@dataclass
class RunOptions(_Closed):
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""


@functools.cache
def _is_present(device: str) -> bool:
    try:
        tn.memory_use(device)
    except tn.Error:
        return False
    return True


def get_available_providers() -> list[str]:
    """Those with a device here. Turnout adds one for Vulkan."""
    return [provider for provider, device in _DEVICES.items() if _is_present(device)]


def get_device() -> str:
    return "GPU" if _is_present("cuda") else "CPU"


def chosen_provider(
    providers: Providers | None, settings: Sequence[Mapping[str, Any]] | None
) -> tuple[str, dict[str, Any]]:
    """The first that has a device, and its options for `tn.load`."""
    pairs = [(each, {}) if isinstance(each, str) else each for each in providers or [CPU]]
    if settings is not None:
        if len(settings) != len(pairs):
            raise ValueError("provider_options needs one entry for each provider")
        pairs = [(name, own) for (name, _), own in zip(pairs, settings, strict=True)]
    for name, own in pairs:
        if name in _DEVICES and _is_present(_DEVICES[name]):
            return name, _load_options(_DEVICES[name], own)
    names = ", ".join(name for name, _ in pairs)
    raise ValueError(f"none of {names} is among {', '.join(get_available_providers())}")


def _load_options(backend: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    device = backend if backend == "cpu" else f"{backend}:{int(settings.get('device_id', 0))}"
    options: dict[str, Any] = {"device": device}
    for name, value in settings.items():
        if name == "gpu_mem_limit":
            options["memory_limit"] = {device: int(value)}
        elif name == "use_tf32":
            options["precision"] = "fast" if int(value) else "accurate"
        elif name != "device_id" and name not in _HINTS:
            raise _refuse(name)
    return options


def load_options(options: SessionOptions) -> dict[str, Any]:
    return {
        "threads": options.intra_op_num_threads,
        "deterministic": options.use_deterministic_compute,
        "dims": options._dims,
    }
