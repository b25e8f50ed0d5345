"""Checks and times language-model decoding against PyTorch, transformers and llama.cpp."""

import argparse
import functools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

import turnout as tn

from ..bench.errors import BenchError
from ..bench.processes import ROOT, log
from ..bench.suite import CORES
from . import published, steps
from .settings import Settings

WORKLOADS: dict[str, Callable[[str, Settings], Iterator[str]]] = {
    "greedy": published.greedy,
    "gguf": published.against_llama_cpp,
    "llama135m": functools.partial(steps.decode, steps.Sizes(30, 576, 9, 3, 1536, 49152)),
    "llama1b": functools.partial(steps.decode, steps.Sizes(22, 2048, 32, 4, 5632, 32000)),
    "attention": steps.attention,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev decoding", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="+", choices=WORKLOADS)
    add("--device", default="cpu", help="comma list of cpu, vulkan, cuda")
    add("--threads", type=int, default=CORES, help="for both sides (default: every core)")
    add("--rounds", type=int, default=3, help="turns that each side takes (default: 3)")
    add("--seconds", type=float, default=1.0, help="of a turn (default: 1)")
    add("--work-dir", type=Path, default=ROOT / "build/decoding", help="keeps models and plans")
    arguments = parser.parse_args()
    if min(arguments.threads, arguments.rounds, arguments.seconds) <= 0:
        parser.error("--threads, --rounds and --seconds must be positive")
    settings = Settings(
        arguments.work_dir.absolute(), arguments.threads, arguments.rounds, arguments.seconds
    )
    settings.work_directory.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(settings.threads)
    status = 0
    for name in arguments.workloads:
        for device in arguments.device.split(","):
            try:
                for line in WORKLOADS[name](device, settings):
                    print(f"{name} on {device}: {line}", flush=True)
            except (BenchError, OSError, tn.Error) as error:
                log(f"error: {name} on {device}: {error}")
                status = 1
    steps.peer_of.cache_clear()
    return status


if __name__ == "__main__":
    sys.exit(main())
