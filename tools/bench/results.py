"""What a benchmark run finds."""

import statistics
from dataclasses import dataclass, field

from .compare import Comparison


@dataclass
class Case:
    """One side's result at one input shape."""

    shape: str
    comparison: Comparison
    rounds_ms: list[float] = field(default_factory=list)

    @property
    def median_ms(self) -> float | None:
        return statistics.median(self.rounds_ms) if self.rounds_ms else None


@dataclass
class Costs:
    """What a side takes besides run time. `None` stands for not measured."""

    compile_ms: float | None = None
    first_run_ms: float | None = None
    cached_compile_ms: float | None = None
    peak_bytes: int | None = None
    cached_peak_bytes: int | None = None
    net_peak_bytes: int | None = None
    device_bytes: int | None = None
    kernels: int | None = None
    compiled_kernels: int | None = None
    cached_compiled_kernels: int | None = None


@dataclass
class Side:
    """Turnout on one device, or one peer, on one workload."""

    name: str
    peers: list[str] = field(default_factory=list)
    cases: list[Case] = field(default_factory=list)
    costs: Costs = field(default_factory=Costs)
    failure: str | None = None


@dataclass
class Result:
    workload: str
    sides: list[Side]
    compute: str = "f32"
    prepared_side_by_side: bool = False

    def is_rough_peer(self, side: Side, case: Case) -> bool:
        """Such a peer keeps its ratio: to drop the fastest one would flatter Turnout."""
        is_peer = any(side.name in other.peers for other in self.sides)
        over_limit = case.comparison.mismatch is not None and case.comparison.error is not None
        return self.compute != "f32" and is_peer and over_limit

    def wrong_cases(self, side: Side) -> list[Case]:
        return [
            case
            for case in side.cases
            if case.comparison.mismatch and not self.is_rough_peer(side, case)
        ]

    def is_trusted(self, side: Side) -> bool:
        return not side.failure and not self.wrong_cases(side)

    def trusted_ms(self, side: Side, index: int) -> float | None:
        return side.cases[index].median_ms if self.is_trusted(side) else None

    def problems(self) -> list[str]:
        found = []
        for side in self.sides:
            if side.failure:
                found.append(f"{self.workload}, {side.name}: {side.failure}")
            found += [
                f"{self.workload} at {case.shape}, {side.name}: {case.comparison.mismatch}"
                for case in self.wrong_cases(side)
            ]
        return found

    def speedups(self, side: Side, index: int) -> dict[str, float]:
        """Each peer's time over this side's at one shape, where both gave right answers."""
        ours = self.trusted_ms(side, index)
        peers = {
            peer.name: self.trusted_ms(peer, index)
            for peer in self.sides
            if peer.name in side.peers
        }
        return {name: theirs / ours for name, theirs in peers.items() if ours and theirs}
