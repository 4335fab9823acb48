"""One texture for a mesh whose parts have several, or some none."""

import math
from dataclasses import replace

import cv2
import numpy as np

from ..frames import Array
from ..limits import MAX_TEXTURE_SIDE_PIXELS
from ..mesh import Mesh

_BORDER_PIXELS = 2  # keeps a tile's neighbours out of its interpolation
_UV_SLACK = 0.01


def textured(mesh: Mesh, uv: Array, texture_rgb: Array) -> Mesh:
    """With uv brought within 0 to 1 by repeating the texture, and vertex colours taken from it."""
    uv = np.nan_to_num(np.asarray(uv, float)[:, :2], posinf=0, neginf=0)
    first = np.floor(uv.min(axis=0) + _UV_SLACK)
    repeats = np.maximum(np.ceil(uv.max(axis=0) - _UV_SLACK) - first, 1)
    if repeats.max() > 1:
        # A pattern that repeats more often than this is only its mean colour from any distance.
        across, up = np.minimum(repeats, MAX_TEXTURE_SIDE_PIXELS // 2).astype(int)
        height, width = texture_rgb.shape[:2]
        size = (
            min(width, MAX_TEXTURE_SIDE_PIXELS // 2 // across),
            min(height, MAX_TEXTURE_SIDE_PIXELS // 2 // up),
        )
        tile = cv2.resize(texture_rgb, size, interpolation=cv2.INTER_AREA)
        texture_rgb = np.tile(tile, (up, across, 1))
    uv = ((uv - first) / repeats).clip(0, 1)
    height, width = texture_rgb.shape[:2]
    columns = np.minimum(uv[:, 0] * width, width - 1).astype(int)
    rows = np.minimum((1 - uv[:, 1]) * height, height - 1).astype(int)
    return replace(
        mesh,
        colors_rgb=texture_rgb[rows, columns],
        uv=np.ascontiguousarray(uv, np.float32),
        texture_rgb=texture_rgb,
    )


def joined(parts: list[Mesh]) -> Mesh:
    if len(parts) == 1:
        return parts[0]
    uv = texture_rgb = None
    if any(part.texture_rgb is not None for part in parts):
        parts = [_with_palette(part) if part.texture_rgb is None else part for part in parts]
        uv, texture_rgb = _packed(parts)
    starts = np.cumsum([0, *(len(part.vertices_m) for part in parts)])
    return Mesh(
        np.concatenate([part.vertices_m for part in parts]),
        np.concatenate([part.triangles + int(starts[i]) for i, part in enumerate(parts)]),
        np.concatenate([part.colors_rgb for part in parts]),
        uv,
        texture_rgb,
    )


def _with_palette(part: Mesh) -> Mesh:
    """Each triangle points at a swatch of its mean colour."""
    means = part.colors_rgb[part.triangles].mean(axis=1).astype(np.uint8)
    if (means != means[0]).any():
        means = means // 8 * 8 + 4  # so that even a part of many colours needs few swatches
    palette, swatch = np.unique(means, axis=0, return_inverse=True)
    swatch = swatch.ravel().repeat(3)
    side = math.ceil(math.sqrt(len(palette)))
    texture_rgb = np.resize(palette, (side, side, 3)).repeat(8, axis=0).repeat(8, axis=1)
    uv = (np.column_stack([swatch % side, side - 1 - swatch // side]) + 0.5) / side
    corners = part.triangles.ravel()
    triangles = np.arange(len(corners), dtype=np.int32).reshape(-1, 3)
    return Mesh(part.vertices_m[corners], triangles, part.colors_rgb[corners], uv, texture_rgb)


def _packed(parts: list[Mesh]) -> tuple[Array, Array]:
    """The uv of all parts, in a grid of their textures."""
    textures = {id(p.texture_rgb): p.texture_rgb for p in parts if p.texture_rgb is not None}
    columns = math.ceil(math.sqrt(len(textures)))
    rows = math.ceil(len(textures) / columns)
    largest = max(max(texture.shape[:2]) for texture in textures.values())
    inner = max(1, min(largest, MAX_TEXTURE_SIDE_PIXELS // columns - 2 * _BORDER_PIXELS))
    cell = inner + 2 * _BORDER_PIXELS

    atlas = np.zeros((rows, cell, columns, cell, 3), np.uint8)
    corners = {}
    for index, (key, texture) in enumerate(textures.items()):
        row, column = divmod(index, columns)
        tile = cv2.resize(texture, (inner, inner), interpolation=cv2.INTER_AREA)
        atlas[row, :, column] = np.pad(tile, [(_BORDER_PIXELS,) * 2] * 2 + [(0, 0)], "edge")
        corners[key] = np.array([column, rows - 1 - row]) * cell + _BORDER_PIXELS
    pixels = np.concatenate([corners[id(p.texture_rgb)] + np.asarray(p.uv) * inner for p in parts])
    uv = pixels / [columns * cell, rows * cell]
    return uv.astype(np.float32), atlas.reshape(rows * cell, columns * cell, 3)
