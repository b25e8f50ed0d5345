"""The table of workloads."""

import importlib
from collections.abc import Iterator, Sequence

from .harness import Result, hold
from .models.catalog import MODELS, PUBLISHED
from .models.contests import measure_models
from .models.survey import survey
from .processes import describe
from .settings import Settings

# A module, a function in it from a device and the settings to entries, and any further arguments.
# A module is imported only when it is asked for, since each needs its own peers.
PROGRAMS = {
    "sweep": "arrays.sweep:sweep",
    "matmul": "arrays.library:products",
    "vectors": "arrays.library:vectors",
    "factorizations": "arrays.library:factorizations",
    "half-matmul": "arrays.half_products:half_products",
    "byte-matmul": "arrays.byte_products:byte_products",
    "bandwidth": "arrays.bandwidth:bandwidth",
    **{name: f"arrays.fused:fused:{name}" for name in ("chain", "image", "adamw", "hvp", "tiny")},
    "calls": "arrays.calls:calls",
    "placement": "arrays.placement:placement",
    "montecarlo": "arrays.scientific:montecarlo",
    "pca": "arrays.scientific:principal_components",
    "likelihood": "arrays.scientific:rowwise",
    "training": "training.steps:training",
    "distributed": "ranks.contests:distributed",
    "finetuning": "training.finetuning:finetuning",
    "torch-inference": "models.compiled:compiled:inference",
    "torch-training": "models.compiled:compiled:training",
    "torch-generate": "models.compiled:generation",
    "scikit-learn": "models.estimators:estimators",
    "greedy": "language.published:greedy",
    "gguf": "language.published:against_llama_cpp",
    **{f"gguf-{name}": f"language.shapes:against_llama_cpp:{name}" for name in ("1b", "8b")},
    "int4": "language.exported:against_onnx_runtime",
    "llama135m": "language.steps:decoding:llama135m",
    "llama1b": "language.steps:decoding:llama1b",
    "attention": "language.steps:attention",
}
MODEL_GROUPS = {"published": list(PUBLISHED), **{name: [name] for name in MODELS}}
WORKLOADS = ("survey", *PROGRAMS, *MODEL_GROUPS)
DEFAULT_WORKLOADS = ("minilm-b1", "resnet50-b1", "mobilenetv2-b1")


def measure_program(name: str, settings: Settings) -> Iterator[Result]:
    module, function, *arguments = PROGRAMS[name].split(":")
    for device in settings.devices:
        try:
            entries = getattr(importlib.import_module(f"{__package__}.{module}"), function)
            for entry in entries(device, settings, *arguments):
                if settings.selects(entry.name):
                    yield hold(entry, device, settings)
        except Exception as error:
            yield Result(name, device, failure=describe(error))


def results_of(names: Sequence[str], settings: Settings) -> Iterator[Iterator[Result]]:
    """In groups that share a summary. The named models are one."""
    if chosen := dict.fromkeys(model for name in names for model in MODEL_GROUPS.get(name, ())):
        yield measure_models([MODELS[name] for name in chosen], settings)
    for name in dict.fromkeys(names):
        if name == "survey":
            yield survey(settings)
        elif name in PROGRAMS and not settings.export_only:
            yield measure_program(name, settings)
