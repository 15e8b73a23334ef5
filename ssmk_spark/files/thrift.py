"""As much of Thrift's compact protocol as Parquet's page headers and a small footer need.

A struct is a run of fields, ended by a zero. A field starts with one byte: the step from the last field's number
in its high half, and its type in the low half. Integers are zigzag varints.
"""

import io
from collections.abc import Mapping
from typing import Any

_TRUE, _FALSE, _I32, _I64, _BINARY, _LIST, _STRUCT = 1, 2, 5, 6, 8, 9, 12
_LONGEST_VARINT = 10
_DEEPEST_STRUCT = 4


class Long(int):
    """An integer that is written as an i64. A plain one is an i32."""


def read_struct(file: io.RawIOBase, depth: int = 0) -> dict[int, Any]:
    """The booleans, integers and structs of a struct, by field number. Raises ValueError for what is no page header."""
    fields: dict[int, Any] = {}
    number = 0
    while header := _byte(file):
        step, kind = divmod(header, 16)
        number = number + step if step else _integer(file)
        if kind in (_TRUE, _FALSE):
            fields[number] = kind == _TRUE
        elif kind in (_I32, _I64):
            fields[number] = _integer(file)
        elif kind == _BINARY:
            file.seek(_varint(file), io.SEEK_CUR)
        elif kind == _STRUCT and depth < _DEEPEST_STRUCT:
            fields[number] = read_struct(file, depth + 1)
        else:
            raise ValueError("a page header is damaged")
    return fields


def _byte(file: io.RawIOBase) -> int:
    if not (data := file.read(1)):
        raise ValueError("a page header is cut short")
    return data[0]


def _varint(file: io.RawIOBase) -> int:
    value = 0
    for place in range(_LONGEST_VARINT):
        more, bits = divmod(_byte(file), 128)
        value |= bits << 7 * place
        if not more:
            return value
    raise ValueError("a page header is damaged")


def _integer(file: io.RawIOBase) -> int:
    zigzag = _varint(file)
    return (zigzag >> 1) ^ -(zigzag & 1)


def struct_bytes(fields: Mapping[int, Any]) -> bytes:
    """Fields in ascending order, each an integer from 0, text, a struct, or a list of 1 to 14 of those."""
    parts, last = [], 0
    for number, value in fields.items():
        kind, data = _encoded(value)
        parts += [bytes([16 * (number - last) + kind]), data]
        last = number
    return b"".join([*parts, b"\0"])


def _encoded(value: Any) -> tuple[int, bytes]:
    if isinstance(value, int):
        return _I64 if isinstance(value, Long) else _I32, _varint_bytes(2 * value)
    if isinstance(value, str):
        return _BINARY, _varint_bytes(len(value.encode())) + value.encode()
    if isinstance(value, list):
        kinds, elements = zip(*map(_encoded, value), strict=True)
        return _LIST, b"".join([bytes([16 * len(value) + kinds[0]]), *elements])
    return _STRUCT, struct_bytes(value)


def _varint_bytes(value: int) -> bytes:
    more, bits = divmod(value, 128)
    return bytes([128 + bits]) + _varint_bytes(more) if more else bytes([bits])
