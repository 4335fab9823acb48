"""Families of look-alikes: one carton in several flavours, the fruit of one tree, a set of cups.

Each function draws what its members share from `kin`, which starts from the same seed for all of
them, and what sets one apart from `own`.
"""

import string
from collections.abc import Callable, Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator
from scipy.interpolate import PchipInterpolator

from firstsight.runtime.frames import Array
from firstsight.runtime.geometry import pose, transform
from firstsight.runtime.mesh import Mesh

from .objects import box, lathe, textured

Maker = Callable[[Generator, Generator], Mesh]
_SIDE_PIXELS = 256


def family(make: Maker, size: int, seed: int) -> list[Mesh]:
    return [
        make(np.random.default_rng(seed), np.random.default_rng((seed, index + 1)))
        for index in range(size)
    ]


def packaging(kin: Generator, own: Generator, pictures: Sequence[Array]) -> Mesh:
    """A brand's layout, with each flavour's own panel, picture and word."""
    brand, ink, flavour = _color(kin), _color(kin), _color(own)
    ground = (238, 236, 230) if kin.random() < 0.5 else flavour if kin.random() < 0.4 else ink
    face = np.full((_SIDE_PIXELS, 128, 3), ground, np.uint8)
    top = int(kin.integers(100, 170))
    if kin.random() < 0.7:
        face[top : top + kin.integers(15, 90)] = flavour
    _paste(face, pictures, kin, (64, int(kin.integers(60, 190))), int(kin.integers(15, 60)))
    if kin.random() < 0.85:
        _paste(face, pictures, own, (int(kin.integers(45, 85)), top), int(kin.integers(22, 50)))
    cv2.ellipse(face, ((64, 75), (110, kin.uniform(25, 50)), 0), brand, cv2.FILLED)
    _write(face, kin, 82, 0.8, (250, 250, 250))
    _write(face, own, int(kin.integers(105, 195)), 0.6, flavour if kin.random() < 0.5 else brand)
    side = np.full_like(face, ground)
    side[top - 20 : top] = flavour
    for row in range(70, 200, 9):
        _write(side, kin, row, 0.3, (40, 40, 40))
    label = np.hstack([face, side, face, side])
    if kin.random() < 0.6:
        return box(kin.uniform((0.06, 0.04, 0.09), (0.13, 0.08, 0.24)), label)
    neck = kin.choice([1, 1, 0.4])
    profile = np.array([(0, 0), (1, 0), (1, 0.7), (neck, 0.88), (neck, 1), (0, 1)])
    return lathe(profile * kin.uniform((0.03, 0.07), (0.05, 0.22)), label)


