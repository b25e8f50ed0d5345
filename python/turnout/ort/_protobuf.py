"""Just enough of Protocol Buffers to read a model's interface, and to edit a few of its fields."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

_VARINT, _EIGHT_BYTES, _LENGTH, _FOUR_BYTES = 0, 1, 2, 5


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    number = 0
    for i, byte in enumerate(data[at : at + 10]):
        number |= (byte & 0x7F) << (7 * i)
        if byte < 0x80:
            return number, at + i + 1
    raise ValueError("the model is not valid: it ends within a number")


def _encoded(number: int) -> bytes:
    number %= 2**64
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


class Message:
    """Its fields in order. Those within them are parsed only when they are asked for."""

    def __init__(self, data: Any = b"") -> None:
        view, at = memoryview(data), 0
        self._fields: list[tuple[int, int, Any]] = []
        while at < len(view):
            key, at = _varint(view, at)
            value: Any
            if key & 7 == _VARINT:
                value, at = _varint(view, at)
            else:
                size = {_EIGHT_BYTES: 8, _FOUR_BYTES: 4, _LENGTH: None}.get(key & 7, len(view))
                size, at = _varint(view, at) if size is None else (size, at)
                value, at = view[at : at + size], at + size
                if at > len(view):
                    raise ValueError("the model is not valid: it ends within a field")
            self._fields.append((key >> 3, key & 7, value))

    def _values(self, number: int) -> Iterator[Any]:
        return (value for own, _, value in self._fields if own == number)

    def has(self, number: int) -> bool:
        return any(own == number for own, _, _ in self._fields)

    def integers(self, number: int) -> list[int]:
        found = []
        for value in self._values(number):
            at = 0
            while not isinstance(value, int) and at < len(value):  # a packed list
                each, at = _varint(value, at)
                found.append(each)
            found += [value] if isinstance(value, int) else []
        return [each - 2**64 if each >= 2**63 else each for each in found]

    def integer(self, number: int) -> int:
        return (self.integers(number) or [0])[-1]

    def texts(self, number: int) -> list[str]:
        return [str(value, "utf-8", "surrogateescape") for value in self._values(number)]

    def text(self, number: int) -> str:
        return (self.texts(number) or [""])[-1]

    def messages(self, number: int) -> list["Message"]:
        """Changes to them are changes to this one."""
        for i, (own, kind, value) in enumerate(self._fields):
            if own == number and not isinstance(value, Message):
                self._fields[i] = own, kind, Message(value)
        return list(self._values(number))

    def message(self, *path: int) -> "Message":
        found = (self.messages(path[0]) or [Message()])[-1]
        return found.message(*path[1:]) if path[1:] else found

    def set(self, number: int, values: Iterable["int | str | Message"]) -> Self:
        new = [
            (number, _VARINT if isinstance(each, int) else _LENGTH, _as_stored(each))
            for each in values
        ]
        self._fields = [each for each in self._fields if each[0] != number] + new
        return self

    def __bytes__(self) -> bytes:
        parts = []
        for number, kind, value in self._fields:
            stored = _encoded(value) if kind == _VARINT else bytes(value)
            length = _encoded(len(stored)) if kind == _LENGTH else b""
            parts += [_encoded(number << 3 | kind), length, stored]
        return b"".join(parts)


def _as_stored(value: Any) -> Any:
    return value.encode("utf-8", "surrogateescape") if isinstance(value, str) else value
