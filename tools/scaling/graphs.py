"""ONNX models of any number of nodes, in the shapes that strain a compiler."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

WIDTH = 16


class Builder:
    """Collects nodes. Inputs and outputs are float matrices of `WIDTH` columns."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.inputs: list[str] = []
        self.random = np.random.default_rng(0)

    def input(self) -> str:
        self.inputs.append(f"x{len(self.inputs)}")
        return self.inputs[-1]

    def weight(self, *shape: int) -> str:
        return self.constant(self.random.normal(0, WIDTH**-0.5, shape).astype(np.float32))

    def constant(self, values: Any) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(values), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def layer(self, x: str) -> str:
        product = self.add("MatMul", x, self.weight(WIDTH, WIDTH))
        return self.add("Tanh", self.add("Add", product, self.weight(WIDTH)))

    def model(self, outputs: list[str]) -> onnx.ModelProto:
        def port(name: str) -> onnx.ValueInfoProto:
            return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", WIDTH])

        ports = [port(name) for name in self.inputs], [port(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "scaling", *ports, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def chain(b: Builder, nodes: int) -> list[str]:
    """Elementwise operations in one line."""
    x = y = b.input()
    while len(b.nodes) < nodes:
        y = b.add("Abs", b.add("Sub", b.add("Mul", y, x), x))
    return [y]


def layers(b: Builder, nodes: int) -> list[str]:
    """Residual layers in one line, each with weights of its own."""
    y = b.input()
    while len(b.nodes) < nodes:
        y = b.add("Softmax", b.add("Add", y, b.layer(y)))
    return [y]


def branches(b: Builder, nodes: int) -> list[str]:
    """One input that feeds every branch, and a tree of sums over them."""
    x = b.input()
    level = [b.layer(x) for _ in range(nodes // 4)]
    while len(level) > 1:
        sums = [b.add("Add", *level[i : i + 2]) for i in range(0, len(level) - 1, 2)]
        level = sums + level[2 * len(sums) :]
    return level


def joined(b: Builder, nodes: int) -> list[str]:
    """The same branches, as the operands of one Concat."""
    x = b.input()
    return [b.add("Concat", *[b.layer(x) for _ in range(nodes // 3)], axis=0)]


def outputs(b: Builder, nodes: int) -> list[str]:
    """Independent branches, each from an input to an output."""
    return [b.add("Softmax", b.layer(b.input())) for _ in range(nodes // 4)]


def skips(b: Builder, nodes: int) -> list[str]:
    """Layers whose results all live until the way back, as in training."""
    kept = [b.input()]
    for _ in range(nodes // 7):
        kept.append(b.layer(kept[-1]))
    y = kept.pop()
    while kept:
        y = b.add("Mul", b.layer(y), kept.pop())
    return [y]


def views(b: Builder, nodes: int) -> list[str]:
    """One line of transposes and reversals, with nothing to compute."""
    y = b.input()
    backwards = [b.constant([value]) for value in (-1, -2 * WIDTH, 0, -1)]
    while len(b.nodes) < nodes:
        y = b.add("Transpose", b.add("Slice", b.add("Transpose", y), *backwards))
    return [y]


def updates(b: Builder, nodes: int) -> list[str]:
    """One matrix whose first row is replaced again and again, in place."""
    y, first = b.add("Neg", b.input()), b.constant([[0]])
    while len(b.nodes) < nodes:
        y = b.add("ScatterND", y, first, b.add("Tanh", b.add("GatherND", y, first)))
    return [y]


def conditions(b: Builder, nodes: int) -> list[str]:
    """Branches that depend on data, one after the other."""

    def side(operator: str, x: str) -> onnx.GraphProto:
        node = helper.make_node(operator, [x], [f"{x}_{operator}"])
        return helper.make_graph([node], operator, [], [onnx.ValueInfoProto(name=node.output[0])])

    y, threshold = b.input(), b.weight()
    for _ in range(nodes // 5):
        is_large = b.add("Less", threshold, b.add("ReduceSum", y, keepdims=0))
        y = b.add("If", is_large, then_branch=side("Neg", y), else_branch=side("Abs", y))
    return [y]


SHAPES: dict[str, Callable[[Builder, int], list[str]]] = {
    shape.__name__: shape
    for shape in (chain, layers, branches, joined, outputs, skips, views, updates, conditions)
}


def make_model(shape: str, nodes: int) -> onnx.ModelProto:
    builder = Builder()
    return builder.model(SHAPES[shape](builder, nodes))
