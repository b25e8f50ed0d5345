"""Writes docs/reference/support.md: every public operation, by backend and element type.

Each operation is traced with each type, and planned for targets that need not be present.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import turnout as tn

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference" / "support.md"
TARGETS = {"CPU": "cpu", "Vulkan": "vulkan", "CUDA": "cuda:sm_90"}
MODULES = ("", "nn", "random", "fft", "signal", "linalg")

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FAMILIES = {
    "bool": ["bool"],
    "signed": INTEGERS[:4],
    "unsigned": INTEGERS[4:],
    "half": ["float16", "bfloat16"],
    "float": ["float32", "float64"],
    "complex": ["complex64", "complex128"],
    "f8": ["float8_e4m3fn", "float8_e5m2"],
    "pairs": [f"complex_{name}" for name in INTEGERS],
}
TYPES = [name for family in FAMILIES.values() for name in family]

# The operands that a call may name. Those without a type have the one under test, `t`.
OPERANDS: dict[str, tuple[tuple[int, ...], tn.DType | None]] = {
    "m": ((4, 4), None),
    "v": ((4,), None),
    "a3": ((4, 4, 4), None),
    "a4": ((4, 4, 4, 4), None),
    "a5": ((4, 4, 4, 4, 4), None),
    "triples": ((4, 3), None),
    "i": ((4,), tn.int64),
    "im": ((4, 4), tn.int64),
    "mask": ((4, 4), tn.bool),
}

# The arguments of the functions that do not simply take one or two matrices.
CALLS = {
    "v": "diag polyder polyint meshgrid random.permutation",
    "v, v": "convolve correlate linalg.outer polyder_product polyder_quotient searchsorted",
    "v, m": "polyval",
    "v, v, 2": "polyfit_ex polyfit",
    "v, v, m": "signal.lfilter",
    "m, 2": "nn.group_norm linalg.matrix_power repeat roll split tile topk",
    "m, 1": "pad",
    "m, 0": "cummax cummin cumulative_prod cumulative_sum nancummax nancummin",
    "m, 0, 1": "moveaxis swapaxes",
    "m, m, m": "affine clip",
    "m, v, v": "nn.batch_norm",
    "m, (16,)": "reshape",
    "m, (1, 0)": "permute_dims",
    "m, (2, 4, 4)": "broadcast_to",
    "m, 0, (2, 2)": "unflatten",
    "m[None], 0": "squeeze",
    "[m, m]": "concat stack",
    "m, tn.float32": "astype",
    "m, m[0, 0]": "full_like",
    "(4,), m[0, 0]": "full",
    "4, dtype=t": "arange empty eye ones zeros fft.fftfreq fft.rfftfreq",
    "0, 1, 4, dtype=t": "linspace",
    "dtype=t": " ".join(
        f"signal.{name}_kernel"
        for name in "average disk gaussian laplacian log motion prewitt sobel unsharp".split()
    ),
    "size=4, dtype=t": "random.normal random.random random.standard_normal random.uniform",
    "2, size=4, dtype=t": "random.integers",
    "mask, m, m": "where",
    "m, mask, m": "masked_fill",
    "m, im": "ldexp take_along_axis",
    "m, i": "nn.nll_loss nn.cross_entropy",
    "i, m": "nn.embedding",
    "m, i, 0": "take",
    "m, 0, i": "index_select",
    "m, 0, im": "gather",
    "m, i, m": "assign index_add",
    "m, 0, im, m": "scatter_max scatter_min scatter scatter_add",
    "m, m[:2], i[0]": "write_slice write_slice_rotating",
    "(v, v), (4, 4)": "ravel_multi_index",
    "v, (4, 4)": "unravel_index",
    "'ij,jk', m, m": "einsum",
    "m, size=4": "nonzero unique unique_all unique_counts unique_inverse unique_values",
    "m, m, size=4": "intersect1d setdiff1d union1d",
    "triples, triples": "linalg.cross",
    "a3, a3": "nn.conv1d nn.conv_transpose1d",
    "a4, a4": "nn.conv2d nn.conv_transpose2d",
    "a5, a5": "nn.conv3d nn.conv_transpose3d",
    "a3, 2": "nn.avg_pool1d nn.max_pool1d",
    "a4, 2": "nn.avg_pool2d nn.max_pool2d",
    "a5, 2": "nn.avg_pool3d nn.max_pool3d",
    "a4, a4, a4": "nn.scaled_dot_product_attention",
    "a3, 3": "nn.adaptive_avg_pool1d nn.adaptive_max_pool1d",
    "a4, 3": "nn.adaptive_avg_pool2d nn.adaptive_max_pool2d",
    "a5, 3": "nn.adaptive_avg_pool3d nn.adaptive_max_pool3d",
    "a4, 3, mode='bilinear'": "nn.interpolate",
    "a4, a4[..., :2]": "nn.grid_sample",
    "m, v": "nn.prelu",
    "v, 4": "nn.one_hot",
    "i, v, length=4": "bincount",
    "m, i * 0, 1": "segment_max segment_min segment_sum",
    "m, 0.3": "nanquantile percentile quantile",
    "m, [-1, 0.3, 0.9, 4], v": "interp",
    "(m, True), m": "linalg.cho_solve",
    "m, 3": "random.choice",
    "2, 3, 4, dtype=t": "random.beta random.gamma",
    "2, 4, dtype=t": "random.poisson",
}

# What is public, but computes nothing on a device of its own choosing.
OTHERS = """
    asarray can_cast compile cond eval finfo from_dlpack grad hessian hvp iinfo isdtype jit jvp load
    named load_metadata load_weights memory_use release_memory result_type save_weights scan
    options reset_telemetry synchronize telemetry time_kernels
    set_memory_limit statistics value_and_grad vjp vmap while_loop random.default_rng random.seed
    linalg.reverse_cuthill_mckee checkpoint custom_op jacfwd jacobian jacrev stop_gradient
    get_default_dtype set_default_dtype random.get_state random.set_state
