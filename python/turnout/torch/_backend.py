"""What `torch.compile(module, backend="turnout")` calls."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch.fx import GraphModule, Node

from turnout import _core
from turnout.torch import _attention, _fallbacks, _saved
from turnout.torch._partition import Partition
from turnout.torch._segment import Settings
from turnout.torch._translation import base_of
from turnout.torch.decompositions import decompositions

Compiled = Callable[..., Any]

_MODES = {
    "default": {},
    "reduce-overhead": {},  # a plan is always replayed
    "max-autotune": {"tune": True},
    "max-autotune-no-cudagraphs": {"tune": True},
}


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str = "default",
) -> Compiled:
    """Compiles a graph that `torch.compile` has captured.

    `options` are those of `tn.load`, where `device` says what computes on CPU tensors, and:

        fallback: False makes it an error that an operator would run in PyTorch
        pack_parameters: False has inference read CPU parameters in place, with no copy of them
    """
    if mode not in _MODES:
        raise ValueError(f"turnout: there is no mode '{mode}'; choose from {', '.join(_MODES)}")
    settings = _settings({**_MODES[mode], **(options or {})})
    trace = aot_autograd(
        inference_compiler=functools.partial(_compile_inference, settings),
        fw_compiler=functools.partial(_compile_training, settings),
        bw_compiler=functools.partial(_compile_training, settings),
        partition_fn=_split_passes,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    with _attention.kept_whole():
        compiled: Compiled = trace(module, example_inputs)
    return compiled


def _settings(options: dict[str, Any]) -> Settings:
    fallback, packs = options.pop("fallback", True), options.pop("pack_parameters", True)
    if not isinstance(fallback, bool) or not isinstance(packs, bool):
        raise TypeError("turnout: the options fallback and pack_parameters are True or False")
    for name in options.keys() & {"dims", "examples", "mmap", "state"}:
        raise TypeError(f"turnout: the option {name} applies to a model file")
    _core._options("turnout", **options)  # for its errors, which would else wait for a call
    return Settings(fallback, packs, options)


def _split_passes(joint: GraphModule, inputs: Any, **options: Any) -> Any:
    _attention.share_outputs(joint.graph)
    forward, backward = min_cut_rematerialization_partition(joint, inputs, **options)
    _saved.arrange(forward.graph, backward.graph, options["num_fwd_outputs"])
    forward.recompile()
    backward.recompile()
    return forward, backward


def _compile(settings: Settings, module: GraphModule, fixed: Collection[Node] = ()) -> Compiled:
    partition = Partition(module, settings, fixed)
    _fallbacks.report(partition.reasons, settings.fallback)
    boxed: Compiled = make_boxed_func(partition.runner())
    return boxed


def _compile_training(settings: Settings, module: GraphModule, inputs: Any) -> Compiled:
    return _compile(settings, module)


def _compile_inference(settings: Settings, module: GraphModule, inputs: Any) -> Compiled:
    context = TracingContext.try_get()
    if not (settings.pack_parameters and context and context.fw_metadata):
        return _compile(settings, module)
    placeholders = module.graph.find_nodes(op="placeholder")
    writes = module.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    # These are the parameters and the buffers.
    fixed = {placeholders[i] for i in context.fw_metadata.static_input_indices}
    return _compile(settings, module, fixed - {base_of(node.args[0]) for node in writes})
