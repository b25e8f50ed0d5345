"""Square products in the half types with no vendor library, beside PyTorch's cuBLAS."""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

import turnout as tn

from ..harness import Contest, Entry, Figures
from ..peers.pytorch import finished
from ..settings import Settings

SIDES = {"cuda": 4096, "cpu": 128}
TYPES = {"bf16": (tn.bfloat16, torch.bfloat16), "f16": (tn.float16, torch.float16)}


def load_product(dtype: tn.DType, side: int, device: str) -> tn.Model:
    """Only a plan can leave out the libraries, and only a state stays on the device."""
    with tempfile.TemporaryDirectory(prefix="turnout-bench-") as folder:
        plan = Path(folder) / "product.plan"
        tn.compile(
            lambda a, b, product: a @ b,
            plan,
            inputs=dict.fromkeys(("a", "b", "product"), (dtype, (side, side))),
            state={"product": "output"},
            device=device,
            driver_only=True,
        )
        return tn.load(plan, device)


def contest(type_name: str, device: str, hardware: str) -> Contest:
    (dtype, peer_dtype), side = TYPES[type_name], SIDES[hardware]
    generator = torch.Generator(hardware).manual_seed(0)
    a, b = torch.randn(2, side, side, device=hardware, generator=generator).to(peer_dtype)
    inputs = {
        port: tn.asarray(tn.from_dlpack(x.to("cpu", copy=True)), device=device)
        for port, x in (("a", a), ("b", b))
    }
    model = load_product(dtype, side, device)
    session = model.session()
    theirs = finished(lambda: a @ b, hardware)

    def error() -> float:
        session.run(inputs)
        found = torch.from_dlpack(session.state()["product"]).to(hardware).float()
        expected = theirs().float()
        return float((found - expected).norm() / expected.norm())

    def figures(milliseconds: float) -> Figures:
        kernels = " and ".join(model.telemetry()["kernels"])
        return {f"TFLOP/s by {kernels}": 2 * side**3 / milliseconds / 1e9}

    # Both sides sum in f32 and round once, so no element differs by more than an epsilon.
    return Contest(
        lambda: session.run(inputs),
        {"pytorch": theirs},
        torch.finfo(peer_dtype).eps,
        error=error,
        figures=figures,
        peers_on_cpu=hardware == "cpu",
    )


def half_products(device: str, settings: Settings) -> Iterator[Entry]:
    hardware = settings.hardware(device)
    for type_name in TYPES:
        name = f"matmul {SIDES[hardware]}^3 {type_name}"
        yield Entry(name, functools.partial(contest, type_name, device, hardware))
