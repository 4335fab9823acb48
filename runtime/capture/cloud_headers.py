"""The headers of PCD and PLY files, as one description of how the points are stored."""

import codecs
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

HEADER_BYTES = 65536

_PCD_ENCODINGS = ("ascii", "binary", "binary_compressed")
_PCD_KINDS = {"f": "<f", "u": "<u", "i": "<i"}
_PLY_BYTE_ORDERS: dict[str, Literal["<", ">"]] = {
    "ascii": "<",
    "binary_little_endian": "<",
    "binary_big_endian": ">",
}
_PLY_OLD_TYPES = {"char": "int8", "uchar": "uint8", "short": "int16", "ushort": "uint16"}
_PLY_OLD_TYPES |= {"int": "int32", "uint": "uint32", "float": "float32", "double": "float64"}
_PLY_TYPES = _PLY_OLD_TYPES | {name: name for name in (*_PLY_OLD_TYPES.values(), "int64", "uint64")}


class Field(NamedTuple):
    name: str  # in lower case
    dtype: np.dtype[np.generic]
    values: int = 1


@dataclass(frozen=True)
class Header:
    fields: list[Field]
    points: int
    encoding: str  # ascii, binary or binary_compressed
    start: int  # the byte at which the data begin
    skipped_lines: int = 0  # of other elements, before the points
    is_organised: bool = False


def parse_header(data: bytes, ending: str) -> Header:
    """Raises ValueError, LookupError or TypeError for what is not a header."""
    header = _pcd(data) if ending == ".pcd" else _ply(data)
    if header.points < 0 or any(field.values < 0 for field in header.fields):
        raise ValueError("a negative count")
    return header


def point_bytes(fields: list[Field]) -> int:
    return sum(field.dtype.itemsize * field.values for field in fields)


def _lines(data: bytes, last: str) -> tuple[list[list[str]], int]:
    """The words of each line up to the one that begins with `last`, and where that one ends."""
    lines: list[list[str]] = []
    start = len(codecs.BOM_UTF8) * data.startswith(codecs.BOM_UTF8)
    while not lines or lines[-1][0] != last:
        if start >= min(len(data), HEADER_BYTES):
            raise ValueError("the header does not end")
        end = data.find(b"\n", start, HEADER_BYTES) + 1 or min(len(data), HEADER_BYTES)
        if words := data[start:end].decode("latin-1").lower().split():
            lines.append(words)
        start = end
    return lines, start


def _pcd(data: bytes) -> Header:
    lines, start = _lines(data, "data")
    entries = {key: values for key, *values in lines}
    # Early versions name their fields COLUMNS, and leave out most of the rest.
    names = entries.get("fields") or entries["columns"]
    kinds, sizes, counts = (
        entries.get(key, [usual] * len(names))
        for key, usual in (("type", "f"), ("size", "4"), ("count", "1"))
    )
    fields = [
        Field(name, np.dtype(f"{_PCD_KINDS[kind]}{int(size)}"), int(count))
        for name, kind, size, count in zip(names, kinds, sizes, counts, strict=True)
    ]
    height = int(entries.get("height", ["1"])[0])
    points = int(entries["points"][0]) if "points" in entries else int(entries["width"][0]) * height
    encoding = entries["data"][0]
    if encoding not in _PCD_ENCODINGS:
        raise ValueError("an unknown encoding")
    is_organised = 1 < height < points
    return Header(fields, points, encoding, start, is_organised=is_organised)


def _ply(data: bytes) -> Header:
    lines, start = _lines(data, "end_header")
    form = {key: values for key, *values in lines}["format"][0]
    elements: list[tuple[str, int, list[list[str]]]] = []
    for key, *words in lines:
        if key == "element":
            elements.append((words[0], int(words[1]), []))
        elif key == "property":
            elements[-1][2].append(words)

    def fields(properties: list[list[str]]) -> list[Field]:
        order = _PLY_BYTE_ORDERS[form]
        return [Field(n, np.dtype(_PLY_TYPES[kind]).newbyteorder(order)) for kind, n in properties]

    place = [name for name, *_ in elements].index("vertex")
    before = [(count, properties) for _, count, properties in elements[:place] if count > 0]
    _, points, own = elements[place]
    if form == "ascii":
        return Header(fields(own), points, "ascii", start, sum(count for count, _ in before))
    start += sum(count * point_bytes(fields(properties)) for count, properties in before)
    return Header(fields(own), points, "binary", start)
