"""The strings and the maps of a model, which Turnout's tensors cannot hold.

Each string of the model gets a number, and the model is rewritten to work on those. A ZipMap is
taken out, and applied to the result.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from turnout.ort._protobuf import Message
from turnout.ort._schema import FLOAT, INT64, STRING, Attribute, Data, Graph, Info, Node, Type

_UNKNOWN = -1  # the number of a string that the model does not mention

_CLASSIFIERS = {
    "LinearClassifier": "classlabels_ints",
    "SVMClassifier": "classlabels_ints",
    "TreeEnsembleClassifier": "classlabels_int64s",
}
_LISTS = {"cats_strings", "keys_strings", "values_strings"}
# These give the strings of their first input.
_MOVES = """
    ArrayFeatureExtractor Concat Flatten Gather Identity Reshape Slice Squeeze Unsqueeze
""".split()
_READERS = {"LabelEncoder", "OneHotEncoder", "Shape", "Cast", *_MOVES}


def _text(name: str, element: object) -> str:
    if isinstance(element, bytes):
        return element.decode("utf-8", "surrogateescape")  # as the model's own strings are read
    if not isinstance(element, str):
        raise ValueError(f"the input '{name}' takes strings, not {type(element).__name__}")
    return element


def _operands(node: Message) -> set[str]:
    """With what its subgraphs read or return of the graphs around them."""
    names = set(node.texts(Node.input))
    for attribute in node.messages(Node.attribute):
        for graph in (*attribute.messages(Attribute.g), *attribute.messages(Attribute.graphs)):
            nodes = graph.messages(Graph.node)
            read = {each.text(Info.name) for each in graph.messages(Graph.output)}
            own = {each.text(Info.name) for each in graph.messages(Graph.input)}
            own.update(each.text(Data.name) for each in graph.messages(Graph.initializer))
            own.update(name for each in nodes for name in each.texts(Node.output))
            names |= read.union(*map(_operands, nodes)) - own
    return names


class Edges:
    """Rewrites `graph` in place."""

    def __init__(self, graph: Message) -> None:
        self._numbers: dict[str, int] = {}
        self._coded: set[str] = set()  # the values that stand for strings
        self._keys: dict[str, list[Any]] = {}  # of the values that are maps
        self._rewrite(graph)
        self.has_changed = bool(self._coded or self._keys or self._numbers)
        inputs = (each.text(Info.name) for each in graph.messages(Graph.input))
        self.takes_strings = not self._coded.isdisjoint(inputs)
        self._strings = np.array(list(self._numbers), object)

    def encoded(self, name: str, value: Any) -> Any:
        if name not in self._coded:
            return value
        strings = np.asarray(value, object)
        texts = (_text(name, each) for each in strings.ravel().tolist())
        numbers = [self._numbers.get(each, _UNKNOWN) for each in texts]
        return np.array(numbers, np.int64).reshape(strings.shape)

    def decode(self, names: Sequence[str], outputs: list[Any]) -> None:
        for i, name in enumerate(names):
            if name in self._keys:
                rows = np.atleast_2d(outputs[i]).tolist()
                outputs[i] = [dict(zip(self._keys[name], row, strict=True)) for row in rows]
            elif name in self._coded:
                outputs[i] = self._strings.take(outputs[i])

    def _numbered(self, strings: list[str]) -> list[int]:
        return [self._numbers.setdefault(each, len(self._numbers)) for each in strings]

    def _code_tensor(self, tensor: Message) -> bool:
        if tensor.integer(Data.type) != STRING:
            return False
        tensor.set(Data.int64s, self._numbered(tensor.texts(Data.strings)))
        tensor.set(Data.type, [INT64]).set(Data.strings, [])
        return True

    def _rewrite(self, graph: Message) -> None:
        inputs, outputs = graph.messages(Graph.input), graph.messages(Graph.output)
        stored = [each for each in graph.messages(Graph.initializer) if self._code_tensor(each)]
        # These may hold strings that have no number.
        fed = {
            each.text(Info.name)
            for each in inputs
            if each.message(Info.type, Type.tensor).integer(Type.element) == STRING
        }
        self._coded = fed | {each.text(Data.name) for each in stored}
        for node in graph.messages(Graph.node):
            kind, operands = node.text(Node.type), _operands(node)
            first = "".join(node.texts(Node.output)[:1])
            if operands & self._keys.keys() and kind == "Identity":
                self._keys[first] = self._keys[node.text(Node.input)]
            elif operands & self._keys.keys() or (operands & self._coded and kind not in _READERS):
                raise ValueError(f"Turnout has no {kind} of strings or maps")
            elif self._rewrite_node(node, kind, bool(operands & self._coded)):
                self._coded.add(first)
                if operands & fed and kind != "LabelEncoder":
                    fed.add(first)
        for info in (*inputs, *outputs):
            name = info.text(Info.name)
            if name in fed and info in outputs:
                raise ValueError(f"Turnout cannot pass the strings of an input to '{name}'")
            if name in self._coded:
                info.message(Info.type, Type.tensor).set(Type.element, [INT64])
            elif name in self._keys:
                floats = Message().set(Type.element, [FLOAT])
                info.set(Info.type, [Message().set(Type.tensor, [floats])])
        graph.set(Graph.info, [])

    def _rewrite_node(self, node: Message, kind: str, reads_strings: bool) -> bool:
        """Whether its first output stands for strings."""
        if kind not in (*_CLASSIFIERS, *_READERS, "ZipMap"):
            return False
        attributes = {each.text(Attribute.name): each for each in node.messages(Node.attribute)}
        if kind == "ZipMap":
            strings = attributes.get("classlabels_strings", Message()).texts(Attribute.strings)
            numbers = attributes.get("classlabels_int64s", Message()).integers(Attribute.ints)
            self._keys[node.text(Node.output)] = [*strings, *numbers]
        if kind == "Cast" and reads_strings and attributes["to"].integer(Attribute.i) != STRING:
            raise ValueError("Turnout cannot read numbers from strings")
        if kind == "ZipMap" or (kind == "Cast" and reads_strings):
            node.set(Node.type, ["Identity"]).set(Node.domain, []).set(Node.attribute, [])
            return reads_strings
        coded = {name for name, each in attributes.items() if self._code_attribute(kind, each)}
        gives_strings = bool(coded & {"classlabels_strings", "values_strings", "values_tensor"})
        if kind == "LabelEncoder" and gives_strings and "default_tensor" not in coded:
            default = attributes.pop("default_string", Message().set(Attribute.s, ["_Unused"]))
            attributes["default_int64"] = (
                Message()
                .set(Attribute.name, ["default_int64"])
                .set(Attribute.i, self._numbered([default.text(Attribute.s)]))
                .set(Attribute.type, [Attribute.ONE_INTEGER])
            )
            node.set(Node.attribute, attributes.values())
        return gives_strings or (reads_strings and kind in _MOVES)

    def _code_attribute(self, kind: str, attribute: Message) -> bool:
        name = attribute.text(Attribute.name)
        if name.endswith("_tensor"):
            return self._code_tensor(attribute.message(Attribute.t))
        if name not in (*_LISTS, "classlabels_strings") or not attribute.has(Attribute.strings):
            return False
        attribute.set(Attribute.name, [_CLASSIFIERS.get(kind, name.replace("strings", "int64s"))])
        attribute.set(Attribute.ints, self._numbered(attribute.texts(Attribute.strings)))
        attribute.set(Attribute.type, [Attribute.INTEGERS]).set(Attribute.strings, [])
        return True
