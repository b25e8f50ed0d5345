"""Builds small ONNX models, and runs them through the command line and through ONNX Runtime."""

import json
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = os.environ.get("TURNOUT", str(ROOT / "build" / "turnout"))

Arrays = dict[str, np.ndarray]


def f32(values):
    return np.array(values, np.float32)


def i32(values):
    return np.array(values, np.int32)


def i64(values):
    return np.array(values, np.int64)


def parse(graph: str, opset: int = 18) -> onnx.ModelProto:
    """A model from a graph in ONNX's text form, starting at its inputs."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {graph}')


LITERAL = re.compile(r"\[[^\]]*\]|(?<![\w.])-?\d[\d.]*")
STATEMENT = re.compile(r"(?:([\w, ]+) = )?([\w.]+(?:<.*>)?)\((.*)\)")


def build(opset: int, inputs: Arrays, axes: dict[str, str], text: str) -> onnx.ModelProto:
    """A model with one node for each line of `text`, whose outputs are all its nodes' outputs.

    A line is ONNX's text form, except that it may leave out its output's name and may have numbers
    and lists as operands. After a comma it may go on in the next line. `axes` makes sizes symbolic:
    "n _" names the first of two axes.
    """
    constants = []

    def add_constant(match):
        value = np.array(json.loads(match[0]))
        value = f32(value) if "." in match[0] else i64(value)
        constants.append(onnx.numpy_helper.from_array(value, f"constant{len(constants)}"))
        return constants[-1].name

    nodes = []
    for number, line in enumerate(re.sub(r",\n +", ", ", text).strip().splitlines(), 1):
        line = line.replace("MAX", str(2**63 - 1)).replace("MIN", str(-(2**63)))
        outputs, operator, operands = STATEMENT.fullmatch(line.strip()).groups()
        outputs = outputs or f"{operator.split('<')[0].split('.')[-1]}_line{number}"
        operands = LITERAL.sub(add_constant, operands)
        nodes.append(onnx.parser.parse_node(f"{outputs} = {operator}({operands})"))

    def declare(name, array):
        labels = axes[name].split() if name in axes else ["_"] * array.ndim
        shape = [n if label == "_" else label for label, n in zip(labels, array.shape, strict=True)]
        element_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        return onnx.helper.make_tensor_value_info(name, element_type, shape)

    graph = onnx.helper.make_graph(
        nodes,
        "g",
        [declare(name, array) for name, array in inputs.items()],
        [onnx.ValueInfoProto(name=name) for node in nodes for name in node.output if name],
        constants,
    )
    opsets = {node.domain: 1 for node in nodes} | {"": opset}
    return onnx.helper.make_model(
        graph,
        ir_version=10,
        opset_imports=[onnx.helper.make_opsetid(*row) for row in opsets.items()],
    )


def run_onnx_runtime(model: onnx.ModelProto, inputs: Arrays) -> Arrays:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def assert_same(found: Arrays, expected: Arrays) -> None:
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape), name
        if array.dtype.kind == "f":
            np.testing.assert_allclose(found[name], array, rtol=1e-5, atol=1e-5, err_msg=name)
        else:
            np.testing.assert_array_equal(found[name], array, err_msg=name)


@dataclass
class Turnout:
    """The command line, on one device, with its files in `folder`."""

    folder: Path
    cache: Path
    device_flags: tuple[str, ...]

    def command(self, *arguments) -> subprocess.CompletedProcess:
        return subprocess.run(
            [PROGRAM, *map(str, arguments)],
            env=os.environ | {"TURNOUT_CACHE_DIR": str(self.cache)},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=300,
            check=False,
        )

    def attempt(self, model, inputs, *flags) -> subprocess.CompletedProcess:
        """`model` is a ModelProto, bytes or a path, and `inputs` are arrays or a path."""
        if isinstance(model, onnx.ModelProto):
            model = model.SerializeToString()
        if isinstance(model, bytes):
            (self.folder / "model.onnx").write_bytes(model)
            model = self.folder / "model.onnx"
        if isinstance(inputs, dict):
            np.savez(self.folder / "inputs.npz", **inputs)
            inputs = self.folder / "inputs.npz"
        files = ["--inputs", inputs, "--output", self.folder / "outputs.npz"]
        return self.command("run", model, *files, *self.device_flags, *flags)

    def run(self, model, inputs, *flags) -> Arrays:
        result = self.attempt(model, inputs, *flags)
        assert result.returncode == 0, result.stderr
        with np.load(self.folder / "outputs.npz") as outputs:
            return dict(outputs)

    def refusal(self, model, inputs, *flags) -> str:
        """The message of a run that must fail with status 1 and one line."""
        result = self.attempt(model, inputs, *flags)
        assert result.returncode == 1, result.stderr
        assert re.fullmatch(r"turnout: error: [^\n]+\n", result.stderr), result.stderr
        return result.stderr
