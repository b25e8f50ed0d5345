"""A model's inputs, outputs and metadata, as its file declares them."""

from dataclasses import dataclass

from turnout.ort._protobuf import Message
from turnout.ort._schema import ELEMENTS, Data, Graph, Info, Model, Shape, Type


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _element(number: int) -> str:
    return ELEMENTS[number] if 0 <= number < len(ELEMENTS) else str(number)


def _type_name(kind: Message) -> str:
    for field, name in ((Type.sequence, "seq"), (Type.optional, "optional")):
        if kind.has(field):
            return f"{name}({_type_name(kind.message(field, Type.element))})"
    if kind.has(Type.map):
        entries = kind.message(Type.map)
        return (
            f"map({_element(entries.integer(Type.key))},{_type_name(entries.message(Type.value))})"
        )
    return f"tensor({_element(kind.message(Type.tensor).integer(Type.element))})"


def _described(info: Message) -> NodeArg:
    kind = info.message(Info.type)
    sizes = kind.message(Type.tensor, Type.shape).messages(Shape.axis)
    shape = [
        each.integer(Shape.size) if each.has(Shape.size) else each.text(Shape.symbol) or None
        for each in sizes
    ]
    return NodeArg(info.text(Info.name), _type_name(kind), shape)


class Interface:
    def __init__(self, model: Message) -> None:
        graph = model.message(Model.graph)
        stored = {each.text(Data.name) for each in graph.messages(Graph.initializer)}
        inputs = [*map(_described, graph.messages(Graph.input))]
        self.inputs = [each for each in inputs if each.name not in stored]
        self.initializers = [each for each in inputs if each.name in stored]
        self.outputs = [*map(_described, graph.messages(Graph.output))]
        # The fields of ModelMetadata before its map.
        self.header = (
            *(model.text(Model.producer), graph.text(Graph.name), model.text(Model.domain)),
            *(model.text(Model.doc), graph.text(Graph.doc), model.integer(Model.version)),
        )
