from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    work_directory: Path
    threads: int
    rounds: int
    seconds: float
