"""Checks Turnout's outputs against ONNX Runtime's, then compares its speed with its peers'."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from .arrays import ARRAY_WORKLOADS, measure_arrays
from .compare import HALF_EPSILONS
from .errors import BenchError, describe
from .peers import TORCH_ENGINES
from .processes import ROOT, log, log_progress
from .report import as_data, as_line, as_text
from .results import Result
from .suite import CORES, Settings, export_all, run_suite
from .summary import summarize
from .turnout import Options, find_device, list_devices
from .workloads import DEFAULT_WORKLOADS, WORKLOADS, Files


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
    add("--no-eager", action="store_true", help="on a GPU, a model meets only the --peers")
    types = ("f32", *HALF_EPSILONS)
    add("--compute", choices=types, default="f32", help="of the models, in Turnout and PyTorch")
    add("--tune", action="store_true", help="Turnout tunes the models, after its cold compile")
    add("--driver-only", action="store_true", help="Turnout's models use no vendor library")
    jobs = "models to prepare at once; with 1, each peer compiles alone (default: half the cores)"
    add("--jobs", type=int, default=max(1, CORES // 2), help=jobs)
    add("--threads", type=int, default=CORES, help="for both sides (default: every core)")
    rounds = "turns that each side takes; all but the first compile from the cache (default: 3)"
    add("--rounds", type=int, default=3, help=rounds)
    add("--seconds", type=float, help="of a turn, for each shape (default: 1, or 0.25 on GPUs)")
    add("--check-only", action="store_true", help="check the outputs and time nothing")
    add("--export-only", action="store_true", help="write the models and inputs, and list them")
    add("--timeout", type=float, help="seconds after which a side that does not answer has failed")
    add("--turnout", type=Path, default=ROOT / "build/turnout", help="the program to measure")
    add("--work-dir", type=Path, default=ROOT / "build/bench", help="keeps the exported models")
    add("--json", type=Path, metavar="FILE", help="write every figure here too")
    arguments = parser.parse_intermixed_args()
    for given, known in ((arguments.workloads, every), (arguments.peers or (), engines)):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"unknown {', '.join(unknown)}; choose from {', '.join(known)}")
    for name in ("rounds", "threads", "jobs", "seconds", "timeout"):
        if (value := getattr(arguments, name)) is not None and not value > 0:
            parser.error(f"--{name} must be positive")
    if arguments.no_eager and (not arguments.peers or "eager" in arguments.peers):
        parser.error("--no-eager needs --peers, without eager")
    if arguments.export_only and not WORKLOADS.keys() >= set(arguments.workloads):
        parser.error("--export-only takes models; the array workloads have no file")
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
        jobs=arguments.jobs,
        options=Options(arguments.compute, arguments.tune, arguments.driver_only),
        eager=not arguments.no_eager,
        timeout=arguments.timeout,
    )


def export_only(arguments: argparse.Namespace) -> int:
    folder = arguments.work_dir.absolute()
    group = [Files(WORKLOADS[name], folder) for name in dict.fromkeys(arguments.workloads)]
    status = 0
    for files, error in export_all(group, arguments.jobs):
        if error:
            log(f"error: {files.workload.name}: {describe(error)}")
            status = 1
        else:
            print(files.model, *(f"--inputs {path}" for path in files.inputs), flush=True)
    return status


def main() -> int:
    arguments = parse_arguments()
    if arguments.export_only:
        return export_only(arguments)
    results: list[Result] = []
    problems: list[str] = []
    try:
        settings = make_settings(arguments)
        for device in settings.devices:
            print(f"{device.name}: {device.description}")
        print(f"threads: {settings.threads}\n", flush=True)
        names = dict.fromkeys(arguments.workloads)
        for name in (name for name in names if name in ARRAY_WORKLOADS):
            for outcome in measure_arrays(name, settings):
                if isinstance(outcome, BenchError):
                    problems.append(str(outcome))
                else:
                    print(outcome, flush=True)
        workloads = [WORKLOADS[name] for name in names if name in WORKLOADS]
        for result in run_suite(workloads, settings) if workloads else ():
            results.append(result)
            problems += result.problems()
            if settings.rounds:
                log_progress(as_line(result))
            # Written as it grows, so that a run which is cut short leaves its figures.
            if arguments.json:
                data = {"settings": asdict(settings), "results": list(map(as_data, results))}
                arguments.json.write_text(json.dumps(data, indent=2, default=str) + "\n")
    except (BenchError, OSError) as error:
        problems.append(str(error))
    if results:
        print(as_text(results), flush=True)
        if not arguments.check_only:
            print(f"\n{summarize(results)}", flush=True)
    for problem in problems:
        log(f"error: {problem}")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
