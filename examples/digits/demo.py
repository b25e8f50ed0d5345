"""Classifies ten handwritten digits on every device present. Needs only the standard library."""

import ast
import json
import os
import struct
import subprocess
import sys
import tempfile
import textwrap
import zipfile
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
MODEL = FOLDER / "model.onnx"
SAMPLES = FOLDER / "samples.npz"
LABELS: list[int] = json.loads((FOLDER / "labels.json").read_text())
TURNOUT = os.environ.get("TURNOUT", str(FOLDER.parents[1] / "build/turnout"))

SIDE = 8
SHADES = " .:+#@"


class DemoError(Exception):
    pass


def turnout(*arguments: str | Path) -> str:
    try:
        result = subprocess.run([TURNOUT, *arguments], stdout=subprocess.PIPE, text=True)
    except OSError as error:
        raise DemoError(f"cannot start {TURNOUT}: {error.strerror}; try ./dev demo") from error
    if result.returncode != 0:
        raise DemoError(f"turnout {arguments[0]} ended with exit status {result.returncode}")
    return result.stdout


def read_rows(path: Path, name: str) -> list[tuple[float, ...]]:
    """Reads an f32 array from an npz file, as one flat row for each index of its first axis."""
    with zipfile.ZipFile(path) as archive:
        data = archive.read(f"{name}.npy")
    # After the magic string and the version comes the header's length: wider from version 2 on.
    header_start = 10 if data[6] == 1 else 12
    header_end = header_start + int.from_bytes(data[8:header_start], "little")
    header = ast.literal_eval(data[header_start:header_end].decode())
    if header["descr"] != "<f4" or header["fortran_order"]:
        raise DemoError(f"{name} in {path} is not a row-major f32 array")
    width = (len(data) - header_end) // 4 // header["shape"][0]
    return list(struct.iter_unpack(f"<{width}f", data[header_end:]))


def classify(device: str) -> list[tuple[int, float]]:
    """Each sample's most probable digit, and that probability."""
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) / "output.npz"
        turnout("run", MODEL, "--inputs", SAMPLES, "--output", output, "--device", device)
        rows = read_rows(output, "probabilities")
    return [max(enumerate(row), key=lambda entry: entry[1]) for row in rows]


def print_row(title: str, cells: list[str]) -> None:
    print(f"  {title:<7}" + " ".join(cell.center(SIDE) for cell in cells).rstrip())


def show_samples() -> None:
    images = [
        "".join(SHADES[round(pixel * (len(SHADES) - 1))] for pixel in image)
        for image in read_rows(SAMPLES, "image")
    ]
    print("Handwritten digits that the model did not see in training:\n")
    for start in range(0, SIDE * SIDE, SIDE):
        print_row("", [image[start : start + SIDE] for image in images])


def show_device(device: str) -> None:
    # This comes first, so that the compile time is that of a first use.
    flags = ("--device", device)
    times = json.loads(
        turnout("bench", MODEL, "--inputs", SAMPLES, *flags, "--seconds", "0.3", "--json")
    )
    answers = classify(device)
    print_row("label", [str(label) for label in LABELS])
    print_row("answer", [str(digit) for digit, _ in answers])
    print_row("", [f"{probability:.1%}" for _, probability in answers])
    print("\n  Plan:")
    print(textwrap.indent(turnout("dump", MODEL, *flags, "--format", "plan").rstrip(), "    "))
    print(
        f"\n  Ready in {times['compile_ms']:.0f} ms ({times['compiled_kernels']} kernels compiled)."
        f" A run of {len(LABELS)} images takes {times['median_ms']:.3f} ms"
        f" in {times['kernels']} launches."
    )
    if [digit for digit, _ in answers] != LABELS:
        raise DemoError("the answers differ from the labels")


def main() -> int:
    devices = json.loads(turnout("devices", "--json"))
    show_samples()
    status = 0
    for device in devices:
        software = ", a software driver" if device["software"] else ""
        print(f"\n{device['name']}: {device['description']}{software}\n", flush=True)
        try:
            show_device(device["name"])
        except DemoError as error:
            print(f"error: {device['name']}: {error}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except DemoError as failure:
        sys.exit(f"error: {failure}")
