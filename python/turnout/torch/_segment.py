"""Chooses, for each call of a segment, a plan that suits its sizes and parameters."""

import re
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

import turnout as tn
from turnout.torch import _parameters
from turnout.torch._fallbacks import logger
from turnout.torch._parameters import Watch
from turnout.torch._plan import Boundary, Plan
from turnout.torch._sizes import Symbol
from turnout.torch.lowerings import Unsupported

__all__ = ["Boundary", "Segment", "Settings"]

_MOST_PLANS = 256
# Packing again pays only if the parameters then stay as they are for about so many calls.
_CALLS_WORTH_PACKING = 64
_BYTES_WORTH_A_WARNING = 1 << 20


class Settings(NamedTuple):
    fallback: bool
    pack_parameters: bool
    options: Mapping[str, Any]  # for `tn.load`

    def options_on(self, device: Any) -> dict[str, Any]:
        """PyTorch's own settings are the defaults."""
        options = {"device": "cpu", **self.options}
        options.setdefault("threads", torch.get_num_threads())
        options.setdefault("deterministic", torch.are_deterministic_algorithms_enabled())
        if device.type == "cuda":
            options["device"] = str(device)
            if torch.backends.cuda.matmul.fp32_precision == "tf32" and "max_ulps" not in options:
                options.setdefault("precision", "fast")
        return options


@dataclass
class _Entry:
    plan: Plan
    watch: Watch
    calls: int = 0


class _Choices(NamedTuple):
    """What the plans of a segment have in common. Threads replace it as a whole."""

    exact: list[int]  # the positions of the symbols that a plan cannot leave open
    packed: list[int]  # those of the inputs whose values it holds
    entries: dict[tuple[Any, ...], _Entry]


class Segment:
    """Modules of one class share a graph, so it may have a plan for each set of parameters."""

    def __init__(self, boundary: Boundary, fixed: Sequence[int], settings: Settings) -> None:
        self._boundary, self._settings = boundary, settings
        self._choices = _Choices([], list(fixed), {})
        self._wasted = 0  # plans whose parameters changed soon
        self._lock = threading.Lock()

    def run(self, sizes: Sequence[int], tensors: tuple[Any, ...]) -> list[Any]:
        entry = self._find(sizes, tensors)
        if entry is None:
            with self._lock, torch.no_grad():
                entry = self._find(sizes, tensors) or self._compile(sizes, tensors)
        entry.calls += 1
        return entry.plan.run(sizes, tensors)

    def _find(self, sizes: Sequence[int], tensors: Sequence[Any]) -> _Entry | None:
        choices = self._choices
        parameters = [tensors[i] for i in choices.packed]
        entry = choices.entries.get(_key(choices, sizes, parameters))
        return entry if entry and entry.watch.is_intact(parameters) else None

    def _compile(self, sizes: Sequence[int], tensors: Sequence[Any]) -> _Entry:
        choices = self._choices
        packed = self._worth_packing(sizes, tensors)
        symbols = self._boundary.symbols
        exact = {symbols[i] for i in choices.exact}
        options = self._settings.options_on(self._boundary.device)
        while True:
            try:
                plan = Plan(self._boundary, sizes, tensors, exact, packed, options)
                break
            except (Unsupported, tn.Error, TypeError) as error:
                exact |= _to_blame(error, set(symbols) - exact)
        positions = [i for i, symbol in enumerate(symbols) if symbol in exact]
        if (positions, packed) != choices[:2] or len(choices.entries) >= _MOST_PLANS:
            choices = _Choices(positions, packed, {})
        parameters = [tensors[i] for i in packed]
        entry = _Entry(plan, Watch(parameters, plan.close))
        choices.entries[_key(choices, sizes, parameters)] = entry
        self._choices = choices
        return entry

    def _worth_packing(self, sizes: Sequence[int], tensors: Sequence[Any]) -> list[int]:
        """Leaves out the parameters that keep changing, which are then read in place.

        One change, such as loading a checkpoint after a first call, is forgiven.
        """
        choices = self._choices
        key = _key(choices, sizes, [tensors[i] for i in choices.packed])
        packed = [i for i in choices.packed if tensors[i].is_cpu]
        # Plans for other parameters serve other modules, unless their parameters are gone.
        outdated = [k for k, entry in choices.entries.items() if k == key or entry.watch.is_over]
        for entry in map(choices.entries.pop, outdated):
            self._wasted += entry.calls < _CALLS_WORTH_PACKING
            if self._wasted > 1:
                packed = [i for i in packed if entry.watch.still_holds(tensors[i])]
        watched = [i for i in packed if _parameters.can_watch(tensors[i])]
        if sum(tensors[i].nbytes for i in set(packed) - set(watched)) > _BYTES_WORTH_A_WARNING:
            logger.warning(
                "parameters that share their memory with a file, NumPy or another process are "
                "not packed, which is slower; compile copy.deepcopy(module) to have them packed"
            )
        return watched


def _key(choices: _Choices, sizes: Sequence[int], parameters: Sequence[Any]) -> tuple[Any, ...]:
    return (*[sizes[i] for i in choices.exact], *_parameters.identity(parameters))


def _to_blame(error: Exception, open_symbols: set[Symbol]) -> set[Symbol]:
    """The symbols to fix after a refusal. With none left, the error has another cause."""
    if not open_symbols or getattr(error, "code", None) in ("cancelled", "out_of_memory"):
        raise error
    named = {each for each in open_symbols if re.search(rf"'(minus_)?{each}'", str(error))}
    logger.warning("each value of a size gets a plan of its own: %s", error)
    return named or open_symbols
