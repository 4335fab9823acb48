"""The data of a cloud file, as an array for each field.

pypcd4 is not used: it returns what is left of a truncated file, believes any size in a header,
and refuses older versions.
"""

import io
from itertools import islice

import lzf
import numpy as np

from ..frames import Array
from .cloud_headers import Field, Header, point_bytes

_PADDING = "_"  # PCL's name for it. In text and compressed data it may have been left out.
_MAX_LZF_RATIO = 88  # three bytes stand for 264 at most


def read_columns(data: bytes, header: Header) -> dict[str, Array]:
    """Of a field with several values, the first. Text gives float64 for all wide types.

    Raises EOFError for data that end early, and ValueError for other damage.
    """
    if header.encoding == "ascii":
        return _text(data, header)
    return _binary(data, header) if header.encoding == "binary" else _compressed(data, header)


def _text(data: bytes, header: Header) -> dict[str, Array]:
    file = io.BytesIO(data)
    file.seek(header.start)
    skipped = min(header.skipped_lines, len(data))
    lines = list(islice(filter(bytes.strip, file), skipped, skipped + header.points))
    if len(lines) < header.points or len(lines[-1].split()) < len(lines[0].split()):
        raise EOFError
    table = np.loadtxt(lines, comments=None, ndmin=2, encoding="latin-1")
    for fields in header.fields, _unpadded(header.fields):
        if sum(field.values for field in fields) == table.shape[1]:
            return {
                field.name: _typed(table[:, at], field)
                for field, at in _placed(fields, in_bytes=False)
            }
    raise ValueError("the rows do not fit the fields")


def _typed(column: Array, field: Field) -> Array:
    """Writers mix up the wide types, so those are not believed."""
    return column.astype(field.dtype) if field.dtype.itemsize < 4 else column


def _binary(data: bytes, header: Header) -> dict[str, Array]:
    stride = point_bytes(header.fields)
    if len(data) < header.start + header.points * stride:
        raise EOFError
    return {
        field.name: np.ndarray(header.points, field.dtype, data, header.start + at, (stride,))
        for field, at in _placed(header.fields, in_bytes=True)
    }


def _compressed(data: bytes, header: Header) -> dict[str, Array]:
    """Two sizes, then the fields one after another, through LZF."""
    body = data[header.start :]
    packed_size, size = (int.from_bytes(body[at : at + 4], "little") for at in (0, 4))
    if len(body) < 8 + packed_size:
        raise EOFError
    fields = header.fields
    if size != header.points * point_bytes(fields):
        fields = _unpadded(fields)
    if size != header.points * point_bytes(fields) or size > _MAX_LZF_RATIO * packed_size:
        raise ValueError("the sizes do not fit the fields")
    plain = lzf.decompress(body[8 : 8 + packed_size], size)
    if plain is None or len(plain) != size:
        raise ValueError("the data do not fit their size")
    return {
        field.name: np.ndarray(
            header.points, field.dtype, plain, at * header.points, (point_bytes([field]),)
        )
        for field, at in _placed(fields, in_bytes=True)
    }


def _unpadded(fields: list[Field]) -> list[Field]:
    return [field for field in fields if field.name != _PADDING]


def _placed(fields: list[Field], in_bytes: bool) -> list[tuple[Field, int]]:
    """Each field that has a value, with its offset within a point."""
    placed, offset = [], 0
    for field in fields:
        if field.values:
            placed.append((field, offset))
        offset += point_bytes([field]) if in_bytes else field.values
    return placed
