"""SmolLM2 through examples/llama.py, beside transformers and llama.cpp."""

import itertools
import json
import math
import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import turnout as tn
from examples import llama

from ..bench.errors import BenchError
from ..bench.processes import ROOT
from .settings import Settings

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


def load(source: Path, plan: Path, device: str, settings: Settings, precision: str) -> tn.Model:
    llama.read(source).compile(
        plan, CONTEXT, device=device, threads=settings.threads, precision=precision
    )
    return tn.load(plan, device, threads=settings.threads)


def greedy(device: str, settings: Settings) -> Iterator[str]:
    import torch
    from transformers import AutoModelForCausalLM

    folder, count = download(settings), 64
    prompt = prompt_of(folder)
    peer = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    whole = peer.generate(
        torch.tensor([prompt]), do_sample=False, max_new_tokens=count, eos_token_id=None
    )
    model = load(folder, settings.work_directory / "f32.plan", device, settings, "accurate")
    ours = list(itertools.islice(llama.generate(model, prompt), count))
    if ours != whole[0, len(prompt) :].tolist():
        raise BenchError(f"on {device} the tokens are {ours}, not {whole[0, len(prompt) :]}")
    yield f"{count} greedy tokens equal those of transformers"


def program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise BenchError(f"{name} is not on the PATH; conda-forge's llama.cpp has it")


def quietly(command: Sequence[object]) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode != 0:
        raise BenchError(f"{command[0]} failed: {done.stderr[-500:]}")
    return done


def quantized(kind: str, settings: Settings) -> Path:
    from .conversion import write_gguf

    whole, path = (settings.work_directory / f"{name}.gguf" for name in ("F32", kind))
    if not whole.exists():
        write_gguf(download(settings), whole)
    if not path.exists():
        quietly([program("llama-quantize"), whole, path, kind])
    return path


def agreement(exact: tn.Model, fast: tn.Model, prompt: list[int]) -> float:
    """How often the fast plan gives the exact one's next token, after the same tokens."""
    text = prompt + list(itertools.islice(llama.generate(exact, prompt), 64))
    return statistics.mean(
        next(llama.generate(fast, text[:i])) == text[i] for i in range(len(prompt), len(text))
    )


def our_rates(model: tn.Model) -> tuple[float, float]:
    """Tokens a second in a prompt, and from position 0 on. Making the cache is not timed."""
    session, fixed = model.session(), {"temperature": 0.0, "seed": 0}

    def rate(tokens: int, chunk: int) -> float:
        numbers, start = np.random.default_rng(0).integers(1000, size=tokens), time.perf_counter()
        for first in range(0, tokens, chunk):
            session.run({"tokens": numbers[first : first + chunk], "position": first, **fixed})
        return tokens / (time.perf_counter() - start)

    rate(2, 1)
    return rate(PROMPT_TOKENS, llama.CHUNK), rate(NEW_TOKENS, 1)


def peer_rates(path: Path, settings: Settings) -> tuple[float, float]:
    sizes = ["-p", PROMPT_TOKENS, "-n", NEW_TOKENS, "-t", settings.threads, "-r", 1]
    command = [program("llama-bench"), "-m", path, *sizes, "-fa", "0,1", "-o", "json"]
    rows = json.loads(quietly(command).stdout)
    prompt, decode = (
        max(row["avg_ts"] for row in rows if row[key]) for key in ("n_prompt", "n_gen")
    )
    return prompt, decode


def peak_share(plan: Path, path: Path, model: tn.Model) -> float:
    """The peak memory of a C program that fills the cache, over the weights plus the cache."""
    caches = [port for port in model.inputs if port.name.startswith("cache")]
    command = [ROOT / "build/example-generate", plan, CONTEXT, *range(llama.CHUNK)]
    measured = quietly([program("time"), "-f", "%M", *command])
    cache_bytes = sum(4 * math.prod(map(int, port.shape)) for port in caches)
    return int(measured.stderr.split()[-1]) * 1024 / (path.stat().st_size + cache_bytes)


def against_llama_cpp(device: str, settings: Settings) -> Iterator[str]:
    if device != "cpu":
        raise BenchError("gguf compares with llama.cpp on the CPU alone")
    for kind in ("Q4_0", "Q4_K_M", "Q8_0"):
        path = quantized(kind, settings)
        plans = {name: path.with_suffix(f".{name}.plan") for name in ("accurate", "fast")}
        exact, fast = (load(path, plan, device, settings, name) for name, plan in plans.items())
        if (share := agreement(exact, fast, prompt_of(download(settings)))) < LEAST_AGREEMENT:
            raise BenchError(f"{kind}: integer products keep only {share:.0%} of the tokens")
        rounds = [
            (*our_rates(fast), *peer_rates(path, settings), *our_rates(exact))
            for _ in range(settings.rounds)
        ]
        prompt, decode, peer_prompt, peer_decode, *in_floats = np.median(rounds, axis=0)
        yield (
            f"{kind}: tokens/s in a prompt {prompt:.0f} against {peer_prompt:.0f} "
            f"({prompt / peer_prompt:.2f}x), decoding {decode:.0f} against {peer_decode:.0f} "
            f"({decode / peer_decode:.2f}x); in floats {in_floats[0]:.0f} and {in_floats[1]:.0f}, "
            f"with {share:.0%} of the tokens the same; "
            f"peak memory {peak_share(plans['fast'], path, fast):.2f}x the weights and cache"
        )
