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

    def problems(self) -> list[str]:
        found = []
        for side in self.sides:
            if side.failure:
                found.append(f"{self.workload}, {side.name}: {side.failure}")
            found += [
                f"{self.workload} at {case.shape}, {side.name}: {case.comparison.mismatch}"
                for case in side.cases
                if case.comparison.mismatch
            ]
        return found

    def speedups(self, side: Side, index: int) -> dict[str, float]:
        """Each peer's time over this side's at one shape, where both gave right answers."""

        def trusted_ms(timed: Side) -> float | None:
            if timed.failure or any(case.comparison.mismatch for case in timed.cases):
                return None
            return timed.cases[index].median_ms

        ours = trusted_ms(side)
        peers = {peer.name: trusted_ms(peer) for peer in self.sides if peer.name in side.peers}
        return {name: theirs / ours for name, theirs in peers.items() if ours and theirs}
