"""The table of workloads, their inputs, and where their files live."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Module:
    """A PyTorch module, by its name in `models.BUILDERS`."""

    builder: str


@dataclass(frozen=True)
class Published:
    """An ONNX file on Hugging Face, used as it is."""

    repository: str
    file: str


@dataclass(frozen=True)
class Workload:
    """A model and its input shapes. Several shapes share one model with symbolic sizes."""

    name: str
    source: Module | Published
    inputs: Literal["image", "tokens", "masked tokens"]
    shapes: tuple[Shape, ...]


IMAGE = (3, 224, 224)
SENTENCES = ((1, 7), (1, 128), (8, 64))
PUBLISHED_MINILM = Published("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")

WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("minilm-b1", Module("minilm"), "tokens", ((1, 128),)),
        Workload("bert-b1", Module("bert"), "tokens", ((1, 128),)),
        Workload("bert-b32", Module("bert"), "tokens", ((32, 128),)),
        Workload("resnet50-b1", Module("resnet50"), "image", ((1, *IMAGE),)),
        Workload("resnet50-b64", Module("resnet50"), "image", ((64, *IMAGE),)),
        Workload("vit-b32", Module("vit"), "image", ((32, *IMAGE),)),
        Workload("mobilenetv2-b1", Module("mobilenetv2"), "image", ((1, *IMAGE),)),
        Workload("minilm-dynamic", Module("minilm"), "tokens", SENTENCES),
        Workload("minilm-published", PUBLISHED_MINILM, "masked tokens", SENTENCES),
        Workload("resnet50-pretrained", Module("resnet50-pretrained"), "image", ((1, *IMAGE),)),
    )
}
DEFAULT_WORKLOADS = ("minilm-b1", "resnet50-b1", "mobilenetv2-b1")


def label(shape: Shape) -> str:
    return "x".join(map(str, shape))


def make_inputs(workload: Workload, shape: Shape) -> Arrays:
    generator = numpy.random.default_rng(shape)
    if workload.inputs == "image":
        return {"image": generator.standard_normal(shape, dtype=numpy.float32)}
    inputs: Arrays = {"input_ids": generator.integers(0, 30000, shape)}
    if workload.inputs == "masked tokens":
        batch, length = shape
        # Every row ends in padding, so that a run which ignores the mask is wrong.
        kept = generator.integers(length // 2, length, (batch, 1))
        inputs["attention_mask"] = (numpy.arange(length) < kept).astype(numpy.int64)
        inputs["token_type_ids"] = generator.integers(0, 2, shape)
    return inputs


def load_arrays(path: Path) -> Arrays:
    with numpy.load(path) as archive:
        return dict(archive)


def save_arrays(path: Path, arrays: Arrays) -> None:
    numpy.savez(path, allow_pickle=False, **arrays)


@dataclass(frozen=True)
class Files:
    """A workload's folder under the work directory."""

    workload: Workload
    work_directory: Path

    @property
    def folder(self) -> Path:
        return self.work_directory / self.workload.name

    @property
    def model(self) -> Path:
        return self.folder / "model.onnx"

    @property
    def inputs(self) -> list[Path]:
        return self.for_each_shape("inputs")

    def outputs(self, side: str) -> list[Path]:
        return self.for_each_shape("outputs-" + side.replace(":", "-"))

    def for_each_shape(self, stem: str) -> list[Path]:
        return [self.folder / f"{stem}-{label(shape)}.npz" for shape in self.workload.shapes]
