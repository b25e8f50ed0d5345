"""SmolLM2 through examples/llama.py, beside transformers and llama.cpp."""

import functools
import itertools
import math
import statistics
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import turnout as tn
from examples import llama

from ..harness import Call, Contest, Elsewhere, Entry
from ..peers import llama_cpp
from ..processes import BenchError, run
from ..settings import ROOT, Settings

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "The history of the railway switch begins"
CONTEXT, PROMPT_TOKENS, NEW_TOKENS = 512, 512, 128
# Rounding the activations to 8 bits changes a likeliest token now and then.
LEAST_AGREEMENT = 0.8


def download(settings: Settings) -> Path:
    folder = settings.work_directory / "smollm2"
    if not (folder / "model.safetensors").exists():
        from huggingface_hub import snapshot_download

        snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"], local_dir=folder)
    return folder


def prompt_of(folder: Path) -> list[int]:
    from tokenizers import Tokenizer

    return list(Tokenizer.from_file(str(folder / "tokenizer.json")).encode(PROMPT).ids)


def load(source: Path, plan: Path, device: str, precision: str) -> tn.Model:
    llama.read(source).compile(plan, CONTEXT, device=device, precision=precision)
    return tn.load(plan, device)


def greedy(device: str, settings: Settings) -> Iterator[Entry]:
    import torch
    from transformers import AutoModelForCausalLM

    folder, count = download(settings), 64
    prompt = prompt_of(folder)
    peer = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model = load(folder, settings.work_directory / "f32.plan", device, "accurate")

    def ours() -> list[int]:
        return list(itertools.islice(llama.generate(model, prompt), count))

    def theirs() -> list[int]:
        options = {"do_sample": False, "max_new_tokens": count, "eos_token_id": None}
        return list(peer.generate(torch.tensor([prompt]), **options)[0, len(prompt) :].tolist())

    yield Entry(f"{count} greedy tokens", lambda: Contest(ours, {"transformers": theirs}, 0))


def quantized(kind: str, settings: Settings) -> Path:
    from .conversion import write_gguf

    whole, path = (settings.work_directory / f"{name}.gguf" for name in ("F32", kind))
    if not whole.exists():
        write_gguf(download(settings), whole)
    if not path.exists():
        llama_cpp.quantize(whole, path, kind)
    return path


def agreement(exact: tn.Model, fast: tn.Model, prompt: list[int]) -> float:
    """How often the fast plan gives the exact one's next token, after the same tokens."""
    text = prompt + list(itertools.islice(llama.generate(exact, prompt), 64))
    return statistics.mean(
        next(llama.generate(fast, text[:i])) == text[i] for i in range(len(prompt), len(text))
    )


def feeding(model: tn.Model, tokens: int, chunk: int) -> Call:
    """From position 0 on. Making the cache is not timed."""
    session, fixed = model.session(), {"temperature": 0.0, "seed": 0}
    numbers = np.random.default_rng(0).integers(1000, size=tokens)

    def feed() -> None:
        for first in range(0, tokens, chunk):
            session.run({"tokens": numbers[first : first + chunk], "position": first, **fixed})

    return feed


def peak_share(plan: Path, path: Path, model: tn.Model) -> float:
    """The peak memory of a C program that fills the cache, over the weights plus the cache."""
    caches = [port for port in model.inputs if port.name.startswith("cache")]
    command = [ROOT / "build/example-generate", plan, CONTEXT, *range(llama.CHUNK)]
    measured = run(["time", "-f", "%M", *command])
    cache_bytes = sum(4 * math.prod(map(int, port.shape)) for port in caches)
    return int(measured.stderr.split()[-1]) * 1024 / (path.stat().st_size + cache_bytes)


@functools.lru_cache(1)
def fast_model(kind: str, settings: Settings) -> tuple[tn.Model, float, float]:
    """With its agreement and its share of memory."""
    path = quantized(kind, settings)
    plans = {name: path.with_suffix(f".{name}.plan") for name in ("accurate", "fast")}
    exact, fast = (load(path, plan, "cpu", name) for name, plan in plans.items())
    share = agreement(exact, fast, prompt_of(download(settings)))
    return fast, share, peak_share(plans["fast"], path, fast)


def contest(kind: str, prompt: int, new: int, settings: Settings) -> Contest:
    """The error is the share of tokens that integer products change."""
    model, share, memory = fast_model(kind, settings)
    path = quantized(kind, settings)
    return Contest(
        feeding(model, prompt + new, llama.CHUNK if prompt else 1),
        {"llama.cpp": Elsewhere(lambda: None, lambda _: llama_cpp.milliseconds(path, prompt, new))},
        1 - LEAST_AGREEMENT,
        error=lambda: 1 - share,
        figures=lambda ms: {
            "tokens/s": 1e3 * (prompt + new) / ms,
            "times the weights and cache in memory": memory,
        },
    )


def against_llama_cpp(device: str, settings: Settings) -> Iterator[Entry]:
    if device != "cpu":
        raise BenchError("gguf compares with llama.cpp on the CPU alone")
    for kind in ("Q4_0", "Q4_K_M", "Q8_0"):
        yield Entry(f"{kind} prompt", functools.partial(contest, kind, PROMPT_TOKENS, 0, settings))
        yield Entry(f"{kind} decoding", functools.partial(contest, kind, 0, NEW_TOKENS, settings))
