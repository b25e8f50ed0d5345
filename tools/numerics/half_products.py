"""Square products in the half types with no vendor library, beside PyTorch's cuBLAS."""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

import turnout as tn

from .contest import Contest, Entry
from .torch_peer import finished, hardware_for

SIDES = {"cuda": 4096, "cpu": 128}
TYPES = {"bf16": (tn.bfloat16, torch.bfloat16), "f16": (tn.float16, torch.float16)}


def load_product(dtype: tn.DType, side: int, device: str) -> tn.Model:
    """Only a plan can leave out the libraries, and only a state stays on the device."""
    with tempfile.TemporaryDirectory(prefix="turnout-numerics-") as folder:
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


def contest(name: str, type_name: str, device: str, hardware: str) -> Contest:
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

    def remark(milliseconds: float) -> str:
        kernels = " and ".join(model.telemetry()["kernels"])
        return f"{2 * side**3 / milliseconds / 1e9:.4g} TFLOP/s by {kernels}"

    # Both sides sum in f32 and round once, so no element differs by more than an epsilon.
    return Contest(
        name,
        lambda: session.run(inputs),
        {"pytorch": theirs},
        torch.finfo(peer_dtype).eps,
        error=error,
        remark=remark,
        peers_on_cpu=hardware == "cpu",
    )


def half_products(device: str, small: bool = False) -> Iterator[Entry]:
    hardware = hardware_for(device, small)
    for type_name in TYPES:
        name = f"matmul {SIDES[hardware]}^3 {type_name}"
        yield name, functools.partial(contest, name, type_name, device, hardware)
