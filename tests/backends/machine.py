"""A machine with GPUs that this one lacks, through the drivers in stand_ins/."""

import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

import turnout

ROOT = Path(__file__).resolve().parents[2]
STAND_INS = ROOT / "build" / "stand-ins"
DIGITS = ROOT / "examples" / "digits"
PRELUDE = f"""
import os, sys, numpy as np
# Turnout must not find the real libraries that the environment may have.
path = sys.path[:]
sys.path[:] = [f for f in path if f.startswith(os.getcwd()) or not os.path.exists(f + "/nvidia")]
import turnout as tn
sys.path[:] = path
DIGITS, SAMPLES = "{DIGITS / "model.onnx"}", np.load("{DIGITS / "samples.npz"}")
"""


@dataclass
class Outcome:
    printed: str
    warnings: str
    asked: list[str]  # of the drivers

    def lines(self, start: str) -> set[str]:
        return {line for line in self.asked if line.startswith(start)}

    def devices(self, start: str) -> set[str]:
        return {line.split()[-1] for line in self.lines(start)}


class Machine:
    def __init__(self, folder: Path) -> None:
        if not STAND_INS.exists():
            pytest.skip("the stand-in drivers are not built")
        self.folder = folder

    def run(self, code: str, cuda: str = "", vulkan: str = "", **variables: object) -> Outcome:
        """Runs Python in a process of its own, which must succeed."""
        log = self.folder / "asked"
        log.write_text("")
        environment = {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"} | {
            "LD_LIBRARY_PATH": f"{STAND_INS / 'drivers'}:{STAND_INS / 'libraries'}",
            "PYTHONPATH": f"{Path(turnout.__file__).parents[1]}:{self.folder / 'packages'}",
            "TURNOUT_CACHE_DIR": str(self.folder.parent / "cache-of-stand-ins"),
            "STAND_IN_LOG": str(log),
            "STAND_IN_CUDA": cuda,
            "STAND_IN_VULKAN": vulkan,
        }
        done = subprocess.run(
            [sys.executable, "-c", PRELUDE + textwrap.dedent(code)],
            env=environment | {name: str(value) for name, value in variables.items()},
            cwd=self.folder,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return Outcome(done.stdout, done.stderr, log.read_text().splitlines())
