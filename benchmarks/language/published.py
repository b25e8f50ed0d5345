"""SmolLM2 through turnout.llm, beside transformers and llama.cpp."""

import functools
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from turnout import llm

from ..harness import Call, Contest, Elsewhere, Entry
from ..peers import llama_cpp
from ..processes import BenchError, run
from ..settings import ROOT, Settings

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "The history of the railway switch begins"
PROMPT_TOKENS, NEW_TOKENS, SEQUENCES = 512, 128, 32
# By name: how many sequences there are, and the tokens of each one's prompt and answer.
LOADS = {
    "prompt": (1, PROMPT_TOKENS, 0),
    "decoding": (1, 0, NEW_TOKENS),
    f"{SEQUENCES} sequences": (SEQUENCES, 0, NEW_TOKENS // 4),
}


def download(settings: Settings) -> Path:
    folder = settings.work_directory / "smollm2"
    if not (folder / "model.safetensors").exists():
        from huggingface_hub import snapshot_download

        snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"], local_dir=folder)
    return folder


def load(path: Path, device: str, **options: Any) -> llm.LanguageModel:
    model = llm.load(path, device, context=2048, **options)
    model.end_tokens = set()
    return model


def greedy(device: str, settings: Settings) -> Iterator[Entry]:
    import torch
    from transformers import AutoModelForCausalLM

    folder, count = download(settings), 64
    peer = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model = load(folder, device, precision="accurate")
    prompt = model.tokenizer.encode(PROMPT).ids

    def ours() -> list[int]:
        list(stream := model.stream(prompt, count))
        return stream.tokens

    def theirs() -> list[int]:
        options = {"do_sample": False, "max_new_tokens": count, "eos_token_id": None}
        return list(peer.generate(torch.tensor([prompt]), **options)[0, len(prompt) :].tolist())

    yield Entry(f"{count} greedy tokens", lambda: Contest(ours, {"transformers": theirs}, 0))


def quantized(kind: str, settings: Settings) -> Path:
    from .conversion import write_gguf

    whole, path = (settings.work_directory / f"smollm2-{name}.gguf" for name in ("F32", kind))
    if not whole.exists():
        write_gguf(download(settings), whole)
    if not path.exists():
        llama_cpp.quantize(whole, path, kind)
    return path


def perplexity(model: llm.LanguageModel) -> float:
    """On the start of the project's license."""
    tokens = model.tokenizer.encode(" ".join((ROOT / "LICENSE").read_text().split())).ids[:1024]
    logits = model.logits(tokens[:-1])
    logits -= logits.max(axis=1, keepdims=True)
    losses = np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(logits)), tokens[1:]]
    return math.exp(losses.mean())


def feeding(model: llm.LanguageModel, sequences: int, prompt: int, new: int) -> Call:
    """Through all that a user's call goes through, the spelling of tokens included."""
    random = np.random.default_rng()  # a prompt that came again would be found in the cache
    shape = sequences, prompt or 1
    return lambda: model.generate(random.integers(1000, size=shape).tolist(), new or 1)


def peak_share(plan: Path, path: Path, model: llm.LanguageModel) -> float:
    """The peak memory of a C program that reads a prompt, over the weights plus the f16 cache."""
    command = [ROOT / "build/example-generate", plan, PROMPT_TOKENS, *range(PROMPT_TOKENS // 2)]
    measured = run(["time", "-f", "%M", *command])
    cache_bytes = sum(2 * math.prod(map(int, port.shape)) for port in model.model.inputs[4:])
    return int(measured.stderr.split()[-1]) * 1024 / (path.stat().st_size + cache_bytes)


@functools.lru_cache(1)
def default_model(kind: str, settings: Settings) -> tuple[llm.LanguageModel, float, float]:
    """With the change of its perplexity from that of exact arithmetic, and its share of memory."""
    path = quantized(kind, settings)
    exact = perplexity(load(path, "cpu", precision="accurate"))
    with tempfile.TemporaryDirectory() as plans:
        model = load(path, "cpu", plans=plans)
        memory = peak_share(next(Path(plans).iterdir()), path, model)
    return model, abs(perplexity(model) / exact - 1), memory


def contest(kind: str, sequences: int, prompt: int, new: int, settings: Settings) -> Contest:
    model, change, memory = default_model(kind, settings)
    path = quantized(kind, settings)
    peer = Elsewhere(lambda: None, lambda _: llama_cpp.milliseconds(path, sequences, prompt, new))
    return Contest(
        feeding(model, sequences, prompt, new),
        {"llama.cpp": peer},
        0.01,
        error=lambda: change,
        figures=lambda ms: {
            "tokens/s": 1e3 * sequences * (prompt + new) / ms,
            "times the weights and cache in memory": memory,
        },
    )


def against_llama_cpp(device: str, settings: Settings) -> Iterator[Entry]:
    if device != "cpu":
        raise BenchError("gguf compares with llama.cpp on the CPU alone")
    for kind in ("Q4_0", "Q4_K_M", "Q8_0"):
        for name, sizes in LOADS.items():
            yield Entry(f"{kind} {name}", functools.partial(contest, kind, *sizes, settings))
