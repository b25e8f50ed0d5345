"""Checks Turnout's outputs against ONNX Runtime's, then compares its speed with its peers'."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from .arrays import ARRAY_WORKLOADS, measure_arrays
from .errors import BenchError
from .peers import TORCH_ENGINES
from .processes import ROOT, log
from .report import as_data, as_text
from .results import Result
from .suite import CORES, Settings, run_suite
from .turnout import find_device, list_devices
from .workloads import DEFAULT_WORKLOADS, WORKLOADS


def comma_list(text: str) -> list[str]:
    return text.split(",")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    engines = TORCH_ENGINES["cuda"]
    every = [*WORKLOADS, *ARRAY_WORKLOADS]
    names = f"{', '.join(every)} (default: {', '.join(DEFAULT_WORKLOADS)})"
    add("workloads", nargs="*", default=DEFAULT_WORKLOADS, metavar="WORKLOAD", help=names)
    add("--device", action="extend", type=comma_list, help="comma list of cpu, vulkan, cuda")
    add("--peers", action="extend", type=comma_list, help=f"PyTorch too: {', '.join(engines)}")
    add("--threads", type=int, default=CORES, help="for both sides (default: every core)")
    add("--rounds", type=int, default=3, help="turns that each side takes (default: 3)")
    add("--seconds", type=float, help="of a turn, for each shape (default: 1, or 0.25 on GPUs)")
    add("--check-only", action="store_true", help="check the outputs and time nothing")
    add("--turnout", type=Path, default=ROOT / "build/turnout", help="the program to measure")
    add("--work-dir", type=Path, default=ROOT / "build/bench", help="keeps the exported models")
    add("--json", type=Path, metavar="FILE", help="write every figure here too")
    arguments = parser.parse_intermixed_args()
    for given, known in ((arguments.workloads, every), (arguments.peers or (), engines)):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"unknown {', '.join(unknown)}; choose from {', '.join(known)}")
    if arguments.rounds < 2:
        parser.error("--rounds must be at least 2: one compiles cold and one from the cache")
    if arguments.threads < 1 or (arguments.seconds is not None and arguments.seconds <= 0):
        parser.error("--threads and --seconds must be positive")
    return arguments


def make_settings(arguments: argparse.Namespace) -> Settings:
    program = arguments.turnout.absolute()
    present = list_devices(program)
    devices = list(dict.fromkeys(find_device(present, n) for n in arguments.device or ["cpu"]))
    uses_cpu = any(device.backend == "cpu" or device.software for device in devices)
    return Settings(
        program=program,
        work_directory=arguments.work_dir.absolute(),
        devices=devices,
        present_devices=present,
        extra_peers=arguments.peers or [],
        threads=arguments.threads,
        rounds=0 if arguments.check_only else arguments.rounds,
        seconds=arguments.seconds or (1.0 if uses_cpu else 0.25),
    )


def main() -> int:
    arguments = parse_arguments()
    results: list[Result] = []
    problems: list[str] = []
    try:
        settings = make_settings(arguments)
        for device in settings.devices:
            print(f"{device.name}: {device.description}")
        print(f"threads: {settings.threads}\n", flush=True)
        names = dict.fromkeys(arguments.workloads)
        for name in (name for name in names if name in ARRAY_WORKLOADS):
            for device in settings.devices:
                print(measure_arrays(name, device, settings), flush=True)
        workloads = [WORKLOADS[name] for name in names if name in WORKLOADS]
        for result in run_suite(workloads, settings) if workloads else ():
            results.append(result)
            problems += result.problems()
            # Written as it grows, so that a run which is cut short leaves its figures.
            if arguments.json:
                data = {"settings": asdict(settings), "results": list(map(as_data, results))}
                arguments.json.write_text(json.dumps(data, indent=2, default=str) + "\n")
    except (BenchError, OSError) as error:
        problems.append(str(error))
    if results:
        print(as_text(results), flush=True)
    for problem in problems:
        log(f"error: {problem}")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
