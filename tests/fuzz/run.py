"""Runs libFuzzer on each parser, from our samples. It keeps faulty inputs in build-fuzz/faults."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from samples import ROOT, SAMPLES, awkward_graphs, awkward_models

BUILD = ROOT / "build-fuzz"
SETTINGS = {
    # A size that cannot be allocated has to end in our own error, not in the sanitizer's.
    "ASAN_OPTIONS": "allocator_may_return_null=1:max_allocation_size_mb=1024:malloc_context_size=2",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    "TURNOUT_CACHE_DIR": str(BUILD / "cache"),
}


def corpus_for(reader):
    corpus = BUILD / "corpus" / reader
    if not corpus.exists():
        with tempfile.TemporaryDirectory() as scratch:
            samples = list(SAMPLES[reader](Path(scratch)))
        samples += awkward_models(2000, 0) if reader == "onnx" else []
        samples += awkward_graphs(samples[:], 2000, 0) if reader == "tir" else []
        corpus.mkdir(parents=True)
        for number, sample in enumerate(samples):
            (corpus / f"sample-{number}").write_bytes(sample)
    return corpus


def run_fuzzer(reader, corpus, **flags):
    flags |= {"timeout": 60, "max_len": 16384, "print_final_stats": 1}
    flags |= {"rss_limit_mb": 4096, "malloc_limit_mb": 2**30}
    flags |= {"artifact_prefix": f"{BUILD}/faults/{reader}-"}
    command = [BUILD / "turnout-fuzz", f"--reader={reader}", corpus]
    command += [f"-{name}={value}" for name, value in flags.items()]
    return subprocess.run(command, env=os.environ | SETTINGS, capture_output=True, check=False)


def fuzz(reader, seconds):
    """Starts again after each fault. Returns how many there were."""
    corpus, faults, runs = corpus_for(reader), 0, 0
    (BUILD / "faults").mkdir(exist_ok=True)
    # A first pass over the samples fills the kernel cache. It is slow, so it is not timed.
    run_fuzzer(reader, corpus, runs=0)
    end = time.monotonic() + seconds
    while (left := int(end - time.monotonic())) > 0:
        done = run_fuzzer(reader, corpus, max_total_time=left)
        log = done.stderr.decode(errors="replace")
        runs += sum(map(int, re.findall(r"number_of_executed_units: (\d+)", log)))
        if done.returncode == 0:
            continue
        faults += 1
        kept = re.search(r"Test unit written to (.*)", log)
        if not kept:
            sys.exit(log)
        Path(f"{kept[1]}.log").write_text(log[-20_000:])
        # A faulty sample would end each new start.
        faulty = Path(kept[1]).read_bytes()
        for sample in corpus.iterdir():
            if sample.read_bytes() == faulty:
                sample.unlink()
    print(f"{reader}: {runs} inputs in {seconds:.0f} s, {faults} faults", flush=True)
    return faults


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="./dev fuzz", description=__doc__)
    parser.add_argument("--readers", nargs="+", choices=list(SAMPLES), default=list(SAMPLES))
    parser.add_argument("--minutes", type=float, default=10, help="for each")
    options = parser.parse_args()
    sys.exit(1 if sum(fuzz(reader, 60 * options.minutes) for reader in options.readers) else 0)
