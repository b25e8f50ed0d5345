"""Runs the backend suite of the installed onnx package, and compares with the known failures."""

import argparse
import multiprocessing
import os
import re
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto
from onnx.backend.test import loader
from onnx.backend.test.runner import Runner

KNOWN_FAILURES = Path(__file__).resolve().parents[1] / "tests" / "onnx" / "known_failures.txt"
NUMPY_TYPES = set(range(TensorProto.FLOAT, TensorProto.BFLOAT16)) - {TensorProto.STRING}
# One draw of ten random bits is the expected one every few dozen runs.
RANDOM_OPERATORS = {"Bernoulli", "Dropout", "RandomUniformLike"}
RUNS_OF_RANDOM_CASES = 16


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    data_sets: list[tuple[list[Any], list[Any]]]
    rtol: float
    atol: float
    is_node_test: bool

    @property
    def counts(self) -> bool:
        """Whether it is a node test whose tensors all have types of NumPy's."""
        ports = [*self.model.graph.input, *self.model.graph.output]
        return self.is_node_test and all(_element_type(port.type) in NUMPY_TYPES for port in ports)

    @property
    def runs(self) -> int:
        """How often it must give the expected result, so that it does not pass by chance."""
        draws = any(node.op_type in RANDOM_OPERATORS for node in self.model.graph.node)
        return RUNS_OF_RANDOM_CASES if draws else 1


@dataclass(frozen=True)
class Outcome:
    error: str | None
    needed_cpu: bool = False


def _element_type(kind: onnx.TypeProto) -> int:
    for wrapper in ("optional_type", "sequence_type"):
        if kind.HasField(wrapper):
            return _element_type(getattr(kind, wrapper).elem_type)
    return int(kind.tensor_type.elem_type)


def _stored(folder: Path) -> Iterator[tuple[list[Any], list[Any]]]:
    for data_set in sorted(folder.glob("test_data_set_*")):
        inputs, outputs = (
            [
                onnx.load_tensor(data_set / f"{side}_{i}.pb")
                for i in range(len(list(data_set.glob(f"{side}_*.pb"))))
            ]
            for side in ("input", "output")
        )
        yield inputs, outputs


def collect() -> list[Case]:
    cases = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the cases overflow and divide by zero on purpose
        for kind in ("node", "simple"):
            for test in loader.load_model_tests(kind=kind):
                folder = Path(test.model_dir or "")
                model = test.model or onnx.load(folder / "model.onnx")
                data_sets = [(list(x), list(y)) for x, y in test.data_sets or _stored(folder)]
                cases.append(
                    Case(test.name, model, data_sets, test.rtol, test.atol, kind == "node")
                )
    return cases


def _as_arrays(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_arrays(element) for element in value]
    return onnx.numpy_helper.to_array(value) if isinstance(value, TensorProto) else value


def _compare(expected: Any, found: Any, case: Case) -> None:
    # The suite's own comparison fails on a sequence of scalars, whatever they are.
    if isinstance(expected, list):
        for wanted, element in zip(expected, found, strict=True):
            _compare(wanted, element, case)
    else:
        Runner.assert_similar_outputs([expected], [found], case.rtol, case.atol)


def run_case(case: Case, device: str) -> Outcome:
    """On a GPU it is first tried with no other device, and then with the CPU allowed too."""
    from turnout import onnx_backend  # not before the fork, which a driver would not survive

    def attempt(devices: str) -> str | None:
        try:
            prepared = onnx_backend.prepare(case.model, devices, threads=1)
            for inputs, expected in case.data_sets * case.runs:
                found = prepared.run(_as_arrays(inputs))
                _compare(_as_arrays(expected), found, case)
        except Exception as error:
            return " ".join(re.sub(r"'\S*model.onnx': ", "", str(error) or repr(error)).split())
        return None

    error = attempt(device)
    if error and device != "cpu" and " kernel computes " in error:
        return Outcome(attempt(f"cpu,{device}"), needed_cpu=True)
    return Outcome(error)


_cases: list[Case] = []


def _run_numbered(number: int, device: str) -> Outcome:
    return run_case(_cases[number], device)


def run_all(cases: list[Case], device: str, jobs: int) -> list[Outcome]:
    _cases[:] = cases
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("fork")) as pool:
        return list(pool.map(_run_numbered, range(len(cases)), [device] * len(cases), chunksize=8))


def known_failures() -> dict[str, str]:
    """A line that starts with `#` gives the reason for the names below it."""
    reasons, reason = {}, ""
    for line in KNOWN_FAILURES.read_text().splitlines():
        if line.startswith("#"):
            reason = line.lstrip("# ")
        elif line:
            reasons[line] = reason
    return reasons


def report(cases: list[Case], outcomes: list[Outcome], device: str) -> bool:
    """Returns whether exactly the known failures failed."""
    known = known_failures()
    surprises = 0
    for case, outcome in zip(cases, outcomes, strict=True):
        if (outcome.error is not None) != (case.name in known):
            surprises += 1
            print(f"{case.name}: {(outcome.error or 'passes, but is a known failure')[:400]}")
    counted = [outcome for case, outcome in zip(cases, outcomes, strict=True) if case.counts]
    passed = [outcome for outcome in counted if outcome.error is None]
    all_passed = sum(outcome.error is None for outcome in outcomes)
    print(
        f"onnx {onnx.__version__} on {device}: {all_passed} of {len(cases)} pass. "
        f"Of the {len(counted)} node tests with NumPy's types, "
        f"{len(passed)} pass ({len(passed) / max(len(counted), 1):.1%}), "
        f"{sum(not outcome.needed_cpu for outcome in passed)} with no other device."
    )
    return surprises == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--device",
        action="append",
        metavar="DEVICE[/N]",
        help="with /N, every Nth case; may be repeated (default: cpu)",
    )
    parser.add_argument("--match", default="", help="a regular expression for the cases' names")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    cases = [case for case in collect() if re.search(arguments.match, case.name)]
    verdicts = [bool(cases)]
    for entry in arguments.device or ["cpu"]:
        device, _, step = entry.partition("/")
        sample = cases[:: int(step or 1)]
        verdicts.append(report(sample, run_all(sample, device, arguments.jobs), device))
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