"""

INTRODUCTION = """\
# Operations by backend and type

<!-- not run: writes this page, which tests/tools/test_operation_table.py checks -->
```sh
python -m tools.operation_table
```

That command writes this page. It traces each function with each element type, and asks the planner
for a kernel on `cpu`, `vulkan` and `cuda:sm_90`. A type is listed if the function takes it, perhaps
by [promoting](numerics.md#promotion) it. *Placed* means that the planner copies the operands to
the CPU for a part of the work, and the result back.

| Word | Types |
|---|---|
{families}

[Quantized weights](language-models.md#quantized-weights) have their own table.
`linalg.reverse_cuthill_mckee` runs on the host.

| Functions | {targets} |
|---|---|---|---|
"""


def operations() -> Iterator[tuple[str, Callable[..., Any]]]:
    for prefix in MODULES:
        module = getattr(tn, prefix) if prefix else tn
        for name in sorted(getattr(module, "__all__", dir(module))):
            function, full = getattr(module, name), f"{prefix}.{name}".lstrip(".")
            is_function = callable(function) and not isinstance(function, type)
            if is_function and not name.startswith("_") and full not in OTHERS.split():
                yield full, function


def plan(function: Callable[..., Any], call: str, dtype: tn.DType) -> list[set[str] | None]:
    """For each target, the devices that compute."""
    code = compile(f"function({call})", "call", "eval")
    names = [name for name in code.co_names if name in OPERANDS]

    def traced(operands: list[tn.Tensor]) -> list[tn.Tensor]:
        known = {"function": function, "tn": tn, "t": dtype}
        result = eval(code, known | dict(zip(names, operands, strict=True)))
        results = result if isinstance(result, list | tuple) else [result]
        return [each for each in results if isinstance(each, tn.Tensor)]

    shapes = [OPERANDS[name] for name in names]
    examples = [tn.zeros(shape, dtype=dtype if own is None else own) for shape, own in shapes]
    try:
        return tn._core._planned_devices(traced, examples, list(TARGETS.values()))
    except tn.Error as error:
        if error.code not in ("invalid_argument", "invalid_graph", "out_of_range", "unsupported"):
            raise
        return [None] * len(TARGETS)


def words(types: list[str]) -> str:
    if types == TYPES:
        return "all"
    parts: list[str] = []
    for word, family in FAMILIES.items():
        found = [name for name in family if name in types]
        parts += [word] if found == family else [f"`{name}`" for name in found]
    return ", ".join(parts)


def cell(target: str, devices: dict[str, set[str] | None]) -> str:
    own = {target.partition(":")[0]}
    native = [name for name, used in devices.items() if used is not None and used <= own]
    placed = [name for name, used in devices.items() if used is not None and name not in native]
    parts = [words(native), placed and f"*placed:* {words(placed)}"]
    return "; ".join(part for part in parts if part) or "none"


def cells(name: str, function: Callable[..., Any]) -> tuple[str, ...]:
    listed = [call for call, names in CALLS.items() if name in names.split()]
    for call in listed or ["m", "m, m"]:
        try:
            plans = {each: plan(function, call, tn.DType[each]) for each in TYPES}
        except TypeError:
            continue
        if any(found[0] is not None for found in plans.values()):
            return tuple(
                cell(target, {each: found[i] for each, found in plans.items()})
                for i, target in enumerate(TARGETS.values())
            )
    raise LookupError(f"{name} takes no type: give its arguments in CALLS, or list it in OTHERS")


def page() -> str:
    alike = defaultdict(list)
    for name, function in operations():
        alike[cells(name, function)].append(name)
    families = (f"| {word} | `{' '.join(names)}` |" for word, names in FAMILIES.items())
    text = INTRODUCTION.format(families="\n".join(families), targets=" | ".join(TARGETS))
    for (first, *others), names in sorted(alike.items(), key=lambda row: -len(row[1])):
        row = [f"`{' '.join(names)}`", first, *("the same" if c == first else c for c in others)]
        text += f"| {' | '.join(row)} |\n"
    return text


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    PAGE.write_text(page())