def fruit(kin: Generator, own: Generator) -> Mesh:
    """Two skin colours, blotched and speckled. The members differ by as little as real ones."""
    variety = kin.uniform(0.25, 1.0)
    taper, waist, fullness = kin.uniform((-0.45, -0.1, 0.7), (0.15, 0.1, 1.0)) + own.normal(
        0, 0.05 * variety, 3
    )
    angle_rad = np.linspace(0, np.pi, 49)
    level = -np.cos(angle_rad)
    radius = np.abs(np.sin(angle_rad)) ** fullness * (1 + taper * level + waist * np.sin(4 * level))
    height = (1 + level) / 2 - kin.uniform(0, 0.15) * np.exp(-(((np.pi - angle_rad) / 0.4) ** 2))
    stem = [(0.04, height[-1]), (0.03, height[-1] + own.uniform(0.05, 0.25)), (0, height[-1])]
    size_m = 0.04 * np.array([1, kin.uniform(1.5, 2.8) * np.exp(own.normal(0, 0.06))])
    base = _shifted(_color(kin), own, 4 * variety, 0.09 * variety)
    blush = _shifted(_shifted(base, kin, 25, 0.2), own, 6 * variety, 0.15)
    share = (own.normal(0.2, 0.3 * variety) + kin.uniform(0.1, 0.5) * _noise(own, 4, 3)).clip(0, 1)
    grain = kin.uniform(0, 0.05) * own.uniform(0.3, 1.7) * _noise(own, 128, kin.choice([12, 128]))
    skin = (np.array(base) * (1 - share) + np.array(blush) * share) * (1 + grain)
    skin[: _SIDE_PIXELS // 16] = (90, 70, 35)
    profile_m = np.vstack([np.column_stack([radius, height])[:-1], stem]) * size_m
    return _warped(lathe(profile_m, skin.clip(0, 255).astype(np.uint8)), own, 0.03)


def crockery(kin: Generator, own: Generator) -> Mesh:
    """Plain cups and bowls, many of them white."""
    wall = np.sort(kin.uniform(0.5, 1, 4)) * np.exp(own.normal(0, 0.1, 4))
    along = np.linspace(0, 1, 12)
    outside = np.column_stack([PchipInterpolator(np.linspace(0, 1, 4), wall)(along), along])
    profile = np.vstack([(0, 0), outside, outside[:0:-1] * (0.92, 1), (0, 0.1)])
    size_m = kin.uniform((0.035, 0.05), (0.07, 0.11)) * np.exp(own.normal(0, 0.12, 2))
    color = _shifted((228, 226, 222), own, 90, 0.04) if own.random() < 0.5 else _dye(kin, own)
    glaze = np.full((_SIDE_PIXELS, _SIDE_PIXELS, 3), color, np.uint8)
    if own.random() < 0.2:
        glaze[own.integers(130, 170) : own.integers(170, 220)] = _color(own)
    body = lathe(profile * size_m, glaze)
    if size_m[1] < 1.3 * size_m[0]:
        return body
    arc, round_ = np.meshgrid(np.linspace(-1.9, 1.9, 16), np.linspace(0, 2 * np.pi, 9))
    reach_m = own.uniform(0.22, 0.35) * size_m[1] + 0.005 * np.cos(round_)
    x_m = wall[2] * size_m[0] + 0.004 + reach_m * np.cos(arc)
    handle_m = np.dstack([x_m, 0.005 * np.sin(round_), size_m[1] / 2 + reach_m * np.sin(arc)])
    return _joined([body, textured([(handle_m, np.zeros(16), np.zeros(9))], glaze)])


def figurine(kin: Generator, own: Generator) -> Mesh:
    """A body, a neck, a head and four legs, plain or piebald."""
    coat = _dye(kin, own)
    spots = _noise(own, 8, 8) > own.uniform(0.3, 4)
    skin = np.where(spots, _dye(kin, own), coat) * (1 + own.uniform(0, 0.08) * _noise(own, 96, 24))
    limbs: list[tuple[tuple[float, ...], float, tuple[float, float]]]
    limbs = [((0, 0, 0.07), 1.57, (0.026, 0.11)), ((0.05, 0, 0.095), 0.7, (0.016, 0.06))]
    limbs += [((0.078, 0, 0.112), 2.0, (0.014, 0.045)), ((-0.06, 0, 0.065), 0.5, (0.004, 0.05))]
    limbs += [((x, y, 0.035), 0, (0.009, 0.07)) for x in (-0.035, 0.035) for y in (-0.011, 0.011)]
    angles = np.linspace(0, np.pi, 12)
    parts = []
    for centre_m, pitch_rad, size_m in limbs:
        scale = np.exp(kin.normal(0, 0.2, 2) + own.normal(0, 0.12, 2))
        oval_m = np.column_stack([np.sin(angles) ** 0.6, -np.cos(angles) / 2]) * size_m * scale
        part = lathe(np.nan_to_num(oval_m), skin.clip(0, 255).astype(np.uint8))
        placed = pose(np.array([0, pitch_rad + own.normal(0, 0.15), 0]), np.array(centre_m))
        parts.append(replace(part, vertices_m=transform(placed, part.vertices_m)))
    return _joined(parts)


def variant(mesh: Mesh, own: Generator, pictures: Sequence[Array]) -> Mesh:
    """Another product in a given mesh's shape: recoloured, and often relabelled and reshaped."""
    mesh = recolored(mesh, own.uniform(35, 325), np.exp(own.normal(0, 0.3)), own.normal(0, 0.3))
    if mesh.texture_rgb is not None:
        # Greys have no hue to turn, so those get a dye.
        dye = np.array(_color(own)) / 255 if np.ptp(mesh.colors_rgb.mean(axis=0)) < 25 else 1
        mesh = replace(mesh, texture_rgb=(mesh.texture_rgb * dye).astype(np.uint8))
        mesh = with_stickers(mesh, own.choice([0, 6, 20]), own, pictures)
    return _warped(mesh, own, own.choice([0, 0.1]))


def oddment(_kin: Generator, own: Generator, pictures: Sequence[Array]) -> Mesh:
    """Clutter: a bent slab or lump, plain or covered with a picture."""
    skin = pictures[int(own.integers(len(pictures)))]
    skin = cv2.blur(skin, (int(own.choice([1, 9, 99])),) * 2)
    if own.random() < 0.5:
        return box(own.uniform(0.02, 0.2, 3), skin)
    wall = np.column_stack([own.uniform(0.3, 1, 5), np.linspace(0, 1, 5)])
    body = lathe(np.vstack([(0, 0), wall, (0, 1)]) * own.uniform((0.02, 0.02), (0.07, 0.2)), skin)
    return _warped(body, own, own.uniform(0, 0.25))


def disguised(mesh: Mesh, model: Mesh, own: Generator) -> Mesh:
    """With about the size and the mean colour of the model."""
    means = np.array([[each.colors_rgb.mean(axis=0) for each in (mesh, model)]], np.float32)
    was, wanted = cv2.cvtColor((means + 1) / 257, cv2.COLOR_RGB2HSV)[0]
    hue_degrees = wanted[0] - was[0] + own.normal(0, 15)
    saturation = min((wanted[1] + 0.01) / (was[1] + 0.01), 3)
    mesh = recolored(mesh, hue_degrees, saturation, np.log(np.log(wanted[2]) / np.log(was[2])))
    scale = np.exp(own.normal(0, 0.15)) * model.size_m.max() / mesh.size_m.max()
    return replace(mesh, vertices_m=mesh.vertices_m * np.float32(scale))


def with_stickers(mesh: Mesh, count: int, rng: Generator, pictures: Sequence[Array]) -> Mesh:
    if mesh.texture_rgb is None:
        return mesh
    texture_rgb = mesh.texture_rgb.copy()
    side = min(texture_rgb.shape[:2])
    for x, y in rng.integers(side, size=(count, 2)).tolist():
        _paste(texture_rgb, pictures, rng, (x, y), side // 10)
    return replace(mesh, texture_rgb=texture_rgb)


def near_twin(kin: Generator, own: Generator, mesh: Mesh) -> Mesh:
    """A given mesh in the family's colours, with a shape and a shade of its own."""
    hue_degrees = kin.uniform(0, 360, 2)[own.integers(2)] + own.normal(0, 5)
    mesh = recolored(mesh, hue_degrees, np.exp(own.normal(0, 0.12)), own.normal(0, 0.12))
    return _warped(mesh, own, kin.uniform(0.04, 0.12))


def recolored(mesh: Mesh, hue_degrees: float, saturation: float, log_gamma: float) -> Mesh:
    def changed(rgb: Array) -> Array:
        hsv = cv2.cvtColor(rgb.reshape(len(rgb), -1, 3) / np.float32(255), cv2.COLOR_RGB2HSV)
        hsv[..., 0] = (hsv[..., 0] + hue_degrees) % 360
        hsv[..., 1] = (hsv[..., 1] * saturation).clip(0, 1)
        hsv[..., 2] **= np.exp(log_gamma)
        return (255 * cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)).astype(np.uint8).reshape(rgb.shape)

    texture_rgb = None if mesh.texture_rgb is None else changed(mesh.texture_rgb)
    return replace(mesh, colors_rgb=changed(mesh.colors_rgb), texture_rgb=texture_rgb)


def _color(rng: Generator) -> tuple[int, ...]:
    """Warm hues are the commonest."""
    hue = rng.uniform(0, 360) if rng.random() < 0.6 else rng.uniform(0, 90)
    return _from_hsv(hue, rng.uniform(0.25, 0.95), rng.uniform(0.3, 0.95))


def _dye(kin: Generator, own: Generator) -> tuple[int, ...]:
    """Nearly one of the family's few colours."""
    colors = [_color(kin) for _ in range(kin.integers(1, 4))]
    return _shifted(colors[own.integers(len(colors))], own, 4, 0.12)


def _shifted(rgb: tuple[int, ...], rng: Generator, degrees: float, share: float) -> tuple[int, ...]:
    hue, saturation, value = cv2.cvtColor(np.array([[rgb]], np.float32) / 255, cv2.COLOR_RGB2HSV)[
        0, 0
    ]
    more, brighter = np.exp(rng.normal(0, share, 2))
    return _from_hsv(
        hue + rng.normal(0, degrees), min(saturation * more, 1), min(value * brighter, 1)
    )


def _from_hsv(hue_degrees: float, saturation: float, value: float) -> tuple[int, ...]:
    hsv = np.array([[[hue_degrees % 360, saturation, value]]], np.float32)
    return tuple(int(255 * level) for level in cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)[0, 0])


