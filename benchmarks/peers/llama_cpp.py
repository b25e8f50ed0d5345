"""llama.cpp, through its programs on the PATH."""

import json
import shutil
from pathlib import Path

from ..processes import BenchError, run
from ..settings import CORES


def program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise BenchError(f"{name} is not on the PATH; conda-forge's llama.cpp has it")


def quantize(whole: Path, path: Path, kind: str) -> None:
    run([program("llama-quantize"), whole, path, kind])


def milliseconds(path: Path, sequences: int, prompt: int, new: int) -> float:
    """For a prompt or for new tokens, with the faster of its two kinds of attention."""
    if sequences > 1:
        return min(batch_milliseconds(path, sequences, new, flash) for flash in ("on", "off"))
    sizes = ["-p", prompt, "-n", new, "-t", CORES, "-r", 1]
    command = [program("llama-bench"), "-m", path, *sizes, "-fa", "0,1", "-o", "json"]
    rows = json.loads(run(command).stdout)
    return float(1e3 * (prompt + new) / max(row["avg_ts"] for row in rows))


def batch_milliseconds(path: Path, sequences: int, new: int, flash: str) -> float:
    sizes = ["-npp", 1, "-ntg", new, "-npl", sequences, "-c", 256 * sequences, "-t", CORES]
    command = [program("llama-batched-bench"), "-m", path, *sizes, "-fa", flash]
    printed = run([*command, "--output-format", "jsonl"]).stdout
    return float(1e3 * json.loads(printed[printed.index("{") :].splitlines()[0])["t_tg"])
