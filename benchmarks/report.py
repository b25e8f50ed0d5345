"""Results as text: a line for each, and a summary for each workload."""

import statistics
from collections.abc import Iterator, Sequence

from .harness import OURS, Result

COLD, PREDICTED = "s to compile cold", "predicted over measured"
PREDICTION_FACTOR, COLD_SECONDS = 1.3, 5


def line(result: Result) -> str:
    def side(name: str) -> str:
        time = f" {result.ms[name]:.4g} ms" if name in result.ms else ""
        error = f" (off by {result.errors[name]:.1e})" if name in result.errors else ""
        return name + time + error

    parts = [f"FAILED: {result.failure}"] if result.failure else []
    if result.ratio:
        parts.append(f"{result.ratio:.2f}x")
    if sides := result.ms or result.errors:
        parts.append(", ".join(map(side, sides)))
    parts += [f"{peer} is left out: {why}" for peer, why in result.left_out.items()]
    if figures := [
        f"{value:.4g} {unit}" if isinstance(value, float) else f"{value} {unit}"
        for unit, value in result.figures.items()
        if not isinstance(value, list)
    ]:
        parts.append(", ".join(figures))
    return f"{result.name} on {result.device}: {'; '.join(parts)}"


def mean_and_worst(ratios: dict[str, float]) -> str:
    worst = min(ratios, key=ratios.__getitem__)
    mean = statistics.geometric_mean(ratios.values())
    return f"geometric mean {mean:.2f} over {len(ratios)}, worst {ratios[worst]:.2f} ({worst})"


def summary(results: Sequence[Result]) -> Iterator[str]:
    times: dict[str, dict[str, float]] = {}
    for device in dict.fromkeys(result.device for result in results):
        own = [result for result in results if result.device == device]
        times[device] = {result.name: result.ms[OURS] for result in own if result.ratio}
        if len(ratios := {result.name: result.ratio for result in own if result.ratio}) > 1:
            yield f"{device} against the fastest peer: {mean_and_worst(ratios)}"
        if cold := [result.figures[COLD] for result in own if COLD in result.figures]:
            yield (
                f"{device} compiles {sum(s < COLD_SECONDS for s in cold)} of {len(cold)} cold in "
                f"under {COLD_SECONDS} s: median {statistics.median(cold):.1f}, "
                f"longest {max(cold):.1f}"
            )
        if shares := [result.figures[PREDICTED] for result in own if PREDICTED in result.figures]:
            near = sum(1 / PREDICTION_FACTOR <= share <= PREDICTION_FACTOR for share in shares)
            yield (
                f"{device} predicts {near} of {len(shares)} within {PREDICTION_FACTOR} times: "
                f"from {min(shares):.2f} to {max(shares):.2f} of the measured time"
            )
        if failed := [result.name for result in own if result.failure]:
            yield f"{device} FAILED {len(failed)} of {len(own)}: {', '.join(failed)}"
    cuda = next((own for device, own in times.items() if device.startswith("cuda")), {})
    for device in (device for device in times if device.startswith("vulkan")):
        if ratios := {name: cuda[name] / ms for name, ms in times[device].items() if name in cuda}:
            yield f"{device} against our CUDA: {mean_and_worst(ratios)}"
