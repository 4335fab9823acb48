"""What stays the same from any side: how pairs of points lie, in metres, and the colours."""

from functools import cache

import numpy as np

from ...cloud import Cloud
from ...frames import Array
from ...kernels import inline, kernel
from .frame import evened, radius_m

SHAPE_LENGTH, COLOR_LENGTH = 2048, 1024
_PAIRED_POINTS = 480
_GAP_BINS, _ANGLE_BINS = 64, 10
_GAP_SCALE_M, _LONGEST_GAP_M = 0.03, 0.8  # bins are 1.6 mm wide at first, and grow to 5 % of a gap
_SMALLEST_REACH_M = 0.013  # of the neighbours that give a normal, to even out a camera's noise
_LONE_SPREAD_M2 = np.diag([3e-9, 2e-9, 1e-9])  # a point without neighbours faces along z
_LIGHTNESS_BINS, _TINT_BINS = 10, 21
_DARK = 16.0  # below it, a tint is mostly noise


def shape_histogram(even: Cloud) -> Array:
    """Of an aligned cloud's pairs: their gap, and the three angles that it and the normals make."""
    points_m = evened(even, _PAIRED_POINTS).points_m
    reach_m = max(radius_m(even) / 4, _SMALLEST_REACH_M)
    offsets_m, spreads = _neighbourhoods(points_m, np.ascontiguousarray(even.points_m.T), reach_m)
    normals = np.linalg.eigh(spreads + _LONE_SPREAD_M2)[1][:, :, 0]
    # Onto the neighbours' plane, or noise would pass for a rough shape.
    points_m = points_m + normals * (offsets_m * normals).sum(axis=1, keepdims=True)
    counts = _count_pairs(np.vstack([points_m.T, normals.T]).astype(np.float32, order="C"))
    # Each gap counts about as much, as the few long ones tell the size.
    totals = counts.sum(axis=1, keepdims=True)
    counts /= totals + 0.001 * totals.sum()
    return _sketched(np.sqrt(counts.ravel()), SHAPE_LENGTH)


def color_histogram(colors_rgb: Array) -> Array:
    """Tints are ratios of channels, which shading leaves alone."""
    lit = colors_rgb.T + _DARK
    red, green, blue = np.log(lit)
    lightness = np.log(lit.mean(axis=0) / _DARK) / np.log(1 + 255 / _DARK)
    tints = (np.tanh(1.5 * np.array([red - green, (red + green) / 2 - blue])) + 1) / 2
    counts = _count_colors(np.vstack([lightness, tints]).clip(0, 0.9999))
    return _sketched(np.cbrt(counts.ravel()), COLOR_LENGTH)  # so that a small mark counts


def _sketched(values: Array, length: int) -> Array:
    """Bins are summed at random, with random signs. That keeps distances to a few percent."""
    places, signs = _sketch(len(values), length)
    used = np.flatnonzero(values != 0)
    sums = np.bincount(places[used], values[used] * signs[used], length)
    return np.asarray(sums / np.linalg.norm(sums), np.float32)


