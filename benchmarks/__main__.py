"""Checks Turnout's results against its peers', and then compares their speed."""

import argparse
import json
import os
import re
import sys
from dataclasses import asdict, fields
from pathlib import Path

from . import chart, report
from .census import census
from .harness import Result
from .models.contests import PEERS
from .processes import log
from .settings import CORES, PRECISIONS, Settings
from .workloads import DEFAULT_WORKLOADS, WORKLOADS, results_of


def comma_list(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text.split(",")))


def absolute(text: str) -> Path:
    return Path(text).absolute()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.set_defaults(**asdict(Settings()))
    add = parser.add_argument
    names = f"{', '.join(WORKLOADS)} (default: {', '.join(DEFAULT_WORKLOADS)})"
    add("workloads", nargs="*", default=DEFAULT_WORKLOADS, metavar="WORKLOAD", help=names)
    add("--device", dest="devices", type=comma_list, help="comma list of cpu, vulkan, cuda")
    add("--threads", type=int, default=CORES, help="cores that all sides get (default: all)")
    add("--rounds", type=int, help="turns of each side (default: %(default)s)")
    add("--seconds", type=float, help="of a turn (default: %(default)s)")
    add("--only", metavar="REGEX", help="leave out the cases whose names do not match")
    add("--small", action="store_true", help="give every device the CPU's sizes and peers")
    add("--check-only", action="store_true", help="check the results and time nothing")
    add("--timeout", type=float, help="seconds after which another process has failed")
    add("--turnout", dest="program", type=absolute, help="the program to measure")
    add("--work-dir", dest="work_directory", type=absolute, help="keeps the models")
    add("--json", type=Path, metavar="FILE", help="write every figure here too")
    add("--chart", type=Path, metavar="FILE.svg", help="draw every ratio")
    add = parser.add_argument_group("models").add_argument
    add("--precision", "--compute", choices=PRECISIONS, help="(default: %(default)s)")
    peers = f"comma list of {', '.join(PEERS)} (default: the first two, or on a GPU the last)"
    add("--peers", type=comma_list, help=peers)
    add("--census", action="store_true", help="rank the steps by the time lost against their floor")
    add("--export-only", action="store_true", help="write the models and inputs, and list them")
    jobs = "models whose peers compile at once (default: half the cores)"
    add("--jobs", type=int, default=max(1, CORES // 2), help=jobs)
    parser.set_defaults(flags=[])
    for flag in ("--tune", "--driver-only"):
        add(flag, dest="flags", action="append_const", const=flag, help="is passed to Turnout")
    add = parser.add_argument_group("survey").add_argument
    add("--seed", type=int, help="of the draw (default: %(default)s)")
    add("--count", type=int, help="models to draw (default: %(default)s)")
    arguments = parser.parse_intermixed_args()
    for given, known in ((arguments.workloads, WORKLOADS), (arguments.peers, PEERS)):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"unknown {', '.join(unknown)}; choose from {', '.join(known)}")
    for name in ("rounds", "threads", "jobs", "seconds", "timeout", "count"):
        if (value := getattr(arguments, name)) is not None and not value > 0:
            parser.error(f"--{name} must be positive")
    if arguments.threads > CORES:
        parser.error(f"--threads is more than the {CORES} cores of this process")
    try:
        re.compile(arguments.only)
    except re.error as error:
        parser.error(f"--only: {error}")
    if arguments.check_only:
        arguments.rounds = 0
    arguments.flags = tuple(arguments.flags)
    return arguments


def main() -> int:
    arguments = parse_arguments()
    if arguments.threads < CORES:
        # Each library counts the cores when it is loaded, so the program starts again on fewer.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.threads])
        os.execv(sys.executable, sys.orig_argv)
    settings = Settings(**{each.name: getattr(arguments, each.name) for each in fields(Settings)})
    results: list[Result] = []
    for group in results_of(arguments.workloads, settings):
        first = len(results)
        for result in group:
            results.append(result)
            print(report.line(result), flush=True)
            # Written as it grows, so that a run which is cut short leaves its figures.
            if arguments.json:
                rows = [asdict(each) | {"ratio": each.ratio} for each in results]
                data = {"settings": asdict(settings), "threads": CORES, "results": rows}
                arguments.json.write_text(json.dumps(data, indent=2, default=str) + "\n")
        for text in (*census(results[first:]), *report.summary(results[first:])):
            print(text, flush=True)
    if not results and not settings.export_only:
        log(f"error: no case matches {settings.only}")
        return 1
    if arguments.chart and results and settings.rounds:
        arguments.chart.write_text(chart.draw("Times as fast as the fastest peer", results))
    return int(any(result.failure for result in results))


if __name__ == "__main__":
    sys.exit(main())
