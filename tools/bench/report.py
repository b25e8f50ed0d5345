"""Turns results into tables and JSON."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from .compare import EPSILONS_ALLOWED, limit_for
from .peers import ORACLE
from .results import Case, Costs, Result, Side

MEBIBYTE = 1 << 20

# Heading, field of `Costs`, unit.
COST_COLUMNS = (
    ("compile ms", "compile_ms", 1),
    ("first run ms", "first_run_ms", 1),
    ("cached ms", "cached_compile_ms", 1),
    ("peak MiB", "peak_bytes", MEBIBYTE),
    ("cached MiB", "cached_peak_bytes", MEBIBYTE),
    ("net MiB", "net_peak_bytes", MEBIBYTE),
    ("device MiB", "device_bytes", MEBIBYTE),
    ("launches", "kernels", 1),
    ("compiled", "compiled_kernels", 1),
    ("cached compiled", "cached_compiled_kernels", 1),
)
TIME_NOTES = """\
ms: median of the rounds' medians; spread: their range over that. speed: peer's ms over ours.
On a GPU, the inputs and outputs of every side stay on the device.
compile: from empty caches, Turnout's load and compile; a peer's load and first call at each shape.
peak: resident host memory of the whole process; net: less Python and NumPy.
cached: the same with the cache full."""
SIDE_BY_SIDE_NOTE = """\
The peers compiled side by side, and beside the exports, which lengthens their compile times
somewhat. Turnout compiled on an idle machine, as they do with --jobs 1."""


def error_note(compute: str) -> str:
    limit = f"limit {limit_for(compute):.1e}"
    if compute == "f32":
        return f"error: largest difference over the oracle's largest output; {limit}."
    return (
        f"error: norm of the difference over that of the oracle's f32 output; {limit}, which is "
        f"{EPSILONS_ALLOWED:g} epsilons\nof {compute}. A peer that is OVER it keeps its ratio. "
        f"Turnout's inputs and outputs are f32; PyTorch's are\n{compute}, with channels last."
    )


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def error_cell(result: Result, side: Side, case: Case) -> str:
    error = "" if case.comparison.error is None else f"{case.comparison.error:.1e}"
    if side.failure:
        return "FAILED"
    if case.comparison.mismatch:
        return f"{'OVER' if result.is_rough_peer(side, case) else 'MISMATCH'} {error}"
    return "oracle" if side.name == ORACLE.name else error or "not run"


def time_cells(case: Case) -> list[str]:
    if not case.median_ms:
        return ["-", "-"]
    spread = (max(case.rounds_ms) - min(case.rounds_ms)) / case.median_ms
    return [f"{case.median_ms:.3f}", f"{spread:.0%}"]


def cost_cells(costs: Costs) -> list[str]:
    values = [(getattr(costs, name), unit) for _, name, unit in COST_COLUMNS]
    return ["-" if value is None else f"{value / unit:.0f}" for value, unit in values]


def as_text(results: Sequence[Result]) -> str:
    times = [["workload", "shape", "side", "error", "ms", "spread", "speed"]]
    costs = [["workload", "side", *(heading for heading, _, _ in COST_COLUMNS)]]
    for result in results:
        for index in range(len(result.sides[0].cases)):
            for side in result.sides:
                case, speedups = side.cases[index], result.speedups(side, index)
                speed = ", ".join(f"{ratio:.2f}x {name}" for name, ratio in speedups.items())
                names = [result.workload, case.shape, side.name]
                times.append([*names, error_cell(result, side, case), *time_cells(case), speed])
        costs += [
            [result.workload, side.name, *cost_cells(side.costs)]
            for side in result.sides
            if side.costs != Costs()
        ]
    notes = [error_note(compute) for compute in {r.compute for r in results if r.sides[0].cases}]
    if len(costs) == 1:
        return "\n\n".join([table([row[:4] for row in times]), *notes])
    notes.append(TIME_NOTES)
    if any(result.prepared_side_by_side for result in results):
        notes.append(SIDE_BY_SIDE_NOTE)
    return "\n\n".join([table(times), table(costs), "\n".join(notes)])


def as_line(result: Result) -> str:
    """The first shape's times and errors, for a run that may be cut short before its tables."""
    cells = [
        f"{side.name} {time_cells(case)[0]} ms ({error_cell(result, side, case)})"
        for side in result.sides
        for case in side.cases[:1]
        if case.rounds_ms or side.failure
    ]
    return f"{result.workload}: {', '.join(cells) or 'no times'}"


def as_data(result: Result) -> dict[str, Any]:
    data = asdict(result)
    for side, side_data in zip(result.sides, data["sides"], strict=True):
        for index, case in enumerate(side.cases):
            speedups = result.speedups(side, index)
            side_data["cases"][index] |= {"median_ms": case.median_ms, "speedups": speedups}
    return data