@cache
def _sketch(bins: int, length: int) -> tuple[Array, Array]:
    draws = np.random.PCG64(0).random_raw(bins)  # the one stream that NumPy promises to keep
    return (draws // 2 % length).astype(np.intp), (draws % 2 * 2).astype(np.float32) - 1


@kernel
def _neighbourhoods(points_m: Array, others_m: Array, reach_m: float) -> tuple[Array, Array]:
    """The way from each point to its neighbours' mean, and their spread. `others_m` is (3, n)."""
    offsets_m, spreads = np.empty((len(points_m), 3)), np.empty((len(points_m), 3, 3))
    one, zero, falloff = np.float32(1), np.float32(0), np.float32(reach_m**-2)
    for i in range(len(points_m)):
        total = sx = sy = sz = xx = xy = xz = yy = yz = zz = zero
        for j in range(others_m.shape[1]):
            x = others_m[0, j] - points_m[i, 0]
            y = others_m[1, j] - points_m[i, 1]
            z = others_m[2, j] - points_m[i, 2]
            weight = max(one - (x * x + y * y + z * z) * falloff, zero)
            wx, wy, wz = weight * x, weight * y, weight * z
            total, sx, sy, sz = total + weight, sx + wx, sy + wy, sz + wz
            xx, xy, xz = xx + wx * x, xy + wx * y, xz + wx * z
            yy, yz, zz = yy + wy * y, yz + wy * z, zz + wz * z
        sums, products = (sx, sy, sz), ((xx, xy, xz), (xy, yy, yz), (xz, yz, zz))
        for row in range(3):
            offsets_m[i, row] = sums[row] / (total + 1e-9)
            for column in range(3):
                centring = sums[row] * sums[column] / (total + 1e-9)
                spreads[i, row, column] = products[row][column] - centring
    return offsets_m, spreads


@kernel
def _count_pairs(oriented: Array) -> Array:
    """From x, y, z and a normal, a row each. Normals have no sign, as no viewpoint is known."""
    count, angles = oriented.shape[1], _ANGLE_BINS
    counts = np.zeros(_GAP_BINS * angles**3, np.float32)
    counts[0] = 1e-3  # a lone point has no pair
    places = np.empty((4, count), np.float32)
    per_gap = np.float32((_GAP_BINS - 1.001) / np.log(1 + _LONGEST_GAP_M / _GAP_SCALE_M))
    top = np.float32(angles - 1.001)
    for i in range(count):
        px, py, pz, nx, ny, nz = oriented[:, i]
        for j in range(i):
            x, y, z = oriented[0, j] - px, oriented[1, j] - py, oriented[2, j] - pz
            gap_m = np.sqrt(x * x + y * y + z * z) + np.float32(1e-9)
            first = (x * nx + y * ny + z * nz) / gap_m
            second = (x * oriented[3, j] + y * oriented[4, j] + z * oriented[5, j]) / gap_m
            between = nx * oriented[3, j] + ny * oriented[4, j] + nz * oriented[5, j]
            places[0, j] = gap_m
            places[1, j] = top * _quarter_turns(max(abs(first), abs(second)))
            places[2, j] = top * _quarter_turns(min(abs(first), abs(second)))
            places[3, j] = top * _quarter_turns(abs(between))
        for j in range(i):
            gap = np.log(np.float32(1) + places[0, j] * np.float32(1 / _GAP_SCALE_M)) * per_gap
            gap = min(gap, np.float32(_GAP_BINS - 1.001))
            low, share = int(gap), gap - np.float32(int(gap))
            place = places[1, j], places[2, j], places[3, j]
            _add(counts, low * angles**3, angles, place, np.float32(1) - share)
            _add(counts, (low + 1) * angles**3, angles, place, share)
    return counts.reshape(_GAP_BINS, -1)


@kernel
def _count_colors(shares: Array) -> Array:
    counts = np.zeros(_LIGHTNESS_BINS * _TINT_BINS**2, np.float32)
    for i in range(shares.shape[1]):
        place = (
            np.float32(shares[0, i] * (_LIGHTNESS_BINS - 1)),
            np.float32(shares[1, i] * (_TINT_BINS - 1)),
            np.float32(shares[2, i] * (_TINT_BINS - 1)),
        )
        _add(counts, 0, _TINT_BINS, place, np.float32(1))
    return counts


@inline
def _quarter_turns(sine: np.float32) -> np.float32:
    """Within 0.01 of the arcsine, from 0 to 1, in a form that vectorises."""
    one = np.float32(1)
    sine = min(sine, one)
    return np.float32(one - np.sqrt(one - sine) * (one - np.float32(0.11) * sine))


@inline
def _add(
    counts: Array, start: int, side: int, place: tuple[np.float32, ...], weight: np.float32
) -> None:
    """Share the weight among the eight bins round a place, so that no edge is a jump."""
    a, b, c = int(place[0]), int(place[1]), int(place[2])
    up_a, up_b, up_c = place[0] - np.float32(a), place[1] - np.float32(b), place[2] - np.float32(c)
    one = np.float32(1)
    for i in range(2):
        for j in range(2):
            part = weight * (up_a if i else one - up_a) * (up_b if j else one - up_b)
            index = np.uint64(start + ((a + i) * side + b + j) * side + c)
            counts[index] += part * (one - up_c)
            counts[index + np.uint64(1)] += part * up_c
