"""What the command line chooses, for every workload."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CORES = len(os.sched_getaffinity(0))
QUANTIZED = ("int8", "int8-dynamic")
PRECISIONS = ("f32", "f16", "bf16", *QUANTIZED)


@dataclass(frozen=True)
class Settings:
    """With no rounds, results are checked and nothing is timed."""

    devices: tuple[str, ...] = ("cpu",)
    rounds: int = 3
    seconds: float = 0.3
    only: str = ""
    # Gives every device the CPU's sizes and peers.
    small: bool = False
    program: Path = ROOT / "build/turnout"
    work_directory: Path = ROOT / "build/bench"
    timeout: float | None = None
    # These apply to models.
    precision: str = "f32"
    peers: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    jobs: int = 1
    census: bool = False
    export_only: bool = False
    seed: int = 0
    count: int = 20

    def hardware(self, device: str) -> str:
        """Where the peers of Turnout's `device` run. The sizes follow it."""
        return "cpu" if self.small or device == "cpu" else "cuda"

    def selects(self, name: str) -> bool:
        return re.search(self.only, name) is not None
