"""Runs the command line under caps on its memory, its time and the size of its files."""

import os
import re
import resource
import signal
import subprocess
from pathlib import Path

import onnx.parser

ROOT = Path(__file__).resolve().parents[2]
TURNOUT = os.environ.get("TURNOUT", str(ROOT / "build" / "turnout"))


def start(*arguments, cache, file_bytes=None, on_full_file=signal.SIG_IGN):
    """At `file_bytes` a write fails as on a full disk, or with SIG_DFL kills the process."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if file_bytes is not None:
            signal.signal(signal.SIGXFSZ, on_full_file)
            resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, file_bytes))

    return subprocess.Popen(
        [TURNOUT, *map(str, arguments), "--threads", "2"],
        env=os.environ | {"TURNOUT_CACHE_DIR": str(cache)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=cap,
    )


def finish(process, status=0):
    """What it wrote to standard error."""
    errors = process.communicate(timeout=300)[1]
    assert process.returncode == status, errors
    return errors


def refusal(*arguments, **caps):
    errors = finish(start(*arguments, **caps), 1)
    assert re.fullmatch(r"turnout: error: [^\n]+\n", errors), errors
    return errors


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18, "own": 1]> g {text}')
