"""Ranks the steps of many models by the time that they lose against their floor."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from .harness import Result

STEPS = "steps"  # the figure that holds what `turnout profile` gives
LISTED = 20


def lost_us(step: dict[str, Any]) -> float:
    return float(max(step["measured_us"] - step["floor_us"], 0))


def census(results: Sequence[Result]) -> Iterator[str]:
    """Times are shares of their model's, so each model counts alike, as in a geometric mean."""
    profiled = [result for result in results if result.figures.get(STEPS)]
    if not profiled:
        return
    steps = []
    by_algorithm: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for result in profiled:
        whole = sum(step["measured_us"] for step in result.figures[STEPS])
        for step in result.figures[STEPS]:
            lost = lost_us(step) / whole
            steps.append((lost, result.name, step))
            by_algorithm[step["kernel"]].append((lost, step["measured_us"] / whole))
    yield f"{'lost':>6} {'spent':>6} {'steps':>6}  algorithm, in the mean of {len(profiled)} models"
    sums = {
        algorithm: [sum(column) / len(profiled) for column in zip(*shares, strict=True)]
        for algorithm, shares in by_algorithm.items()
    }
    for algorithm, (lost, spent) in sorted(sums.items(), key=lambda item: -item[1][0]):
        yield f"{lost:6.1%} {spent:6.1%} {len(by_algorithm[algorithm]):6}  {algorithm}"
    yield f"{'lost':>6} {'us':>9} {'floor':>9}  algorithm, model and node"
    for lost, model, step in sorted(steps, key=lambda entry: -entry[0])[:LISTED]:
        times = f"{step['measured_us']:9.1f} {step['floor_us']:9.1f}"
        yield f"{lost:6.1%} {times}  {step['kernel']}, {model}, {step['node']}"
