"""The functions behind stored/launches1.plan and stored/lapack1.plan. Their sizes all differ, so
that an argument in the wrong place shows."""

from pathlib import Path

import turnout as tn

CONTRACTS = Path(__file__).parent / "stored" / "launches1"
# A sum over windows would take the small convolution from the library.
SLOW_SUMS = """version = 1
backend = "cuda"

[[kernel]]
name = "cuda.reduce"
operation = "reduce"
entry = "gpu_loops"
types = ["bool", "i32", "i64", "f32", "f64", "complex64", "complex128"]
layouts = ["any"]
cost = { operations = "1", bytes = "1", efficiency = 1, launches = 100 }
precision = { ulps = 8, repeatable = true }
"""


def factors(x):
    square = x[:, :5]
    positive = square @ square.mT + 5 * tn.eye(5)
    return {
        "cholesky": tn.linalg.cholesky(positive, upper=True),
        "solve": tn.linalg.solve(tn.astype(positive, tn.float64), tn.astype(x.mT, tn.float64)),
        "qr": tn.linalg.qr(x, mode="complete")[1],
        "eigh": tn.linalg.eigvalsh(tn.astype(positive, tn.complex64)),
        "svd": tn.linalg.svd(tn.astype(x, tn.complex128), full_matrices=False).S,
    }


def launches(x, a, b, image, weights, q, k, h):
    attend = tn.nn.scaled_dot_product_attention
    rows, rough = tn.astype(a, tn.bfloat16), tn.astype(k, tn.bfloat16)
    return factors(x) | {
        "product": a @ b,
        "stacked": tn.astype(b.mT @ tn.reshape(a, (-1, 40)).mT, tn.float64),
        "double": tn.astype(tn.reshape(a, (-1, 40, 24)), tn.float64).mT @ tn.astype(b, tn.float64),
        "bf16": rows @ tn.astype(b, tn.bfloat16),
        "f16": tn.exp(tn.astype(a, tn.float16) @ tn.astype(b, tn.float16)),
        "tf32": b @ b.mT,
        "conv": tn.nn.conv2d(image, weights, stride=(2, 3), padding=(4, 1), dilation=(1, 2)),
        "attention": attend(q, k, k, scale=0.3),
        "causal": attend(tn.astype(q, tn.bfloat16), rough, rough, is_causal=True),
        "fft": tn.fft.fft(tn.astype(b, tn.complex64)),
        "ifft": tn.fft.ifft(tn.astype(a, tn.complex128)),
        "warpgroups": h @ h,
    }


def compile_factors(path):
    tn.compile(factors, path, inputs={"x": (tn.float32, ("n", 7, 5))}, targets="cpu")


def compile_launches(path):
    inputs = {
        "x": (tn.float32, (3, 7, 5)),
        "a": (tn.float32, ("n", 24, 40)),
        "b": (tn.float32, (40, 56)),
        "image": (tn.float32, (6, 10, 33, 37)),
        "weights": (tn.float32, (12, 10, 7, 5)),
        "q": (tn.float16, (2, 3, 96, 64)),
        "k": (tn.float16, (2, 3, 80, 64)),
        "h": (tn.float16, (1024, 1024)),
    }
    folder = Path(path).parent
    (folder / "slow_sums.toml").write_text(SLOW_SUMS)
    options = {"contracts": [CONTRACTS, folder], "dims": {"n": (1, 9)}}
    tn.compile(launches, path, inputs=inputs, targets="cuda:sm_90a", **options)
