"""The ratios of a whole run, in a few lines."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from .results import Result, Side

# What is compared, the case, and the ratio if both sides gave right answers.
Ratio = tuple[str, str, float | None]


def case_name(result: Result, side: Side, index: int) -> str:
    return result.workload + (f" at {side.cases[index].shape}" if len(side.cases) > 1 else "")


def against_best_peer(result: Result) -> Iterator[Ratio]:
    for side in (side for side in result.sides if side.peers):
        for index in range(len(side.cases)):
            speedups = result.speedups(side, index)
            # The peer that is missing may be the best one.
            best = min(speedups.values()) if len(speedups) == len(side.peers) else None
            yield f"{side.name}, speed against the best peer", case_name(result, side, index), best


def against_cuda(result: Result) -> Iterator[Ratio]:
    cuda = next((side for side in result.sides if side.name.startswith("turnout-cuda")), None)
    if cuda is None:
        return
    for side in (side for side in result.sides if side.name.startswith("turnout-vulkan")):
        for index in range(len(side.cases)):
            ours, theirs = result.trusted_ms(side, index), result.trusted_ms(cuda, index)
            ratio = theirs / ours if ours and theirs else None
            yield f"{side.name}, speed against {cuda.name}", case_name(result, side, index), ratio


def cold_starts(result: Result) -> Iterator[Ratio]:
    """Both sides count their first run, in which libraries and drivers still compile."""

    def cold_ms(side: Side) -> float | None:
        if side.costs.compile_ms is None or not result.is_trusted(side):
            return None
        return side.costs.compile_ms + (side.costs.first_run_ms or 0)

    for side in result.sides:
        compilers = [
            p for p in result.sides if p.name in side.peers and p.name.startswith("compile")
        ]
        if compilers:
            ours, theirs = cold_ms(side), min(filter(None, map(cold_ms, compilers)), default=None)
            heading = f"{side.name}, torch.compile's first call over our cold compile and first run"
            if result.prepared_side_by_side:
                heading += " (the peers shared the cores)"
            yield heading, result.workload, theirs / ours if ours and theirs else None


def paragraph(heading: str, ratios: dict[str, float | None]) -> str:
    known = {name: ratio for name, ratio in ratios.items() if ratio}
    if not known:
        return f"{heading}: no ratio"
    least = min(known, key=known.__getitem__)
    each = ", ".join(
        f"{name} {known[name]:.2f}" if name in known else f"{name} -" for name in ratios
    )
    return (
        f"{heading}:\n  geometric mean {statistics.geometric_mean(known.values()):.2f} "
        f"over {len(known)} of {len(ratios)}, least {known[least]:.2f} ({least})\n  {each}"
    )


def summarize(results: Sequence[Result]) -> str:
    groups: dict[str, dict[str, float | None]] = defaultdict(dict)
    for ratios_of in (against_best_peer, against_cuda, cold_starts):
        for result in results:
            for heading, name, ratio in ratios_of(result):
                groups[heading][name] = ratio
    return "\n".join(paragraph(heading, ratios) for heading, ratios in groups.items())
