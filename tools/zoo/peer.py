"""ONNX Runtime on the CPU.

As a program, prints the most bytes that a model adds to the process. The arguments are a number of
threads, the model, and files of inputs.
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime

from tools.bench.worker import memory_bytes


def open_session(model: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def main() -> None:
    threads, model, *files = sys.argv[1:]
    interpreter = memory_bytes("VmRSS")
    session = open_session(Path(model), int(threads))
    for path in files:
        session.run(None, dict(np.load(path)))
    peak = memory_bytes("VmHWM")
    if peak is None or interpreter is None:
        sys.exit("error: /proc/self/status does not give the peak memory")
    print(peak - interpreter)


if __name__ == "__main__":
    main()
