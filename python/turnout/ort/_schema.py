"""The numbers that onnx.proto gives to fields and to types."""


class Model:
    producer, domain, version, doc, graph = 2, 4, 5, 6, 7


class Graph:
    node, name, initializer, doc, input, output, info = 1, 2, 5, 10, 11, 12, 13


class Node:
    input, output, type, attribute, domain = 1, 2, 4, 5, 7


class Attribute:
    name, i, s, t, g, ints, strings, graphs, type = 1, 3, 4, 5, 6, 8, 9, 11, 20
    ONE_INTEGER, INTEGERS = 2, 7  # values of `type`


class Data:
    type, strings, int64s, name = 2, 6, 7, 8


class Info:
    name, type = 1, 2


class Type:
    tensor, sequence, map, optional = 1, 4, 5, 9
    element, shape = 1, 2  # within a tensor, a sequence or an optional
    key, value = 1, 2  # within a map


class Shape:
    axis = 1
    size, symbol = 1, 2  # within an axis


ELEMENTS = """
    undefined float uint8 int8 uint16 int16 int32 int64 string bool float16 double uint32 uint64
    complex64 complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz uint4 int4
""".split()
FLOAT, INT64, STRING = map(ELEMENTS.index, ("float", "int64", "string"))
