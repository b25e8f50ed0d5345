"""Writes a workload's ONNX file and inputs, unless they are up to date."""

import hashlib
import importlib.metadata
import shutil
import sys
import warnings
from pathlib import Path

from .processes import log, python_module, run
from .workloads import WORKLOADS, Files, Module, Published, load_arrays, make_inputs, save_arrays

OPSET = 17


def fingerprint(files: Files) -> str:
    """Covers all that decides the weights, which the PyTorch peers rebuild from the seed."""
    digest = hashlib.sha256()
    for name in ("export.py", "models.py", "workloads.py"):
        digest.update(Path(__file__).with_name(name).read_bytes())
    if isinstance(files.workload.source, Module):
        for package in ("torch", "torchvision", "transformers"):
            digest.update(importlib.metadata.version(package).encode())
    return digest.hexdigest()


def ensure_exported(files: Files, threads: int) -> None:
    stamp, current = files.folder / "fingerprint", fingerprint(files)
    complete = all(path.exists() for path in (stamp, files.model, *files.inputs))
    if complete and stamp.read_text() == current:
        return
    log(f"{files.workload.name}: exporting to {files.folder}")
    stamp.unlink(missing_ok=True)
    command = python_module("export", files.workload.name, files.work_directory)
    run(command, {"OMP_NUM_THREADS": str(threads)})
    stamp.write_text(current)


def export_module(source: Module, files: Files) -> None:
    import torch

    from .models import OUTPUT_NAME, build

    # The last shape has no size of one, which tracing could mistake for a broadcast.
    example = load_arrays(files.inputs[-1])
    symbolic = {name: {0: "batch", 1: "sequence"} for name in (*example, OUTPUT_NAME)}
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            build(source.builder),
            tuple(map(torch.from_numpy, example.values())),
            str(files.model),
            input_names=list(example),
            output_names=[OUTPUT_NAME],
            dynamic_axes=symbolic if len(files.inputs) > 1 else None,
            opset_version=OPSET,
            dynamo=False,
        )


def download(source: Published, files: Files) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(source.repository, source.file), files.model)


def export(files: Files) -> None:
    workload = files.workload
    files.folder.mkdir(parents=True, exist_ok=True)
    for shape, path in zip(workload.shapes, files.inputs, strict=True):
        save_arrays(path, make_inputs(workload, shape))
    if isinstance(workload.source, Published):
        download(workload.source, files)
    else:
        export_module(workload.source, files)


if __name__ == "__main__":
    export(Files(WORKLOADS[sys.argv[1]], Path(sys.argv[2])))