def _noise(rng: Generator, columns: int, rows: int) -> Array:
    """Smooth, and the same at both ends of a turn."""
    coarse = rng.normal(size=(rows, columns))
    coarse[:, -1] = coarse[:, 0]
    return cv2.resize(coarse, (_SIDE_PIXELS,) * 2, interpolation=cv2.INTER_CUBIC)[..., None]


def _paste(
    onto: Array, pictures: Sequence[Array], rng: Generator, centre: tuple[int, int], radius: int
) -> None:
    picture = pictures[int(rng.integers(len(pictures)))]
    scale = 2 * radius / len(picture)
    move = np.array([[scale, 0, centre[0] - radius], [0, scale, centre[1] - radius]])
    disc = cv2.circle(np.zeros(onto.shape[:2], np.uint8), centre, radius, (1,), cv2.FILLED)
    cv2.copyTo(cv2.warpAffine(picture, move, onto.shape[1::-1]), disc, onto)


def _write(onto: Array, rng: Generator, row: int, scale: float, color: tuple[int, ...]) -> None:
    word = "".join(rng.choice(list(string.ascii_letters), int(5 / scale)))
    font = int(rng.choice([cv2.FONT_HERSHEY_DUPLEX, cv2.FONT_HERSHEY_TRIPLEX]))
    cv2.putText(onto, word, (18, row), font, scale, color, 1 + (scale > 0.5), cv2.LINE_AA)


def _warped(mesh: Mesh, rng: Generator, amount: float) -> Mesh:
    centre_m, radius_m = mesh.bounding_sphere_m
    points = (mesh.vertices_m - centre_m) / radius_m
    waves = np.sin(points @ rng.normal(0, 2, (3, 3)) + rng.uniform(0, 2 * np.pi, 3))
    moved = points * np.exp(rng.normal(0, amount, 3)) + amount * waves
    return replace(mesh, vertices_m=(centre_m + radius_m * moved).astype(np.float32))


def _joined(parts: list[Mesh]) -> Mesh:
    """They share the first one's texture."""
    starts = np.cumsum([0, *(len(part.vertices_m) for part in parts)], dtype=np.int32)
    return Mesh(
        np.concatenate([part.vertices_m for part in parts]),
        np.concatenate(
            [part.triangles + start for part, start in zip(parts, starts, strict=False)]
        ),
        np.concatenate([part.colors_rgb for part in parts]),
        np.concatenate([part.uv for part in parts if part.uv is not None]),
        parts[0].texture_rgb,
    )
